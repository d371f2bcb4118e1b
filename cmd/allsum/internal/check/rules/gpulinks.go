package rules

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

// This file tells which links between GPUs are alike, and judges those within a host.

// BetweenGPUs returns an empty matrix for the GPUs of a host that have some bus ids.
func BetweenGPUs(hosts []report.Host, host int, buses []string, all bool) Measured {
	m := Measured{LinkMatrix: NewLinkMatrix(len(buses), all, 0), Hosts: hosts, Over: "nccl", Host: host, GPUs: lists.UpTo(len(buses))}
	var gpus []hostinfo.GPU
	for _, bus := range buses {
		g, known := gpuAt(hosts[host].Facts, bus)
		if !known {
			return m
		}
		gpus = append(gpus, g)
	}
	m.kindOf = func(p netprobe.Pair) linkKind {
		return gpuLinkKind(hosts[host].Facts, gpus[min(p.From, p.To)], gpus[max(p.From, p.To)])
	}
	// The GPUs get the numbers that they have in the facts, unless some are partitions of one.
	if indexes := mapped(gpus, func(g hostinfo.GPU) int { return g.Index }); len(lists.Distinct(indexes)) == len(gpus) {
		m.GPUs = indexes
	}
	return m
}

// gpuAt finds a GPU in a host's facts. The bus id of a partition of one of AMD's differs
// from the GPU's own after the dot.
func gpuAt(h *hostinfo.Host, bus string) (g hostinfo.GPU, found bool) {
	if h == nil {
		return g, false
	}
	device, _, _ := strings.Cut(bus, ".")
	i := slices.IndexFunc(h.GPUs, func(g hostinfo.GPU) bool { return strings.HasPrefix(g.Bus, device+".") })
	if i < 0 {
		return g, false
	}
	return h.GPUs[i], true
}

// onNVSwitches reports whether a GPU is wired to NVSwitches. One whose links are all
// down cannot tell, so the host's others of its model count too.
func onNVSwitches(h *hostinfo.Host, g hostinfo.GPU) bool {
	return slices.ContainsFunc(h.GPUs, func(other hostinfo.GPU) bool { return other.Model == g.Model && other.NVSwitch })
}

func gpuLinkKind(h *hostinfo.Host, a, b hostinfo.GPU) linkKind {
	switch direct := a.NVLinkPeers[b.Bus]; {
	case a.Bus == b.Bus:
		return linkKind{name: "within one GPU"}
	case onNVSwitches(h, a) && onNVSwitches(h, b) && !a.MIG && !b.MIG:
		return linkKind{a.Model + " on NVSwitches", true}
	case direct > 0:
		return linkKind{fmt.Sprint(a.Model, " with NVLinks: ", direct), true}
	case linkedToAll(a) && linkedToAll(b) && a.XGMI.Of == h.GPUsOnBus-1: // one hive has all GPUs
		return linkKind{fmt.Sprint(a.Model, a.Partition, " on XGMI"), a.Partition == ""} // partitions share their GPU's links
	case len(a.NVLinkPeers) > 1 || a.XGMI.Of > 0:
		return linkKind{name: a.Bus + b.Bus} // the data may pass through other GPUs, so no other pair is alike
	}
	// Over PCIe, both slots matter, and what lies between them.
	slot := func(g hostinfo.GPU) string { return fmt.Sprint(g.Model, g.PCIe.Of, g.PCIeGeneration.Of) }
	slots := lists.Distinct([]string{slot(a), slot(b)})
	return linkKind{name: fmt.Sprint("PCIe", slots, a.RootPort == b.RootPort, a.NUMA == b.NUMA)}
}

// SeparateNVLinkDomains makes the links between hosts that NVLink joins, as in a rack of
// GB200, a kind of their own.
func (m Measured) SeparateNVLinkDomains() {
	domains := mapped(m.Hosts, func(h report.Host) string {
		if h.Facts == nil || len(h.Facts.GPUs) == 0 || h.Facts.GPUs[0].Fabric == nil {
			return ""
		}
		return h.Facts.GPUs[0].Fabric.Domain
	})
	m.kindOf = func(p netprobe.Pair) linkKind {
		return linkKind{name: textIf(domains[p.From] != "" && domains[p.From] == domains[p.To], "NVLink")}
	}
}

// usualGPURates returns, for each even kind of link, the median of the hosts' median rates.
func usualGPURates(all []Measured) map[linkKind]float64 {
	medians := map[linkKind][]float64{}
	for _, m := range all {
		kinds, parts := m.byKind()
		for i, kind := range kinds {
			if kind.even {
				medians[kind] = append(medians[kind], parts[i].reference(false))
			}
		}
	}
	usual := map[linkKind]float64{}
	for kind, rates := range medians {
		usual[kind] = median(rates)
	}
	return usual
}

// slowGPUs only warns of links that may differ by design, in a way that the facts do not show.
func (m Measured) slowGPUs(kind linkKind, isBad map[netprobe.Pair]bool, rest string) (findings []report.Finding) {
	numbers := func(nodes []int) string {
		return strings.Join(mapped(nodes, func(end int) string { return strconv.Itoa(m.GPUs[end]) }), ",")
	}
	host := m.Hosts[m.Host].Name
	look := "`nvidia-smi topo -m` and `nvidia-smi nvlink -s`, or for AMD `amd-smi topology`"
	for _, cause := range explainPaths(isBad, sameSymptom) {
		what := "links between the GPUs"
		if cause.hasSuspects() {
			what = "the links of GPU " + numbers(cause.hosts)
		}
		f := report.Finding{
			ID: "link.slow-gpu", Severity: report.Warning, Hosts: []string{host}, Summary: fmt.Sprintf("%s on %s are slow", what, host),
			Message: fmt.Sprintf("%s Gbit/s from GPU %s to GPU %s%s", m.rateRange(cause.paths), numbers(senders(cause.paths)), numbers(receivers(cause.paths)), rest),
			Fix:     fmt.Sprintf("on %s, read %s", host, look),
		}
		if kind.even {
			f.Severity = report.Error
			f.Exclude = f.Hosts
		} else {
			f.Fix += "; this may be normal for this model of host"
		}
		findings = append(findings, f)
	}
	return findings
}
