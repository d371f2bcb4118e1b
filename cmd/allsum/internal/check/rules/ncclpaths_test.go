package rules

import (
	"slices"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
)

func TestSlowPaths(t *testing.T) {
	sound := NCCLPaths{GPUs: 8, Model: "NVIDIA H100", Transports: overRDMA, GPUDirect: true}
	copies := NCCLPaths{GPUs: 8, Model: "NVIDIA H100", Transports: overRDMA}
	overShm := func(gpus int) NCCLPaths { return NCCLPaths{GPUs: gpus, Transports: []string{"nccl/shm"}} }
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
		"shared memory":             {overShm(8), same, "gpu.nvlink-unused", "topo -p2p"},
		"P2P is off":                {overShm(2), setting("NCCL_P2P_DISABLE", "1"), "gpu.nvlink-unused", "NCCL_P2P_DISABLE is 1"},
		"two on an NVSwitch":        {overShm(2), func(h *hostinfo.Host) { h.GPUs[0].NVSwitch = true }, "gpu.nvlink-unused", "topo -p2p"},
		"perhaps unbridged cards":   {overShm(4), same, "", ""},
		"a card without NVLinks":    {overShm(8), func(h *hostinfo.Host) { h.GPUs[1].NVLinks.Up = 0 }, "", ""},
		"no log":                    {NCCLPaths{GPUs: 8, Transports: []string{"nccl"}}, same, "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			hosts := gpuCluster(3)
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
