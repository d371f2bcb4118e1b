package rules

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/internal/lists"
)

const (
	// A link is slow if its rate is under slowShare of the median.
	slowShare = 0.6
	// A link is dead if its rate is under deadGbit, whatever the others carry.
	deadGbit = 1e-6
	// A link is blamed only if it was slow in triesToBlame conclusive tries.
	triesToBlame, maxTries = 2, 4
	// followUps is how many more partners a suspect gets, if only a sample of the pairs is measured.
	followUps = 3
	// maxAllPairs is the most nodes of which every pair is measured. With more, a report
	// of the links over TCP and NCCL would come near the size that can be opened again.
	maxAllPairs = 512
)

// A LinkMatrix decides which links between some hosts or GPUs to measure, and keeps
// the results.
type LinkMatrix struct {
	n     int
	floor float64 // Gbit/s
	// retestUnder is a rate under which a link is tried again, although that is no fault.
	retestUnder float64
	planned     [][]netprobe.Pair
	passes      int // of retests
	links       map[netprobe.Pair]*link
	kindOf      func(netprobe.Pair) linkKind // nil if all links are of one kind
	usable      func(netprobe.Pair) bool     // nil if every pair can be measured
}

// A linkKind is a way in which two nodes are joined. A link is compared only with others of its kind.
type linkKind struct {
	name string
	// even says that such links are built to be equally fast, on whichever host they are.
	even bool
}

// byKind splits the measurements. The parts are only for reading.
func (c *LinkMatrix) byKind() (kinds []linkKind, parts []*LinkMatrix) {
	if c.kindOf == nil {
		return []linkKind{{}}, []*LinkMatrix{c}
	}
	kinds, groups := lists.GroupBy(c.pairs(), c.kindOf)
	return kinds, mapped(groups, c.part)
}

// part returns the measurements of some links, only for reading.
func (c *LinkMatrix) part(pairs []netprobe.Pair) *LinkMatrix {
	part := &LinkMatrix{n: c.n, floor: c.floor, links: map[netprobe.Pair]*link{}}
	for _, p := range pairs {
		part.links[p] = c.links[p]
	}
	return part
}

type link struct {
	gbit       float64       // the best rate
	worstGbit  float64       // of the conclusive tries
	rtt        time.Duration // the shortest
	ackRTT     time.Duration // likewise
	cpuBound   bool          // in the best try
	tries      int
	conclusive int // the tries in which the link limited the rate, and no CPU did
	losses
}

// NewLinkMatrix returns an empty matrix for n nodes. A link under floor Gbit/s is tried
// again, as a slow one is.
func NewLinkMatrix(n int, all bool, floor float64) *LinkMatrix {
	planned := netprobe.Rounds(n, all && n <= maxAllPairs)
	return &LinkMatrix{n: n, floor: floor, planned: planned, links: map[netprobe.Pair]*link{}}
}

// NewRailMatrix returns an empty matrix for one of so many networks, which are measured
// one after another. It takes a sample of the pairs if all would take too long, or make
// the report too large. Only usable pairs are measured.
func NewRailMatrix(n, networks int, all bool, floor float64, usable func(netprobe.Pair) bool) *LinkMatrix {
	const (
		alwaysAllPairs = 8                             // hosts
		maxRounds      = 128                           // of all networks together, unless the user asks for all pairs
		maxLinks       = maxAllPairs * maxAllPairs / 4 // and if the user does
	)
	c := &LinkMatrix{n: n, floor: floor, links: map[netprobe.Pair]*link{}, usable: usable}
	planned := netprobe.SampledRounds(n)
	all = all && networks*n*n <= maxLinks
	if all || n <= alwaysAllPairs || networks*2*n <= maxRounds {
		planned = netprobe.Rounds(n, all)
	}
	for _, round := range planned {
		round = slices.DeleteFunc(round, c.unusable)
		if len(round) > 0 {
			c.planned = append(c.planned, round)
		}
	}
	return c
}

func (c *LinkMatrix) unusable(p netprobe.Pair) bool { return c.usable != nil && !c.usable(p) }

// OnlyRetestsLeft reports whether Next has returned all first tries.
func (c *LinkMatrix) OnlyRetestsLeft() bool { return len(c.planned) == 0 }

// Next returns some rounds to measure, and whether they are retests. The caller adds
// their samples before it calls Next again. No rounds means that all is measured.
func (c *LinkMatrix) Next() (rounds [][]netprobe.Pair, retest bool) {
	const batch = 16
	if n := min(len(c.planned), batch); n > 0 {
		rounds = c.planned[:n]
		c.planned = c.planned[n:]
		return rounds, false
	}
	c.passes++
	if c.passes > maxTries {
		return nil, true
	}
	return c.retests(), true
}

// retests returns the rounds in which to try the slow and the lossy links again.
func (c *LinkMatrix) retests() (rounds [][]netprobe.Pair) {
	isBad := map[netprobe.Pair]bool{}
	_, parts := c.byKind()
	for _, part := range parts {
		limit := max(slowShare*part.reference(true), c.floor, c.retestUnder, deadGbit)
		maps.Copy(isBad, part.slowLinks(limit, 0))
	}
	var bad, again []netprobe.Pair
	for _, p := range c.pairs() {
		l := c.links[p]
		mayBeSlow := isBad[p] && l.conclusive < triesToBlame
		if (mayBeSlow || l.share() >= retestShare) && !l.lossy() && l.tries < maxTries {
			again = append(again, p)
		}
		isBad[p] = isBad[p] || l.share() >= retestShare
		if isBad[p] {
			bad = append(bad, p)
		}
	}
	// Links that no host explains may have been slow only because they shared an uplink
	// in their round. If they are few, each gets a round to itself.
	const maxAlone = 16
	_, alone := blame(isBad)
	if len(alone) > maxAlone {
		alone = nil
	}
	var together []netprobe.Pair
	for _, p := range again {
		if slices.Contains(alone, p) {
			rounds = append(rounds, []netprobe.Pair{p})
		} else {
			together = append(together, p)
		}
	}
	if c.passes == 1 {
		together = append(together, c.followUp(again, nodesOf(bad))...)
	}
	return append(rounds, netprobe.Pack(together)...)
}

// followUp gives each side of the slow links some new partners that are not suspected,
// so that blame can tell which side is slow. Suspected is sorted.
func (c *LinkMatrix) followUp(slow []netprobe.Pair, suspected []int) (pairs []netprobe.Pair) {
	other := 0 // goes round the nodes, to spread the new links over them
	sides := lists.DistinctInOrder(slices.Concat(mapped(slow, sidesOf)...))
	for _, s := range sides {
		added := 0
		for looked := 0; added < followUps && looked < c.n; looked++ {
			other = (other + 1) % c.n
			p := netprobe.Pair{From: other, To: s.node}
			if s.sends {
				p = p.Reversed()
			}
			if _, isSuspect := slices.BinarySearch(suspected, other); !isSuspect && c.links[p] == nil && !c.unusable(p) {
				pairs = append(pairs, p)
				added++
			}
		}
	}
	return pairs
}

// Add records a measurement.
func (c *LinkMatrix) Add(p netprobe.Pair, s netprobe.Sample) {
	l := c.links[p]
	if l == nil {
		l = &link{gbit: -1, worstGbit: math.Inf(1)}
		c.links[p] = l
	}
	if s.Gbit > l.gbit {
		l.gbit = s.Gbit
		l.cpuBound = s.CPUBound
	}
	l.rtt = shorter(l.rtt, s.RTT)
	l.ackRTT = shorter(l.ackRTT, s.AckRTT)
	l.add(s)
	l.tries++
	if !s.CPUBound {
		l.conclusive++
		l.worstGbit = min(l.worstGbit, s.Gbit)
	}
}

// shorter returns the shorter of two times, of which 0 is not known.
func shorter(a, b time.Duration) time.Duration { return cmp.Or(min(a, b), a, b) }

func (c *LinkMatrix) pairs() []netprobe.Pair {
	return slices.SortedFunc(maps.Keys(c.links), comparePairs)
}

// rates returns the best rate of each of some links.
func (c *LinkMatrix) rates(pairs []netprobe.Pair) []float64 {
	return mapped(pairs, func(p netprobe.Pair) float64 { return c.links[p].gbit })
}

// slowLinks tells for each link whether it is under a limit. It leaves out a link
// that is under it, but has had fewer conclusive tries than needed.
func (c *LinkMatrix) slowLinks(limit float64, needed int) map[netprobe.Pair]bool {
	isBad := map[netprobe.Pair]bool{}
	for p, l := range c.links {
		if l.gbit >= limit || l.conclusive >= needed {
			isBad[p] = l.gbit < limit
		}
	}
	return isBad
}

// reference returns the rate that links are compared with, which is usually their median.
//
// But a minority of slow nodes can make most links slow, and the median too. So it is
// the median of the fast links if such a minority explains all the slow ones. For
// choosing retests, it is enough that it explains some.
func (c *LinkMatrix) reference(forRetests bool) float64 {
	rates := c.rates(c.pairs())
	if len(rates) == 0 {
		return 0
	}
	slices.Sort(rates)
	median, best := rates[len(rates)/2], rates[len(rates)-1]
	if median >= slowShare*best {
		return median
	}
	firstFast, _ := slices.BinarySearch(rates, slowShare*best)
	fastMedian := rates[(firstFast+len(rates))/2]
	suspects, unexplained := blame(c.slowLinks(slowShare*fastMedian, 1))
	isMinority := len(suspects) > 0 && 2*len(suspects) < c.n
	if isMinority && (forRetests || len(unexplained) == 0) {
		return fastMedian
	}
	return median
}
