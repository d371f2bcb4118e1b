package rules

import (
	"fmt"
	"slices"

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

// judgeRates also tells for each link whether it is slow, unless that cannot be told.
func (m Measured) judgeRates(kind linkKind, usual float64) (findings []report.Finding, isBad map[netprobe.Pair]bool) {
	reference := m.reference(false)
	isBad = m.slowLinks(max(slowShare*reference, deadGbit), triesToBlame)
	allSlow := usual > 0 && slices.Max(m.rates(m.pairs())) < slowShare*usual
	if allSlow {
		isBad = m.slowLinks(slowShare*usual, 0)
	}
	healthy := slices.DeleteFunc(m.pairs(), func(p netprobe.Pair) bool {
		bad, judged := isBad[p]
		return bad || !judged
	})
	if allSlow {
		findings = m.slowGPUs(kind, isBad, fmt.Sprintf("; on other hosts they carry %s", gbit(usual)))
		if len(m.links) <= 2 { // one pair of GPUs, measured once, may just have been busy
			findings[0].Severity = report.Warning
			findings[0].Exclude = nil
		}
		return findings, isBad
	}
	if len(healthy) == 0 || reference < deadGbit {
		return slices.Concat(m.dead(isBad), m.underFloor(isBad)), isBad
	}
	rest := fmt.Sprintf("; healthy links carry %s; the same on a retest", m.rateRange(healthy))
	if m.GPUs != nil {
		return m.slowGPUs(kind, isBad, rest), isBad
	}
	return slices.Concat(m.slowHosts(isBad, reference, rest), m.uneven(healthy), m.underFloor(isBad), m.underRated(healthy)), isBad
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
		Fix:     "run again with -v, which logs why" + textIf(m.Over != "rdma", "; look for a firewall that limits connections, and at `ulimit -n`"),
	}}
}

func (m Measured) slowHosts(isBad map[netprobe.Pair]bool, reference float64, rest string) (findings []report.Finding) {
	for _, cause := range explainPaths(isBad, sameSymptom) {
		f := m.hostFinding(linkSlowPair, cause)
		if cause.hasSuspects() {
			f.ID = "link.slow-host"
		}
		f.Message = fmt.Sprintf("%s Gbit/s%s %s%s%s", m.rateRange(cause.paths), m.through(), m.Hosts.describePaths(cause), rest, m.Hosts.whyNoCulprit(cause))
		rate := 0.0
		for _, p := range cause.paths {
			rate += m.links[p].gbit / float64(len(cause.paths))
		}
		share := fmt.Sprintf(" at %.0f%% of the others' rate", 100*rate/reference)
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
		case len(cause.hosts) == 2:
			f.Summary = "the link " + m.Hosts.describePaths(cause) + " is slow"
		default:
			f.Summary = fmt.Sprintf("%d links are slow, and no one host explains them", len(cause.paths))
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
		Fix: "unless the network was built so, look for a slow uplink or many slow hosts: --out links.html shows a map" +
			textIf(m.Over != "tcp" || m.Network == "", ", and --min-gbit names the hosts"),
	}}
}

// underFloor reports the links that miss --min-gbit and are no outliers. A link
// counts even if a busy host was the limit, since the user asked to see that rate.
func (m Measured) underFloor(outlier map[netprobe.Pair]bool) []report.Finding {
	isBad := map[netprobe.Pair]bool{}
	busy, meetsFloor := 0, false
	var under []netprobe.Pair
	for _, p := range m.pairs() {
		switch l := m.links[p]; {
		case outlier[p]:
		case l.gbit >= m.floor:
			isBad[p] = false
			meetsFloor = true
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
	var culprits []int
	if meetsFloor { // otherwise the floor may be too high for the whole network
		suspects, _ := blame(isBad)
		culprits = mapped(suspects, func(s suspect) int { return s.node })
	}
	f := report.Finding{
		ID: linkUnderFloor, Severity: report.Error, Hosts: m.Hosts.names(culprits),
		Summary: fmt.Sprintf("%d of %d links are under %v Gbit/s", len(under), len(m.links), m.floor),
		Message: fmt.Sprintf("--min-gbit %v, but %s Gbit/s%s %s", m.floor, m.rateRange(under), m.through(), m.Hosts.describePaths(netFault{paths: under})),
		Fix:     "check that " + textIf(m.Over != "rdma", "the data takes the fast network (--interface), and that ") + "nothing else is using the network",
	}
	f.Message += textIf(busy > 0, "; on %d of them a host's CPU was the limit", busy)
	f.Exclude = f.Hosts
	if m.Over == "tcp" && m.floor > maxTCPGbit && len(culprits) == 0 {
		f.Fix += fmt.Sprintf("; TCP seldom carries over %v Gbit/s, so if this floor was meant for NCCL, give --min-gbit nccl=%v", maxTCPGbit, m.floor)
	}
	return []report.Finding{f}
}

// LowGbit returns the rate under which a link is far below its rated speed.
func LowGbit(rated float64, overTCP bool) float64 {
	if overTCP {
		rated = min(rated, maxTCPGbit)
	}
	return rated / 2
}

// ratedGbit returns the rated speed of the slower end of a link, or 0 if that is not known.
func (m Measured) ratedGbit(p netprobe.Pair) float64 {
	if m.InterfaceOf == nil {
		return 0
	}
	ofSender := func(p netprobe.Pair) float64 {
		if facts := m.Hosts[p.From].Facts; facts != nil {
			return facts.RatedGbit(m.InterfaceOf(p))
		}
		return 0
	}
	return min(ofSender(p), ofSender(p.Reversed()))
}

// underRated warns if most links, though alike, carry far less than they are rated for.
func (m Measured) underRated(healthy []netprobe.Pair) []report.Finding {
	low := slices.DeleteFunc(slices.Clone(healthy), func(p netprobe.Pair) bool {
		return m.links[p].cpuBound || m.links[p].gbit >= LowGbit(m.ratedGbit(p), m.Over == "tcp")
	})
	if 2*len(low) <= len(m.links) {
		return nil
	}
	name := m.InterfaceOf(low[0])
	fix := fmt.Sprintf("look for a rate limit (`tc qdisc show dev %s`, or the provider's), a slower switch or uplink, or other traffic", name)
	if m.Over == "rdma" {
		fix = "compare with `ib_write_bw`; look for a slower switch or uplink, lost packets, other traffic, or a NIC that needs a reset"
	}
	return []report.Finding{{
		ID: "link.below-rated", Severity: report.Warning, Summary: "the links are far below their rated speed", Fix: fix,
		Message: fmt.Sprintf("%d of %d links carry %s Gbit/s%s, and %s is rated for %v",
			len(low), len(m.links), m.rateRange(low), m.through(), name, m.ratedGbit(low[0])),
	}}
}
