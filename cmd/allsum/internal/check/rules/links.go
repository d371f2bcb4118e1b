package rules

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

// Measured is a finished link matrix, and what its nodes are.
type Measured struct {
	*LinkMatrix
	Hosts hostList
	Over  string // "tcp", "rdma" or "nccl"
	// Network tells rails apart. It is "" for TCP where allsum's data goes, and for NCCL on the first GPUs.
	Network string

	// Between hosts, the nodes are the hosts. This returns the interface that a pair's
	// packets leave by, or "".
	InterfaceOf func(netprobe.Pair) string
	// Within a host, the nodes are its GPUs.
	Host int
	GPUs []int
}

// A Judgement is what the measurements show.
type Judgement struct {
	Findings []report.Finding
	Links    []report.Link
	Unjudged int // links that seemed slow only while a host was busy
	Kinds    int // the most kinds of link in one matrix
}

// gbit writes a rate with three significant digits, and at most three decimals.
func gbit(rate float64) string {
	decimals := 2 - int(math.Floor(math.Log10(max(rate, 1e-9))))
	return strconv.FormatFloat(rate, 'f', min(max(decimals, 0), 3), 64)
}

// rateRange writes the rates of some links, as in "23.1-23.6".
func (m Measured) rateRange(pairs []netprobe.Pair) string {
	rates := m.rates(pairs)
	return strings.Join(slices.Compact([]string{gbit(slices.Min(rates)), gbit(slices.Max(rates))}), "-")
}

// Links judges the measurements of some matrices, each kind of link by itself.
func Links(all ...Measured) (j Judgement) {
	usual := usualGPURates(all)
	for _, m := range all {
		kinds, parts := m.byKind()
		j.Kinds = max(j.Kinds, len(kinds))
		for i, kind := range kinds {
			m.LinkMatrix = parts[i]
			part := m.judge(kind, usual[kind])
			j.Findings = append(j.Findings, part.Findings...)
			j.Links = append(j.Links, part.Links...)
			j.Unjudged += part.Unjudged
		}
	}
	return j
}

// judge judges links of one kind. Usual is their rate within most hosts, or 0.
func (m Measured) judge(kind linkKind, usual float64) (j Judgement) {
	// Lost packets make a link slow too, so its rate is not judged.
	rest := m.pairs()
	isLossy := map[netprobe.Pair]bool{}
	for _, cause := range m.lossFaults() {
		j.Findings = append(j.Findings, m.lossFinding(cause))
		rest = slices.DeleteFunc(rest, cause.affects)
		for _, p := range cause.paths {
			isLossy[p] = true
		}
	}
	rated := m
	rated.LinkMatrix = m.part(rest)
	findings, isSlow := rated.judgeRates(kind, usual)
	j.Findings = append(j.Findings, findings...)
	j.Unjudged = len(rest) - len(isSlow)
	j.Findings = append(j.Findings, m.longRoundTrips(slices.DeleteFunc(rest, func(p netprobe.Pair) bool { return isSlow[p] }))...)
	for _, p := range m.pairs() {
		entry := m.entry(p)
		entry.Slow = isSlow[p]
		entry.Lossy = isLossy[p]
		j.Links = append(j.Links, entry)
	}
	if m.Network != "" {
		for i, f := range j.Findings {
			j.Findings[i].Summary = "on " + m.Network + ", " + f.Summary
			j.Findings[i].Interface = cmp.Or(f.Interface, joinNames(mapped(m.pairs(), m.InterfaceOf)))
		}
	}
	return j
}

// entry returns a link's measurements as the report has them.
func (m Measured) entry(p netprobe.Pair) report.Link {
	l := m.links[p]
	entry := report.Link{
		Over: m.Over, Network: m.Network, GbitPerS: math.Round(l.gbit*1e4) / 1e4, RTTMicro: math.Round(l.rtt.Seconds()*1e7) / 10,
		RatedGbit: m.ratedGbit(p), Loss: l.reported(), Tries: l.tries, CPUBound: l.cpuBound,
	}
	if l.worstShare > l.share() {
		entry.WorstLoss = math.Round(l.worstShare*1e5) / 1e5
	}
	if l.worstGbit < l.gbit {
		entry.WorstGbit = new(math.Round(l.worstGbit*1e4) / 1e4)
	}
	if m.GPUs != nil {
		entry.From = m.Hosts[m.Host].Name
		entry.To = entry.From
		entry.GPUs = []int{m.GPUs[p.From], m.GPUs[p.To]}
	} else {
		entry.From, entry.To = m.Hosts[p.From].Name, m.Hosts[p.To].Name
		entry.Interface = m.InterfaceOf(p)
	}
	return entry
}

func (m Measured) through() string {
	return map[string]string{"nccl": " through NCCL", "rdma": " over RDMA"}[m.Over]
}

// hostFinding returns an error that blames a fault's hosts and their interfaces, and says
// where to look. It has no summary and no message yet.
func (m Measured) hostFinding(id string, cause netFault) report.Finding {
	names := mapped(cause.paths, func(p netprobe.Pair) string {
		if !slices.Contains(cause.hosts, p.From) { // name the culprit's interface
			p = p.Reversed()
		}
		return m.InterfaceOf(p)
	})
	look := "`allsum doctor`"
	if m.Over == "tcp" {
		look = fmt.Sprintf("`ethtool -S %s`", cmp.Or(names[0], "INTERFACE"))
	}
	f := report.Finding{ID: id, Severity: report.Error, Hosts: m.Hosts.names(cause.hosts), Interface: joinNames(names)}
	f.Exclude = f.Hosts
	switch {
	case cause.hasSuspects():
		f.Fix = fmt.Sprintf("on %s, read %s, and check the cable and switch port", m.Hosts.list(cause.hosts), look)
	case len(m.Hosts) == 2:
		f.Fix = "check again with a third host, and on both read " + look
	case len(cause.hosts) == 2:
		f.Fix = "check the switches between them, and each member of any bond"
		f.Exclude = f.Hosts[:1] // either would do
	default:
		f.Fix = "look for a switch or an uplink that they share; --out links.html shows them as a map"
	}
	return f
}

// Unfinished is the finding for a measurement that ran out of time. It is an
// error, since a link that was not tried again cannot be blamed, or passed.
func Unfinished(over string) report.Finding {
	return report.Finding{
		ID: "link.unfinished", Severity: report.Error, Summary: "the time ran out before all links were measured",
		Message: "--timeout-seconds left too little time to measure the links over " + strings.ToUpper(over),
		Fix:     "raise --timeout-seconds: --links=all takes about 0.6 s for each host and network",
	}
}

// Summary says in a line what was measured, of so many possible links.
func Summary(j Judgement, possible int) string {
	if len(j.Links) == 0 {
		return "none measured"
	}
	slow, lossy := 0, 0
	for _, l := range j.Links {
		if l.Slow {
			slow++
		}
		if l.Lossy {
			lossy++
		}
	}
	_, networks := lists.GroupBy(j.Links, func(l report.Link) string { return l.Network })
	medians := mapped(networks, func(links []report.Link) float64 {
		return median(mapped(links, func(l report.Link) float64 { return l.GbitPerS }))
	})
	rate := " at a median of " + gbit(medians[0])
	if len(networks) > 1 {
		rate = fmt.Sprintf(" on %d networks, at medians of %s to %s", len(networks), gbit(slices.Min(medians)), gbit(slices.Max(medians)))
	}
	return strconv.Itoa(len(j.Links)) +
		textIf(len(j.Links) < possible, " sampled of %d", possible) +
		rate + " Gbit/s" + shareOfRated(j.Links) +
		textIf(j.Kinds > 1, ", in %d kinds, each compared only with itself", j.Kinds) +
		textIf(slow > 0, ", %d slow", slow) +
		textIf(lossy > 0, ", %d lossy", lossy) +
		textIf(j.Unjudged > 0, ", %d not judged because a CPU was the limit", j.Unjudged)
}

// shareOfRated gives the median share of their rated speeds that links carry, if some are known.
func shareOfRated(links []report.Link) string {
	var shares []float64
	for _, l := range links {
		if l.RatedGbit > 0 {
			shares = append(shares, l.GbitPerS/l.RatedGbit)
		}
	}
	if len(shares) == 0 {
		return ""
	}
	return fmt.Sprintf(" (%.0f%% of the rated speed)", 100*median(shares))
}

// median sorts the values, of which there must be one.
func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}
