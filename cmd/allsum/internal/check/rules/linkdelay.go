package rules

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// A round trip is long if it takes longRatio times as long as usual, and longMargin
// more. A switch adds only microseconds.
const longRatio, longMargin = 5, time.Millisecond

// longRoundTrips warns of hosts and pairs whose shortest round trip is far above the
// others. It goes by acknowledgements, which a busy receiver does not delay, and by the
// shorter of a pair's two directions, which were measured at different times.
func (m Measured) longRoundTrips(pairs []netprobe.Pair) (findings []report.Finding) {
	rtts := map[netprobe.Pair]time.Duration{}
	for _, p := range pairs {
		if back := m.links[p.Reversed()]; back != nil && back.ackRTT > 0 && m.links[p].ackRTT > 0 {
			rtts[p] = min(m.links[p].ackRTT, back.ackRTT)
		}
	}
	if len(rtts) == 0 {
		return nil
	}
	// The lower quartile, since one host of three has most of the links.
	usual := slices.Sorted(maps.Values(rtts))[len(rtts)/4]
	isBad := map[netprobe.Pair]bool{}
	for p, rtt := range rtts {
		isBad[p] = rtt > max(longRatio*usual, usual+longMargin)
	}
	for _, cause := range explainPaths(isBad, sameSymptom) {
		if len(cause.hosts) == 0 { // as between two sites
			continue
		}
		least := slices.Min(mapped(cause.paths, func(p netprobe.Pair) time.Duration { return rtts[p] }))
		f := m.hostFinding("link.long-round-trip", cause)
		f.Severity = report.Warning
		f.Exclude = nil
		f.Summary = m.Hosts.subject(cause.hosts, "has", "have") + " a far longer round trip than the others"
		f.Message = fmt.Sprintf("a round trip%s takes at least %d µs %s; between others it takes %d µs",
			m.through(), least.Microseconds(), m.Hosts.describePaths(cause), usual.Microseconds())
		f.Fix = fmt.Sprintf("on %s, look for a longer route, another site or zone, or other traffic that keeps a queue full", m.Hosts.list(cause.hosts))
		findings = append(findings, f)
	}
	return findings
}
