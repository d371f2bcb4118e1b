package rules

import (
	"fmt"
	"math"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

const (
	// A link is lossy if it loses lossyShare of its packets, and at least minLost, in several tries.
	lossyShare, minLost = 0.003, 6
	// A link is tried again if it has lost retestShare of its packets.
	retestShare = 0.001
	// A link that has lost nothing speaks for its hosts once it has carried minSent packets.
	minSent = 400
)

// losses counts the packets of all tries of a link.
type losses struct {
	sent, lost int
	worstShare float64 // of the tries that lost several packets
	lossyTries int     // those that lost more than one packet
}

func (l *losses) add(s netprobe.Sample) {
	l.sent += s.Sent
	l.lost += s.Lost
	if s.Lost > 1 {
		l.lossyTries++
		l.worstShare = max(l.worstShare, float64(s.Lost)/float64(max(s.Sent, minSent)))
	}
}

func (l losses) share() float64 { return float64(l.lost) / float64(max(l.sent, 1)) }

func (l losses) lossy() bool {
	return l.lossyTries >= triesToBlame && l.lost >= minLost && l.share() >= lossyShare
}

// reported returns the share that was lost, or nil if no packets were counted.
func (l losses) reported() *float64 {
	if l.sent == 0 {
		return nil
	}
	return new(math.Round(l.share()*1e5) / 1e5)
}

// lossFaults explains the lossy links. Links that lose fewer packets, but again and again,
// count too. Otherwise a host near the threshold would pass for a fault of one pair.
func (c *LinkMatrix) lossFaults() []netFault {
	isBad := map[netprobe.Pair]bool{}
	for p, l := range c.links {
		if l.lossyTries >= triesToBlame || l.lost == 0 && l.sent >= minSent {
			isBad[p] = l.lost > 0
		}
	}
	return slices.DeleteFunc(explainPaths(isBad, sameSymptom), func(f netFault) bool {
		return !slices.ContainsFunc(f.paths, func(p netprobe.Pair) bool { return c.links[p].lossy() })
	})
}

// affects reports whether a loss of packets slows a link down. That holds in both
// directions, since acknowledgements are lost too.
func (f netFault) affects(p netprobe.Pair) bool {
	if f.hasSuspects() {
		return slices.Contains(f.hosts, p.From) || slices.Contains(f.hosts, p.To)
	}
	_, forth := slices.BinarySearchFunc(f.paths, p, comparePairs)
	_, back := slices.BinarySearchFunc(f.paths, p.Reversed(), comparePairs)
	return forth || back
}

// lossFinding describes one of the lossFaults.
func (m Measured) lossFinding(cause netFault) report.Finding {
	var total losses
	for _, p := range cause.paths {
		total.sent += m.links[p].sent
		total.lost += m.links[p].lost
	}
	share := fmt.Sprintf("%.1f%%", 100*total.share())
	f := m.hostFinding("link.lossy", cause)
	f.Message = fmt.Sprintf("%d of %d packets were lost%s %s, at a rate that fills no queue; the same on a retest%s",
		total.lost, total.sent, m.through(), m.Hosts.describePaths(cause), m.Hosts.whyNoCulprit(cause))
	loses := m.Hosts.subject(cause.hosts, "loses ", "lose ") + share
	switch {
	case cause.in && cause.out:
		f.Summary = loses + " of packets in both directions"
	case cause.out:
		f.Summary = loses + " of outgoing packets"
	case cause.in:
		f.Summary = loses + " of incoming packets"
	case len(cause.hosts) == 2:
		f.Summary = fmt.Sprintf("the link %s loses %s of packets", m.Hosts.describePaths(cause), share)
	default:
		f.Summary = fmt.Sprintf("%d links lose %s of packets, and no one host explains them", len(cause.paths), share)
		f.Fix = "look for errors on a switch or an uplink that they share, and for other traffic that fills its queues"
	}
	return f
}
