package rules

import (
	"maps"
	"slices"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
)

const (
	// slowShare of the median is the least that a sound link carries.
	slowShare = 0.6
	// deadGbit is the rate under which a link carries nothing, whatever the others do.
	deadGbit = 1e-6
	// A link is slow only if it was the limit, and slow, in two tries.
	triesToBlame, maxTries = 2, 4
	// followUps is how many more partners a suspect of a sampled chart meets.
	followUps = 3
)

// A Chart decides which links between some hosts or GPUs to measure, and keeps
// the results.
type Chart struct {
	n       int
	floor   float64 // Gbit/s
	planned [][]netprobe.Pair
	passes  int // of retests
	links   map[netprobe.Pair]*link
}

type link struct {
	gbit              float64 // the best
	rtt               time.Duration
	cpuBound          bool // in the best try
	tries, conclusive int  // all, and those in which the link was the limit
}

// maxAllPairs is the most ends of which every pair is measured. A report with the
// links of more, over TCP and NCCL, would come near the size that can be opened again.
const maxAllPairs = 512

// NewChart returns a chart of n ends. A link under floor Gbit/s is tried again,
// as a slow one is.
func NewChart(n int, all bool, floor float64) *Chart {
	return &Chart{n: n, floor: floor, planned: netprobe.Rounds(n, all && n <= maxAllPairs), links: map[netprobe.Pair]*link{}}
}

// Next returns some rounds to measure, and whether they are retests. Their
// samples are due before the next call. No rounds means that the chart is done.
func (c *Chart) Next() (rounds [][]netprobe.Pair, retest bool) {
	const batch = 16
	if n := min(len(c.planned), batch); n > 0 {
		rounds, c.planned = c.planned[:n], c.planned[n:]
		return rounds, false
	}
	if c.passes++; c.passes > maxTries {
		return nil, true
	}
	limit := max(slowShare*c.reference(true), c.floor, deadGbit)
	var again []netprobe.Pair
	suspected := map[int]bool{}
	for _, p := range c.pairs() {
		if l := c.links[p]; l.gbit < limit {
			suspected[p.From], suspected[p.To] = true, true
			if l.conclusive < triesToBlame && l.tries < maxTries {
				again = append(again, p)
			}
		}
	}
	// Links that no host explains may only have shared an uplink, so a few are tried alone.
	const mostAlone = 16
	isBad := map[netprobe.Pair]bool{}
	for p, l := range c.links {
		isBad[p] = l.gbit < limit
	}
	if _, left := blame(isBad); len(left) <= mostAlone {
		for _, p := range left {
			if slices.Contains(again, p) {
				rounds = append(rounds, []netprobe.Pair{p})
			}
		}
	}
	if c.passes == 1 {
		again = append(again, c.followUp(again, suspected)...)
	}
	alone := slices.Concat(rounds...)
	return append(rounds, netprobe.Pack(slices.DeleteFunc(again, func(p netprobe.Pair) bool { return slices.Contains(alone, p) }))...), true
}

// followUp pairs each end of the slow links with ends that are not suspected.
func (c *Chart) followUp(slow []netprobe.Pair, suspected map[int]bool) (pairs []netprobe.Pair) {
	done, other := map[side]bool{}, 0
	for _, p := range slow {
		for _, s := range sidesOf(p) {
			for left, looked := followUps, 0; !done[s] && left > 0 && looked < c.n; looked++ {
				other = (other + 1) % c.n
				next := netprobe.Pair{From: other, To: s.node}
				if s.sends {
					next = netprobe.Pair{From: s.node, To: other}
				}
				if !suspected[other] && c.links[next] == nil {
					pairs, left = append(pairs, next), left-1
				}
			}
			done[s] = true
		}
	}
	return pairs
}

// Add records a measurement.
func (c *Chart) Add(p netprobe.Pair, s netprobe.Sample) {
	l := c.links[p]
	if l == nil {
		l = &link{gbit: -1}
		c.links[p] = l
	}
	if s.Gbit > l.gbit {
		l.gbit, l.cpuBound = s.Gbit, s.CPUBound
	}
	if l.rtt == 0 || s.RTT > 0 && s.RTT < l.rtt {
		l.rtt = s.RTT
	}
	if l.tries++; !s.CPUBound {
		l.conclusive++
	}
}

func (c *Chart) pairs() []netprobe.Pair { return slices.SortedFunc(maps.Keys(c.links), comparePairs) }

// slowLinks tells for each link whether it is under a limit. One that seems so,
// but was not seen to be the limit, is left out.
func (c *Chart) slowLinks(limit float64) map[netprobe.Pair]bool {
	isBad := map[netprobe.Pair]bool{}
	for p, l := range c.links {
		if l.gbit >= limit || l.conclusive >= triesToBlame {
			isBad[p] = l.gbit < limit
		}
	}
	return isBad
}

// reference returns the rate that links are held to: their median. But where most
// links have a slow end, the median is slow too. Then it is the median of the
// rest, if a minority of the ends explains the slow links: all of them, or, to
// choose retests, any.
func (c *Chart) reference(forRetests bool) float64 {
	rates := slices.Sorted(slices.Values(mapped(c.pairs(), func(p netprobe.Pair) float64 { return c.links[p].gbit })))
	if len(rates) == 0 {
		return 0
	}
	median, best := rates[len(rates)/2], rates[len(rates)-1]
	if median >= slowShare*best {
		return median
	}
	cut, _ := slices.BinarySearch(rates, slowShare*best)
	upper := rates[(cut+len(rates))/2]
	isBad := map[netprobe.Pair]bool{}
	for p, l := range c.links {
		if bad := l.gbit < slowShare*upper; !bad || l.conclusive > 0 {
			isBad[p] = bad
		}
	}
	if suspects, left := blame(isBad); len(suspects) > 0 && 2*len(suspects) < c.n && (forRetests || len(left) == 0) {
		return upper
	}
	return median
}
