package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

const (
	hostsRDMA     = "hosts.rdma-ports"
	rdmaNoManager = "rdma.no-subnet-manager"
	rdmaPCIe      = "rdma.pcie-width"
)

const portFix = "compare `ibstat` between hosts, and check the cables and switch ports of those that are down or slow"

func activePorts(h *hostinfo.Host) []hostinfo.Port {
	return slices.DeleteFunc(slices.Clone(h.RDMA), func(p hostinfo.Port) bool { return !p.Active() })
}

func portKind(p hostinfo.Port) string { return fmt.Sprint(p.Gbit, " Gbit/s ", p.Layer) }

// portsKnown reports whether a host that lists no ports has none.
func portsKnown(h *hostinfo.Host) bool {
	return !slices.ContainsFunc(h.NotChecked, func(what string) bool { return strings.HasPrefix(what, "RDMA") })
}

// checkRDMAPorts compares hosts by their ports' kinds, since names vary. A port that is
// down on all hosts is a spare.
func checkRDMAPorts(hosts []report.Host) []report.Finding {
	return slices.Concat(
		compareRDMAPorts(hosts),
		rule{
			id: rdmaNoManager, summary: "an InfiniBand port has no subnet manager",
			fix: "see with `sminfo` whether the fabric has one, and start it on a switch or with `systemctl start opensm`",
		}.check(hosts, func(h *hostinfo.Host) string {
			return describeEach(h.RDMA, func(p hostinfo.Port) string {
				return textIf(p.State == "init" && p.Layer == "InfiniBand", "%s has a link, and is still in the state INIT", p.Name())
			})
		}),
		narrowPorts(hosts),
	)
}

func compareRDMAPorts(hosts []report.Host) []report.Finding {
	d := differenceIn("the active ports are", hosts, func(h *hostinfo.Host) string {
		var kinds []string
		for _, p := range activePorts(h) {
			kinds = append(kinds, portKind(p))
		}
		return textIf(portsKnown(h), "%s", cmp.Or(countEach(kinds), "none"))
	})
	a := rule{id: hostsRDMA, summary: "RDMA ports are down or slower", fix: portFix}
	if len(d.minority) == 0 {
		a.summary = "the RDMA ports differ"
		return a.compare(hosts, d)
	}
	usual := hosts[d.groups[d.majority][0]].Facts
	total := func(h *hostinfo.Host) (gbit float64) {
		for _, p := range activePorts(h) {
			gbit += p.Gbit
		}
		return gbit
	}
	d.minority = slices.DeleteFunc(d.minority, func(host int) bool { return total(hosts[host].Facts) >= total(usual) }) // to have more is no fault
	if len(d.minority) == 0 {
		return nil
	}
	findings := a.compare(hosts, d)
	first := hosts[d.minority[0]]
	which := describeEach(activePorts(usual), func(want hostinfo.Port) string {
		i := slices.IndexFunc(first.Facts.RDMA, func(p hostinfo.Port) bool { return p.Name() == want.Name() })
		if i < 0 {
			return textIf(len(first.Facts.RDMA) < len(usual.RDMA), "%s is absent", want.Name())
		}
		p := first.Facts.RDMA[i]
		return cmp.Or(textIf(!p.Active(), "%s is %s", p.Name(), p.State), textIf(p.Gbit < want.Gbit, "%s runs at %v Gbit/s", p.Name(), p.Gbit))
	})
	findings[0].Message += textIf(which != "", "; on %s, %s", first.Name, which)
	return findings
}

func narrowPorts(hosts []report.Host) []report.Finding {
	like := func(p hostinfo.Port) string { return fmt.Sprint(portKind(p), p.PCIe.Of) }
	polls := map[string]histogram{}
	for _, h := range hosts {
		if h.Facts != nil {
			for _, p := range activePorts(h.Facts) {
				polls[like(p)], polls[like(p)+p.Name()] = polls[like(p)].add(p.PCIe.Up), polls[like(p)+p.Name()].add(p.PCIe.Up)
			}
		}
	}
	return rule{
		id: rdmaPCIe, summary: "an RDMA device's PCIe link is narrow", fix: "compare LnkSta with LnkCap in `sudo lspci -vv`, and reseat the card",
	}.check(hosts, func(h *hostinfo.Host) string {
		return describeEach(activePorts(h), func(p hostinfo.Port) string {
			usual, _ := polls[like(p)].majority()
			if there, ok := polls[like(p)+p.Name()].majority(); ok {
				usual = there
			}
			return textIf(p.PCIe.Up < usual, "%s has %d PCIe lanes up where others of its kind have %d", p.Name(), p.PCIe.Up, usual)
		})
	})
}
