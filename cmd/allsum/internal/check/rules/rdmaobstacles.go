package rules

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/causes"
	"github.com/allsum-go/allsum/internal/lists"
)

// minLockedMemory is the lowest acceptable limit on locked memory. NCCL's manual says
// to lift it; the defaults that break RDMA are from 64 KiB to 64 MiB.
const minLockedMemory = 256 << 20

// The facts predict these faults, and the rdma stage finds them by trying.
var (
	gidIndexRule = rule{
		id: "rdma.gid-index", summary: "NCCL_IB_GID_INDEX names no usable address",
		fix: "unset NCCL_IB_GID_INDEX: NCCL 2.21 and later choose the GID themselves. For an older one, take a RoCE v2 index from `allsum doctor`",
	}
	noAddressRule = rule{
		id: "rdma.no-address", summary: "a RoCE port has no IP address",
		fix: "give its interface an address (`rdma link` shows which it is), in the container if there is one; or list the other ports in NCCL_IB_HCA",
	}
	lockedMemoryRule = rule{id: "limit.locked-memory", summary: "too little memory can be locked for RDMA", fix: causes.RaiseLockedMemory}
)

// rdmaObstacles names what makes RDMA fail or run slowly once NCCL has chosen it.
// Worked says that NCCL has just moved data over RDMA, which overrules most predictions.
func rdmaObstacles(hosts hostList, worked bool) []report.Finding {
	// check judges the hosts on which NCCL chooses RDMA.
	check := func(r rule, symptom func(*hostinfo.Host) string) []report.Finding {
		return r.check(hosts, func(h *hostinfo.Host) string {
			if len(usablePorts(h)) == 0 || !worked && h.RDMATurnedOff() != "" {
				return ""
			}
			return symptom(h)
		})
	}
	findings := slices.Concat(
		check(gidIndexRule, wrongGIDIndex),
		check(lockedMemoryRule, littleLockedMemory),
	)
	if worked {
		return findings
	}
	return slices.Concat(findings,
		check(noAddressRule, portsWithoutAddress),
		check(rule{
			id: "rdma.mixed-ports", summary: "NCCL may mix InfiniBand and RoCE ports", fix: "list the ports of one kind in NCCL_IB_HCA",
		}, mixedPorts),
		check(rule{id: noGPUDirect, summary: "GPUDirect RDMA is missing", fix: loadPeerMemory}, func(h *hostinfo.Host) string {
			capable := slices.ContainsFunc(h.GPUs, func(g hostinfo.GPU) bool { return hasGPUDirect(g.Model) })
			return textIf(capable && lacksPeerMemory(h), "%s, so RDMA copies through host memory", noPeerMemory)
		}),
	)
}

func littleLockedMemory(h *hostinfo.Host) string {
	return textIf(h.Limits.Locked.Under(minLockedMemory) && loaded(h.Verbs).Error == "",
		"the limit on locked memory is %s, and RDMA locks all its buffers", h.Limits.Locked.Bytes())
}

func hasAddress(g hostinfo.GID) bool { return g.Addr.IsValid() }

func wrongGIDIndex(h *hostinfo.Host) string {
	index, err := strconv.Atoi(h.Settings["NCCL_IB_GID_INDEX"])
	if err != nil || index < 0 {
		return ""
	}
	return describeEach(fabricPorts(h), func(p hostinfo.Port) string {
		named := slices.IndexFunc(p.GIDs, func(g hostinfo.GID) bool { return g.Index == index })
		better := slices.IndexFunc(p.GIDs, func(g hostinfo.GID) bool { return g.RoCE == 2 && hasAddress(g) })
		instead := ""
		if better >= 0 {
			instead = fmt.Sprintf(" (RoCE v2 with its IP address is %d)", p.GIDs[better].Index)
		}
		if named < 0 {
			return textIf(len(p.GIDs) > 0, "%s has no GID %d%s", p.Name(), index, instead)
		}
		return textIf(better >= 0 && !hasAddress(p.GIDs[named]), "GID %d of %s is link-local%s", index, p.Name(), instead)
	})
}

func portsWithoutAddress(h *hostinfo.Host) string {
	return describeEach(fabricPorts(h), func(p hostinfo.Port) string {
		return textIf(countGPUs(h) > 0 && lacksAddress(p), "%s has only link-local GIDs", p.Name())
	})
}

func lacksAddress(p hostinfo.Port) bool {
	return len(p.GIDs) > 0 && !slices.ContainsFunc(p.GIDs, hasAddress)
}

func mixedPorts(h *hostinfo.Host) string {
	if countGPUs(h) == 0 {
		return ""
	}
	first := func(layer string) string {
		ports := fabricPorts(h)
		if i := slices.IndexFunc(ports, func(p hostinfo.Port) bool { return p.Layer == layer }); i >= 0 {
			return ports[i].Name()
		}
		return ""
	}
	infiniBand, roce := first("InfiniBand"), first("Ethernet")
	return textIf(infiniBand != "" && roce != "", "%s is InfiniBand and %s is RoCE, and NCCL fails if it connects one kind to the other", infiniBand, roce)
}

// countGPUs includes those that the job cannot see, or that were not asked.
func countGPUs(h *hostinfo.Host) int { return max(len(h.GPUs), h.GPUsOnBus) }

// fabricPorts returns the usable ports that NCCL is likely to take. Those with a quarter
// of the best rate or less are taken to be for management. If most of the rest are alike,
// and are enough to give each GPU its own, the others are taken to be for storage.
func fabricPorts(h *hostinfo.Host) []hostinfo.Port {
	ports := usablePorts(h)
	var fastest float64
	for _, p := range ports {
		fastest = max(fastest, p.Gbit)
	}
	ports = slices.DeleteFunc(ports, func(p hostinfo.Port) bool { return p.Gbit > 0 && 4*p.Gbit <= fastest })
	gpus := countGPUs(h)
	_, groups := lists.GroupBy(ports, func(p hostinfo.Port) string { return fmt.Sprint(p.Layer, lacksAddress(p)) })
	for _, alike := range groups {
		if gpus > 0 && len(alike) >= gpus && 2*len(alike) > len(ports) && !lacksAddress(alike[0]) {
			return alike
		}
	}
	return ports
}

// FabricGbit returns the rated speed of the ports that so many ranks of a host can use together.
func FabricGbit(h *hostinfo.Host, ranks int) (gbit float64) {
	ports := fabricPorts(h)
	for _, p := range ports {
		gbit += p.MaxGbit()
	}
	if shares := min(countGPUs(h), len(ports)); ranks < shares { // each rank takes the ports beside its GPU
		gbit *= float64(ranks) / float64(shares)
	}
	return gbit
}
