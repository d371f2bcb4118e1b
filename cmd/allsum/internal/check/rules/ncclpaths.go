package rules

import (
	"cmp"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

const (
	noGPUDirect    = "rdma.no-gpudirect"
	noPeerMemory   = "nvidia-peermem is not loaded and the driver has no DMA-BUF"
	loadPeerMemory = "`modprobe nvidia-peermem`, or install the driver's open kernel module"
)

// NCCLPaths is how NCCL connected the ranks of one host, by its own log.
type NCCLPaths struct {
	Buses      []string // the distinct bus ids of the GPUs that the ranks used
	Model      string
	Transports []string
	GPUDirect  bool // some connection had it
}

func (p NCCLPaths) took(transport string) bool { return slices.Contains(p.Transports, transport) }

// SlowPaths names the hosts on which NCCL silently took a slower path than the
// hardware has. Paths has an entry for each host, or none.
func SlowPaths(hosts []report.Host, paths []NCCLPaths) []report.Finding {
	hosts = hosts[:len(paths)]
	pathsOf := map[*hostinfo.Host]NCCLPaths{}
	for i, h := range hosts {
		pathsOf[h.Facts] = paths[i]
	}
	// copies judges the hosts that used RDMA without GPUDirect.
	copies := func(fix string, why func(*hostinfo.Host) string) []report.Finding {
		return rule{id: noGPUDirect, summary: "NCCL used RDMA without GPUDirect", fix: fix}.check(hosts, func(h *hostinfo.Host) string {
			p := pathsOf[h]
			return textIf(p.took("nccl/ib") && !p.GPUDirect && hasGPUDirect(p.Model), "%s", prefixed("RDMA copied through host memory: ", why(h)))
		})
	}
	return slices.Concat(
		copies(loadPeerMemory, func(h *hostinfo.Host) string { return textIf(lacksPeerMemory(h), noPeerMemory) }),
		copies("unset any NCCL_NET_GDR_LEVEL; if `nvidia-smi topo -m` shows no NIC at PIX or PXB from a GPU, a virtual machine needs its provider's "+
			"NCCL_TOPO_FILE, and a host can try NCCL_NET_GDR_LEVEL=SYS; else read the lines on GPU Direct RDMA of NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=NET,GRAPH",
			func(h *hostinfo.Host) string {
				return textIf(!lacksPeerMemory(h), "%s", cmp.Or(quoteSetting(h, "NCCL_NET_GDR_LEVEL"), "no connection in NCCL's log has GDRDMA"))
			}),
		rule{
			id: "gpu.nvlink-unused", summary: "NCCL did not use the NVLinks",
			fix: "unset NCCL_P2P_DISABLE and NCCL_P2P_LEVEL; run a host's ranks in one container; `nvidia-smi topo -p2p n` must show OK, or else restart the fabric manager",
		}.check(hosts, func(h *hostinfo.Host) string { return unusedNVLinks(h, pathsOf[h]) }),
	)
}

func unusedNVLinks(h *hostinfo.Host, p NCCLPaths) string {
	logged := p.took("nccl/shm") || p.took("nccl/socket") || p.took("nccl/ib")
	if !logged || p.took("nccl/p2p") || !anyNVLinkBetween(h, p.Buses) {
		return ""
	}
	setting := cmp.Or(textIf(h.IsSet("NCCL_P2P_DISABLE"), "%s", quoteSetting(h, "NCCL_P2P_DISABLE")), quoteSetting(h, "NCCL_P2P_LEVEL"))
	return "the GPUs have NVLinks, but no data went straight from one to another" + prefixed("; ", setting)
}

// anyNVLinkBetween reports whether NVLink joins two of the GPUs that have some distinct bus ids.
func anyNVLinkBetween(h *hostinfo.Host, buses []string) bool {
	for i, bus := range buses {
		a, _ := gpuAt(h, bus)
		for _, other := range buses[:i] {
			b, _ := gpuAt(h, other)
			if a.NVSwitch && b.NVSwitch || a.NVLinkPeers[b.Bus] > 0 {
				return true
			}
		}
	}
	return false
}

// quoteSetting writes "NAME is VALUE", or "" if it is not set.
func quoteSetting(h *hostinfo.Host, name string) string {
	return prefixed(name+" is ", h.Settings[name])
}

// hasGPUDirect reports whether a model of GPU is made to have GPUDirect RDMA.
func hasGPUDirect(model string) bool {
	return !slices.ContainsFunc([]string{"GeForce", "TITAN", "GB10", "Radeon"}, func(name string) bool { return strings.Contains(model, name) })
}

// lacksPeerMemory reports whether the kernel is known not to let a host's ports reach its GPUs.
// EFA has a module of its own for that.
func lacksPeerMemory(h *hostinfo.Host) bool {
	return h.GPUDirect == hostinfo.NoGPUDirect && !slices.ContainsFunc(h.RDMA, hostinfo.Port.IsEFA)
}
