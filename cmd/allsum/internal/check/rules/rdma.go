package rules

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

const portFix = "compare `ibstat` (for EFA, `ibv_devinfo`) between hosts, and check the cables and switch ports of those that are down or slow"

func portKind(p hostinfo.Port) string { return fmt.Sprint(p.Gbit, " Gbit/s ", p.Layer) }

// checkRDMAPorts compares hosts by their ports' kinds, since names vary. A port that is
// down on all hosts is a spare, unless its GPU needs it.
func checkRDMAPorts(hosts hostList) []report.Finding {
	compared := compareRDMAPorts(hosts)
	if len(compared) == 0 {
		compared = rule{id: "rdma.gpu-port", summary: "a GPU's RDMA port is down or slow", fix: portFix}.check(hosts, weakGPUPorts)
	}
	return slices.Concat(
		compared,
		rule{
			id: "rdma.no-subnet-manager", summary: "an InfiniBand port has no subnet manager",
			fix: "see with `sminfo` whether the fabric has one, and start it on a switch or with `systemctl start opensm`",
		}.check(hosts, func(h *hostinfo.Host) string {
			return describeEach(h.RDMA, func(p hostinfo.Port) string {
				return textIf(p.State == "init" && p.Layer == "InfiniBand", "%s has a link, and is still in the state INIT", p.Name())
			})
		}),
		narrowPorts(hosts),
		slowPorts(hosts),
	)
}

func compareRDMAPorts(hosts hostList) []report.Finding {
	d := differenceIn("the active ports are", hosts, func(h *hostinfo.Host) string {
		return textIf(!h.Skipped(hostinfo.PartRDMA), "%s", cmp.Or(countEach(mapped(h.ActivePorts(), portKind)), "none"))
	})
	r := rule{id: "hosts.rdma-ports", summary: "RDMA ports are down or slower", fix: portFix}
	if !d.exists() {
		return nil
	}
	if len(d.minority) == 0 { // a tie
		r.summary = "the RDMA ports differ"
		byRate := func(a, b []int) int { return cmp.Compare(totalRate(hosts[a[0]].Facts), totalRate(hosts[b[0]].Facts)) }
		worst, best := slices.MinFunc(d.groups, byRate)[0], slices.MaxFunc(d.groups, byRate)[0]
		findings := r.compare(hosts, d)
		findings[0].Message += portsBehind(hosts[worst], hosts[best].Facts)
		return findings
	}
	usual := d.typical(hosts)
	// To have more than the others is no fault.
	d.minority = slices.DeleteFunc(d.minority, func(host int) bool { return totalRate(hosts[host].Facts) >= totalRate(usual) })
	if len(d.minority) == 0 {
		return nil
	}
	findings := r.compare(hosts, d)
	findings[0].Message += portsBehind(hosts[d.minority[0]], usual)
	return findings
}

func totalRate(h *hostinfo.Host) (gbit float64) {
	for _, p := range h.ActivePorts() {
		gbit += p.Gbit
	}
	return gbit
}

// portsBehind says which of a host's ports are worse than another host's, for the end of a message.
func portsBehind(h report.Host, other *hostinfo.Host) string {
	which := describeEach(other.ActivePorts(), func(want hostinfo.Port) string {
		i := slices.IndexFunc(h.Facts.RDMA, func(p hostinfo.Port) bool { return p.Name() == want.Name() })
		if i < 0 {
			return textIf(len(h.Facts.RDMA) < len(other.RDMA), "%s is absent", want.Name())
		}
		p := h.Facts.RDMA[i]
		return cmp.Or(textIf(!p.Active(), "%s is %s", p.Name(), p.State), textIf(p.Gbit < want.Gbit, "%s runs at %v Gbit/s", p.Name(), p.Gbit))
	})
	return prefixed("; on "+h.Name+", ", which)
}

// weakGPUPorts compares the PCIe switches that hold a host's GPUs. If most have equally
// many active ports of some best rate, the rest should have those too.
func weakGPUPorts(h *hostinfo.Host) string {
	type supply struct {
		active int
		gbit   float64 // of the fastest
	}
	switches := slices.DeleteFunc(lists.Distinct(mapped(h.GPUs, func(g hostinfo.GPU) string { return g.RootPort })), isEmpty)
	supplies := map[string]supply{}
	for _, p := range h.ActivePorts() {
		s := supplies[p.RootPort]
		supplies[p.RootPort] = supply{s.active + 1, max(s.gbit, p.Gbit)}
	}
	kinds, groups := lists.GroupBy(switches, func(root string) supply { return supplies[root] })
	most := slices.IndexFunc(groups, func(alike []string) bool { return 2*len(alike) > len(switches) })
	if most < 0 {
		return ""
	}
	usual := kinds[most]
	return describeEach(h.RDMA, func(p hostinfo.Port) string {
		own := supplies[p.RootPort]
		switch {
		case !slices.Contains(switches, p.RootPort):
			return ""
		case p.State == "down" && own.active < usual.active:
			return p.Name() + " is down, while the ports beside most other GPUs are active"
		}
		return textIf(p.Active() && own.gbit < usual.gbit, "%s runs at %v Gbit/s, and the ports beside most other GPUs at %v", p.Name(), p.Gbit, usual.gbit)
	})
}

func slowPorts(hosts hostList) []report.Finding {
	best := map[string]int{} // by kind
	for _, h := range hosts.facts() {
		for _, p := range h.ActivePorts() {
			best[portKind(p)] = max(best[portKind(p)], p.PCIeGeneration.Now)
		}
	}
	return rule{id: "rdma.pcie-speed", summary: "an RDMA device's PCIe link is slow", fix: pcieFix}.check(hosts, func(h *hostinfo.Host) string {
		return describeEach(h.ActivePorts(), func(p hostinfo.Port) string {
			return prefixed(p.Name()+" ", slowerPCIe(p.PCIeGeneration, best[portKind(p)]))
		})
	})
}

func narrowPorts(hosts hostList) []report.Finding {
	usual := usualLanes{}
	for _, h := range hosts.facts() {
		for _, p := range h.ActivePorts() {
			if p.PCIe.Of > 0 {
				usual.add(portKind(p), p.Name(), p.PCIe.Up)
			}
		}
	}
	return rule{
		id: "rdma.pcie-width", summary: "an RDMA device's PCIe link is narrow", fix: pcieFix,
	}.check(hosts, func(h *hostinfo.Host) string {
		return describeEach(h.ActivePorts(), func(p hostinfo.Port) string {
			want := usual.wantedPCIe(portKind(p), p.Name(), p.PCIe)
			return textIf(p.PCIe.Of > 0 && p.PCIe.Up < want, "%s has %d PCIe lanes up where others of its kind have %d", p.Name(), p.PCIe.Up, want)
		})
	})
}
