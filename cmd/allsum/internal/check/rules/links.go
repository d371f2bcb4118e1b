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
	"github.com/allsum-go/allsum/internal/job/fault"
)

const (
	linkSlowPair   = "link.slow-pair"
	linkUneven     = "link.uneven"
	linkUnderFloor = "link.min-gbit"
)

// maxTCPGbit is the most that a few TCP connections are expected to carry.
const maxTCPGbit = 25.0

// Measured is a finished link matrix, and what its nodes are.
type Measured struct {
	*LinkMatrix
	Hosts hostList
	Over  string // "tcp" or "nccl"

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
	reference := m.reference(false)
	isBad := m.slowLinks(max(slowShare*reference, deadGbit), triesToBlame)
	allSlow := usual > 0 && slices.Max(m.rates(m.pairs())) < slowShare*usual
	if allSlow {
		isBad = m.slowLinks(slowShare*usual, 0)
	}
	var healthy []netprobe.Pair
	for _, p := range m.pairs() {
		l := m.links[p]
		entry := report.Link{
			Over: m.Over, GbitPerS: math.Round(l.gbit*1e4) / 1e4, RTTMicro: math.Round(l.rtt.Seconds()*1e7) / 10,
			Tries: l.tries, Slow: isBad[p], CPUBound: l.cpuBound,
		}
		if m.GPUs != nil {
			entry.From = m.Hosts[m.Host].Name
			entry.To = entry.From
			entry.GPUs = []int{m.GPUs[p.From], m.GPUs[p.To]}
		} else {
			entry.From, entry.To = m.Hosts[p.From].Name, m.Hosts[p.To].Name
			entry.Interface = m.InterfaceOf(p)
		}
		j.Links = append(j.Links, entry)
		if bad, judged := isBad[p]; !judged {
			j.Unjudged++
		} else if !bad {
			healthy = append(healthy, p)
		}
	}
	if allSlow {
		j.Findings = m.slowGPUs(kind, isBad, fmt.Sprintf("; on other hosts they carry %s", gbit(usual)))
		if len(m.links) <= 2 { // one pair of GPUs, measured once, may just have been busy
			j.Findings[0].Severity = report.Warning
			j.Findings[0].Exclude = nil
		}
		return j
	}
	if len(healthy) == 0 || reference < deadGbit {
		j.Findings = slices.Concat(m.dead(isBad), m.underFloor(isBad))
		return j
	}
	rest := fmt.Sprintf("; healthy links carry %s; the same on a retest", m.rateRange(healthy))
	if m.GPUs != nil {
		j.Findings = m.slowGPUs(kind, isBad, rest)
		return j
	}
	j.Findings = slices.Concat(m.slowHosts(isBad, reference, rest), m.uneven(healthy), m.underFloor(isBad), m.underRated(healthy))
	return j
}

// dead reports the links that carry nothing, when there is no healthy rate to compare them with.
func (m Measured) dead(isBad map[netprobe.Pair]bool) []report.Finding {
	dead := slices.DeleteFunc(m.pairs(), func(p netprobe.Pair) bool { return !isBad[p] })
	if len(dead) == 0 {
		return nil
	}
	return []report.Finding{{
		ID: string(fault.LinkBroken), Severity: report.Error, Summary: fmt.Sprintf("%d of %d links carry nothing", len(dead), len(m.links)),
		Message: fmt.Sprintf("in at least %d tries each, no data arrived%s", triesToBlame, m.through()),
		Fix:     "run again with -v, which logs why; look for a firewall that limits connections, and at `ulimit -n`",
	}}
}

func (m Measured) through() string { return textIf(m.Over == "nccl", " through NCCL") }

func (m Measured) slowHosts(isBad map[netprobe.Pair]bool, reference float64, rest string) (findings []report.Finding) {
	for _, cause := range explainPaths(isBad, func(netprobe.Pair) string { return "" }) {
		f := report.Finding{ID: linkSlowPair, Severity: report.Error, Hosts: m.Hosts.names(cause.hosts)}
		if cause.hasSuspects() {
			f.ID = "link.slow-host"
		}
		f.Message = fmt.Sprintf("%s Gbit/s%s %s%s%s", m.rateRange(cause.paths), m.through(), m.Hosts.describePaths(cause), rest, m.Hosts.whyNoCulprit(cause))
		var names []string
		rate := 0.0
		for _, p := range cause.paths {
			rate += m.links[p].gbit / float64(len(cause.paths))
			if !slices.Contains(cause.hosts, p.From) { // name the culprit's interface
				p = p.Reversed()
			}
			names = append(names, m.InterfaceOf(p))
		}
		f.Interface = joinNames(names)
		look := fmt.Sprintf("`ethtool -S %s`", cmp.Or(names[0], "INTERFACE"))
		if m.Over == "nccl" {
			look = "`allsum doctor`"
		}
		share := fmt.Sprintf(" at %.0f%% of the others' rate", 100*rate/reference)
		f.Fix = fmt.Sprintf("on %s, read %s, and check the cable and switch port", m.Hosts.list(cause.hosts), look)
		f.Exclude = f.Hosts
		if cause.hasSuspects() && anyHealthyAmong(isBad, cause.hosts) {
			f.Fix = "they are fast with each other, so check the switch uplink that they share"
		}
		switch {
		case cause.in && cause.out:
			f.Summary = m.Hosts.subject(cause.hosts, "sends and receives", "send and receive") + share
		case cause.out:
			f.Summary = m.Hosts.subject(cause.hosts, "sends", "send") + share
		case cause.in:
			f.Summary = m.Hosts.subject(cause.hosts, "receives", "receive") + share
		case len(m.Hosts) == 2:
			f.Summary = "the link " + m.Hosts.describePaths(cause) + " is slow"
			f.Fix = fmt.Sprintf("check again with a third host, and on both read %s", look)
		case len(cause.hosts) == 2:
			f.Summary = "the link " + m.Hosts.describePaths(cause) + " is slow"
			f.Fix = "check the switches between them, and each member of any bond"
			f.Exclude = f.Hosts[:1] // either would do
		default:
			f.Summary = fmt.Sprintf("%d links are slow, and no one host explains them", len(cause.paths))
			f.Fix = "look for a switch or an uplink that they share; --out links.html shows them as a map"
		}
		findings = append(findings, f)
	}
	return findings
}

// anyHealthyAmong reports whether any link among some nodes is healthy.
func anyHealthyAmong(isBad map[netprobe.Pair]bool, nodes []int) bool {
	for p, bad := range isBad {
		if !bad && slices.Contains(nodes, p.From) && slices.Contains(nodes, p.To) {
			return true
		}
	}
	return false
}

// uneven warns if most links are slow, so that none of them is an outlier, and some are
// far faster. The cause may be a slow uplink or many slow hosts. But the fast links may
// also just be those between neighbors on one switch.
func (m Measured) uneven(healthy []netprobe.Pair) []report.Finding {
	const unevenShare = 1.0 / 3 // of the best rate, under which a link is far slower
	best := slices.Max(m.rates(healthy))
	var slow, fast []netprobe.Pair
	for _, p := range healthy {
		if l := m.links[p]; l.gbit >= slowShare*best {
			fast = append(fast, p)
		} else if l.gbit < unevenShare*best && !l.cpuBound {
			slow = append(slow, p)
		}
	}
	if 2*len(slow) < len(healthy) || len(fast) < 2 {
		return nil
	}
	return []report.Finding{{
		ID: linkUneven, Severity: report.Warning, Summary: "most links are far slower than the best",
		Message: fmt.Sprintf("%d links carry %s Gbit/s%s, and %d among %s carry %s",
			len(slow), m.rateRange(slow), m.through(), len(fast), m.Hosts.list(nodesOf(fast)), m.rateRange(fast)),
		Fix: "unless the network was built so, look for a slow uplink or many slow hosts: --out links.html shows a map, and --min-gbit names the hosts",
	}}
}

// underFloor reports the links that miss --min-gbit and are no outliers. A link
// counts even if a busy host was the limit, since the user asked to see that rate.
func (m Measured) underFloor(outlier map[netprobe.Pair]bool) []report.Finding {
	isBad := map[netprobe.Pair]bool{}
	busy := 0
	var under []netprobe.Pair
	for _, p := range m.pairs() {
		switch l := m.links[p]; {
		case outlier[p]:
		case l.gbit >= m.floor:
			isBad[p] = false
		case l.conclusive < triesToBlame:
			under = append(under, p)
			busy++
		default:
			under = append(under, p)
			isBad[p] = true
		}
	}
	if len(under) == 0 {
		return nil
	}
	suspects, _ := blame(isBad)
	culprits := mapped(suspects, func(s suspect) int { return s.node })
	f := report.Finding{
		ID: linkUnderFloor, Severity: report.Error, Hosts: m.Hosts.names(culprits),
		Summary: fmt.Sprintf("%d of %d links are under %v Gbit/s", len(under), len(m.links), m.floor),
		Message: fmt.Sprintf("--min-gbit %v, but %s Gbit/s%s %s", m.floor, m.rateRange(under), m.through(), m.Hosts.describePaths(netFault{paths: under})),
		Fix:     "check that the data takes the fast network (--interface), and that nothing else is using it",
	}
	f.Message += textIf(busy > 0, "; on %d of them a host's CPU was the limit", busy)
	f.Exclude = f.Hosts
	if m.Over == "tcp" && m.floor > maxTCPGbit && len(culprits) == 0 {
		f.Fix += fmt.Sprintf("; TCP seldom carries over %v Gbit/s, so if this floor was meant for NCCL, give --min-gbit nccl=%v", maxTCPGbit, m.floor)
	}
	return []report.Finding{f}
}

// underRated warns if most links, though alike, carry under half of what their
// interfaces are rated for.
func (m Measured) underRated(healthy []netprobe.Pair) []report.Finding {
	rated := func(p netprobe.Pair) (gbit float64) {
		if f := m.Hosts[p.From].Facts; f != nil {
			for _, in := range f.Interfaces {
				if in.Name == m.InterfaceOf(p) {
					gbit = float64(in.Mbit) / 1000
				}
			}
		}
		return gbit
	}
	low := slices.DeleteFunc(slices.Clone(healthy), func(p netprobe.Pair) bool {
		l := m.links[p]
		return l.cpuBound || l.gbit >= min(rated(p), rated(p.Reversed()), maxTCPGbit)/2
	})
	if 2*len(low) <= len(m.links) {
		return nil
	}
	name := m.InterfaceOf(low[0])
	return []report.Finding{{
		ID: "link.below-rated", Severity: report.Warning, Summary: "the links are far below their rated speed",
		Message: fmt.Sprintf("%d of %d links carry %s Gbit/s, and %s is rated for %v", len(low), len(m.links), m.rateRange(low), name, rated(low[0])),
		Fix:     fmt.Sprintf("look for a rate limit (`tc qdisc show dev %s`, or the provider's), a slower switch or uplink, or other traffic", name),
	}}
}

// Unfinished is the finding for a measurement that ran out of time. It is an
// error, since a link that was not tried again cannot be blamed, or passed.
func Unfinished(over string) report.Finding {
	return report.Finding{
		ID: "link.unfinished", Severity: report.Error, Summary: "the time ran out before all links were measured",
		Message: "--timeout-seconds left too little time to measure the links over " + strings.ToUpper(over),
		Fix:     "raise --timeout-seconds: each round takes about 0.3 s, and --links=all takes two for each host",
	}
}

// Summary says in a line what was measured, of so many possible links.
func Summary(j Judgement, possible int) string {
	var rates []float64
	slow := 0
	for _, l := range j.Links {
		rates = append(rates, l.GbitPerS)
		if l.Slow {
			slow++
		}
	}
	slices.Sort(rates)
	if len(rates) == 0 {
		return "none measured"
	}
	return strconv.Itoa(len(rates)) +
		textIf(len(rates) < possible, " sampled of %d", possible) +
		fmt.Sprintf(" at a median of %s Gbit/s", gbit(rates[len(rates)/2])) +
		textIf(j.Kinds > 1, ", in %d kinds, each compared only with itself", j.Kinds) +
		textIf(slow > 0, ", %d slow", slow) +
		textIf(j.Unjudged > 0, ", %d not judged because a CPU was the limit", j.Unjudged)
}
