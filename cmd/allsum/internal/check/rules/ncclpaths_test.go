package rules

import (
	"slices"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
)

func TestSlowPaths(t *testing.T) {
	sound := NCCLPaths{Model: "NVIDIA H100", Transports: overRDMA, GPUDirect: true}
	copies := NCCLPaths{Model: "NVIDIA H100", Transports: overRDMA}
	overShm := func(gpus ...int) NCCLPaths {
		return NCCLPaths{Buses: mapped(gpus, bus), Transports: []string{"nccl/shm"}}
	}
	switched := func(h *hostinfo.Host) { h.GPUs[0].NVSwitch, h.GPUs[2].NVSwitch = true, true }
	same := func(*hostinfo.Host) {}
	for name, c := range map[string]struct {
		paths        NCCLPaths
		change       func(*hostinfo.Host)
		want, phrase string
	}{
		"the log beats the modules": {sound, func(h *hostinfo.Host) { h.GPUDirect = hostinfo.NoGPUDirect }, "", ""},
		"no module":                 {copies, func(h *hostinfo.Host) { h.GPUDirect = hostinfo.NoGPUDirect }, "rdma.no-gpudirect", "modprobe"},
		"a distant NIC":             {copies, same, "rdma.no-gpudirect", "NCCL_TOPO_FILE"},
		"GPUDirect is off":          {copies, setting("NCCL_NET_GDR_LEVEL", "LOC"), "rdma.no-gpudirect", "NCCL_NET_GDR_LEVEL is LOC"},
		"shared memory":             {overShm(0, 1, 2), same, "gpu.nvlink-unused", "topo -p2p"},
		"P2P is off":                {overShm(0, 1), setting("NCCL_P2P_DISABLE", "1"), "gpu.nvlink-unused", "NCCL_P2P_DISABLE is 1"},
		"two on an NVSwitch":        {overShm(0, 2), switched, "gpu.nvlink-unused", "topo -p2p"},
		"cards of different pairs":  {overShm(0, 2, 4), setting("NCCL_P2P_DISABLE", "1"), "", ""},
		"one on an NVSwitch":        {overShm(0), switched, "", ""},
		"no log":                    {NCCLPaths{Buses: []string{bus(0), bus(1)}, Transports: []string{"nccl"}}, same, "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			hosts := gpuCluster(3)
			for i := range hosts[1].Facts.GPUs { // bridges join pairs
				g := &hosts[1].Facts.GPUs[i]
				g.Bus, g.NVLinkPeers = bus(i), map[string]int{bus(i ^ 1): 12}
			}
			paths := slices.Repeat([]NCCLPaths{sound}, 3)
			paths[1] = c.paths
			c.change(hosts[1].Facts)
			if c.want == "" {
				onlyFinding(t, SlowPaths(hosts, paths), "")
				return
			}
			onlyFinding(t, SlowPaths(hosts, paths), "warning "+c.want+" [n1]", c.phrase)
		})
	}
}
