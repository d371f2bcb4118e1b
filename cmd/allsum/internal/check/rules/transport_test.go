package rules

import (
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
)

var (
	overSockets = []string{"nccl/p2p", "nccl/socket", "shm", "tcp"}
	overRDMA    = []string{"nccl/ib", "nccl/p2p", "shm", "tcp"}
	needRDMA    = []string{"shm", "rdma"}
)

func TestTransportNamesTheMissingPiece(t *testing.T) {
	for _, c := range []hostFault{
		{"node", eachPort(func(p *hostinfo.Port) { p.NodeError = "missing" }), "rdma.no-device-node", "mlx5_0:1 is active with 7 more ports, but /dev/infiniband/uverbs0 is missing"},
		{"permission", eachPort(func(p *hostinfo.Port) { p.NodeError = "not permitted" }), "rdma.no-device-node", "uverbs0 is not permitted"},
		{"chosen node", func(h *hostinfo.Host) { h.Settings["NCCL_IB_HCA"], h.RDMA[5].NodeError = "mlx5_5", "missing" }, "rdma.no-device-node", "uverbs5 is missing"},
		{"library", func(h *hostinfo.Host) { h.Verbs.Error = "libibverbs.so.1 was not found" }, "rdma.no-libibverbs", "libibverbs.so.1 was not found"},
		{"disabled", setting("NCCL_IB_DISABLE", "1"), "rdma.turned-off", "NCCL_IB_DISABLE is 1"},
		{"net", setting("NCCL_NET", "socket"), "rdma.turned-off", "NCCL_NET is socket"},
		{"HCA", setting("NCCL_IB_HCA", "mlx5_10"), "rdma.turned-off", "NCCL_IB_HCA=mlx5_10 selects no active port"},
	} {
		t.Run(c.name, func(t *testing.T) {
			hosts := gpuCluster(4)
			c.inject(hosts[2].Facts)
			for _, used := range [][]string{overSockets, {"tcp"}, nil} {
				onlyFinding(t, Transport(hosts, used, []string{"tcp"}), "warning "+c.want+" [n2]", c.phrase)
				onlyFinding(t, Transport(hosts, used, needRDMA), "error "+c.want+" [n2]", c.phrase)
			}
			onlyFinding(t, Transport(hosts, []string{"nccl/libfabric"}, nil), "")
		})
	}
}

func TestTransportNamesBothMissingPieces(t *testing.T) {
	hosts := gpuCluster(1)
	h := hosts[0].Facts
	h.RDMA, h.GPUs = h.RDMA[:1], nil
	h.RDMA[0].NodeError, h.Verbs.Error = "missing", "not found"
	onlyFinding(t, Transport(hosts, nil, nil), "warning rdma.no-device-node [n0]; warning rdma.no-libibverbs [n0]", "mlx5_0:1 is active, but")

	h.Settings["NCCL_IB_DISABLE"] = "1" // on a host without GPUs, that settles it
	onlyFinding(t, Transport(hosts, nil, nil), "")
}

func TestSocketsDespiteRDMA(t *testing.T) {
	hosts := gpuCluster(3)
	onlyFinding(t, Transport(hosts, overRDMA, needRDMA), "")
	onlyFinding(t, Transport(hosts, overSockets, nil), "warning rdma.unused []")
	onlyFinding(t, Transport(hosts, overSockets, needRDMA), "error rdma.unused []")
	onlyFinding(t, Transport(hosts[:1], overSockets, nil), "")

	eachPort(func(p *hostinfo.Port) { p.State = "down" })(hosts[1].Facts)
	hosts[2].Facts.RDMA = nil
	onlyFinding(t, Transport(hosts, overSockets, nil), "")
	onlyFinding(t, Transport(hosts, overSockets, needRDMA), "error rdma.no-port [n1 n2]", "on n1, mlx5_0:1 is down", "on n2, there is no RDMA device")
	onlyFinding(t, Transport(hosts[2:], overSockets, needRDMA), "") // the requirement's own finding says all
}

func TestSettingsForInfiniBandDoNotApplyToEFA(t *testing.T) {
	hosts := gpuCluster(1)
	h := hosts[0].Facts
	eachPort(func(p *hostinfo.Port) { p.Layer, p.GIDs = "EFA", nil })(h)
	h.GPUDirect = hostinfo.NoGPUDirect // EFA has a module of its own
	h.Settings["NCCL_IB_DISABLE"] = "1"
	h.Settings["NCCL_IB_HCA"] = "none"
	onlyFinding(t, Transport(hosts, nil, nil), "")
	h.Settings["FI_PROVIDER"] = "tcp"
	onlyFinding(t, Transport(hosts, nil, nil), "warning rdma.turned-off [n0]", "FI_PROVIDER is tcp")
}
