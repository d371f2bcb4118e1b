package rules

import (
	"net/netip"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
)

var linkLocalGIDs = []hostinfo.GID{{Index: 2, RoCE: 1}, {Index: 3, RoCE: 2}}

func TestObstaclesToRDMA(t *testing.T) {
	address := netip.MustParseAddr("192.0.2.1")
	for _, c := range []hostFault{
		{"no GID", func(h *hostinfo.Host) { h.RDMA[1].GIDs = []hostinfo.GID{{Index: 7, RoCE: 2, Addr: address}} }, "rdma.gid-index", "mlx5_1:1 has no GID 3"},
		{"link-local GID", func(h *hostinfo.Host) {
			h.RDMA[1].GIDs = []hostinfo.GID{{Index: 3, RoCE: 2}, {Index: 4, RoCE: 1, Addr: address}, {Index: 5, RoCE: 2, Addr: address}}
		}, "rdma.gid-index", "GID 3 of mlx5_1:1 is link-local (RoCE v2 with its IP address is 5)"},
		{"no address", func(h *hostinfo.Host) { h.RDMA[1].GIDs = linkLocalGIDs }, "rdma.no-address", "mlx5_1:1"},
		{"mixed", func(h *hostinfo.Host) { h.RDMA[1].Layer, h.RDMA[1].GIDs = "InfiniBand", nil }, "rdma.mixed-ports", "mlx5_1:1 is InfiniBand"},
		{"locked", func(h *hostinfo.Host) { *h.Limits.Locked = 8 << 20 }, "limit.locked-memory", "PropagateResourceLimitsExcept=MEMLOCK"},
		{"GPUDirect", func(h *hostinfo.Host) { h.GPUDirect = hostinfo.NoGPUDirect }, "rdma.no-gpudirect", "nvidia-peermem"},
	} {
		t.Run(c.name, func(t *testing.T) {
			hosts := gpuCluster(4)
			c.inject(hosts[2].Facts)
			onlyFinding(t, Transport(hosts, nil, nil), "warning "+c.want+" [n2]", c.phrase)
		})
	}
}

func TestPortsThatNCCLWillNotUseAreNoObstacle(t *testing.T) {
	hosts := gpuCluster(2)
	for i, gbit := range []float64{25, 400} {
		h := hosts[i].Facts
		eachPort(func(p *hostinfo.Port) { p.Layer, p.GIDs = "InfiniBand", nil })(h)
		h.RDMA = append(h.RDMA[:2], hostinfo.Port{Device: "mlx5_9", Number: 1, State: "active", Layer: "Ethernet", Gbit: gbit, GIDs: linkLocalGIDs})
	}
	onlyFinding(t, Transport(hosts, nil, nil), "warning rdma.no-address [n1]; warning rdma.mixed-ports [n1]")
	hosts[1].Facts.GPUs, hosts[1].Facts.GPUsOnBus = nil, 0
	onlyFinding(t, Transport(hosts, nil, nil), "")
}

func TestSoundHostsHaveNoObstacle(t *testing.T) {
	hosts := gpuCluster(3)
	storage := hostinfo.Port{Device: "mlx5_9", Number: 1, State: "active", Layer: "Ethernet", GIDs: linkLocalGIDs[:1]}
	eachPort(func(p *hostinfo.Port) { p.Layer, p.GIDs = "InfiniBand", nil })(hosts[0].Facts)
	hosts[0].Facts.RDMA = append(hosts[0].Facts.RDMA, storage)
	hosts[1].Facts.RDMA = append(hosts[1].Facts.RDMA, storage)
	hosts[2].Facts.GPUs = []hostinfo.GPU{{Model: "NVIDIA GB10"}}
	hosts[2].Facts.GPUDirect = hostinfo.NoGPUDirect
	onlyFinding(t, Transport(hosts, nil, nil), "")

	hosts[1].Facts.RDMA[0].GIDs = linkLocalGIDs
	hosts[1].Facts.RDMA = hosts[1].Facts.RDMA[:8]
	onlyFinding(t, Transport(hosts, overRDMA, nil), "") // it has just worked
}
