package schedule

import (
	"math"
	"slices"

	"github.com/allsum-go/allsum/internal/coll"
)

// An algorithm is a pattern of messages. Several collectives can use the same one.
type algorithm uint8

const (
	direct        algorithm = iota // linear or pairwise: each part goes straight to its receiver
	tree                           // k-ary tree: the hierarchy, with one leader in each tier group
	oneShot                        // as a tree, but the top group and those on the network exchange whole vectors in one step
	scatterGather                  // (reduce-)scatter + (all-)gather: the hierarchy, with many leaders
	bruck                          // all-to-all in rounds, in which a rank passes on the parts of others
)

const (
	// maxShared is the most bytes that a rank sends through shared memory in one step of
	// a reduction. A receiver holds them until all inputs have come, so they must fit in the ring.
	maxShared = 1 << 20
	kib       = 1 << 10
	inf       = math.MaxInt
)

type kindSet uint32

const (
	allReduces     kindSet = 1<<coll.AllReduce | 1<<coll.Barrier
	reductions     kindSet = allReduces | 1<<coll.Reduce
	broadcasts     kindSet = 1 << coll.Broadcast
	allGathers     kindSet = 1<<coll.AllGather | 1<<coll.AllGatherV
	reduceScatters kindSet = 1<<coll.ReduceScatter | 1<<coll.ReduceScatterV
	allToAlls      kindSet = 1 << coll.AllToAll // without AllToAllV, whose counts not all ranks know
	gathers        kindSet = 1<<coll.Gather | 1<<coll.GatherV
	scatters       kindSet = 1<<coll.Scatter | 1<<coll.ScatterV
	everyKind      kindSet = math.MaxUint32
)

func (s kindSet) has(kind coll.Kind) bool { return s>>kind&1 != 0 }

// A rule applies to a call of one of its kinds that is within all its limits.
type rule struct {
	kinds     kindSet
	placement Placement
	// These limit the hosts, the ranks of any one host, and the bytes of the vector or of
	// the longest part. In an all-to-all, the bytes are those of all the parts for one host.
	hosts, perHost, bytes int
	algorithm             algorithm
	// A segment has message bytes for each shard or direct part, but at most segment bytes in all.
	message, segment int
}

// rules is the whole choice of algorithm: the first that applies wins. It uses
// only what all ranks know, so they all choose the same.
var rules = []rule{
	// kinds, placement, hosts, perHost, bytes, algorithm, message, segment

	// In shared memory. These sizes were measured with bench/peers on 2 cores.
	// For more than 2 ranks that each have a core, the tree's limit comes from the model.
	{allReduces, Anywhere, 1, 2, 16 * kib, oneShot, 16 * kib, inf},
	{allReduces, Anywhere, 1, inf, 1 * kib, oneShot, 1 * kib, inf},
	{reductions, Oversubscribed, 1, inf, 64 * kib, tree, 64 * kib, inf},
	{reductions, Anywhere, 1, inf, 2 * kib, tree, 2 * kib, inf},
	{reductions, Anywhere, 1, 2, inf, scatterGather, 256 * kib, maxShared},
	{reductions, Anywhere, 1, inf, inf, scatterGather, 128 * kib, maxShared},
	{broadcasts, Oversubscribed, 1, inf, inf, tree, 256 * kib, inf},
	{broadcasts, Anywhere, 1, inf, inf, tree, 128 * kib, inf},
	{everyKind, Anywhere, 1, 2, inf, direct, 512 * kib, inf},
	{allGathers, Anywhere, 1, 32, inf, direct, 128 * kib, inf},
	{allGathers, Anywhere, 1, inf, 4 * kib, tree, inf, 256 * kib},
	{reduceScatters, Anywhere, 1, 32, inf, direct, 128 * kib, maxShared},
	{reduceScatters, Anywhere, 1, inf, inf, scatterGather, inf, maxShared},
	{everyKind, Anywhere, 1, inf, inf, direct, 256 * kib, inf},

	// Over loopback TCP, measured in the same way.
	{allReduces, OneMachine, 2, inf, 32 * kib, oneShot, 32 * kib, inf},
	{reductions | broadcasts, OneMachine, inf, inf, 32 * kib, tree, 32 * kib, inf},
	{reductions, Oversubscribed, inf, inf, 512 * kib, tree, 256 * kib, inf},
	{reductions, Oversubscribed, inf, 1, inf, scatterGather, 512 * kib, 4096 * kib},
	{reductions, OneMachine, inf, inf, 8192 * kib, scatterGather, 256 * kib, 512 * kib},
	{reductions, OneMachine, inf, 1, inf, scatterGather, 1024 * kib, 2048 * kib},
	{reductions | broadcasts, OneMachine, inf, inf, inf, scatterGather, 256 * kib, 512 * kib},
	{allGathers, OneMachine, 4, 8, inf, direct, 128 * kib, inf},
	{allGathers, OneMachine, inf, inf, 4 * kib, tree, inf, 256 * kib},
	{reduceScatters, OneMachine, 16, 1, inf, direct, 256 * kib, 512 * kib},
	{everyKind, OneMachine, 16, 1, inf, direct, 256 * kib, inf},

	// Over a network. These sizes come from the model: see cost_test.go.
	{allReduces, Anywhere, inf, inf, 14 * kib, oneShot, 14 * kib, inf},
	{reductions | broadcasts, Anywhere, inf, inf, 8 * kib, tree, 8 * kib, inf},
	// A broadcast gains from many segments: the root scatters one while the others all-gather another.
	{broadcasts, Anywhere, 4, inf, inf, scatterGather, 512 * kib, maxShared},
	{broadcasts, Anywhere, 16, inf, 1024 * kib, scatterGather, inf, 128 * kib},
	{broadcasts, Anywhere, 16, inf, 4096 * kib, scatterGather, inf, 256 * kib},
	{reductions | broadcasts, Anywhere, inf, inf, inf, scatterGather, 512 * kib, maxShared},
	// On 16 emulated hosts, longer segments overflowed the queues. Shorter ones would not hide 1 ms at 10 Gbit/s.
	{everyKind, Anywhere, 16, 1, inf, direct, inf, 1536 * kib},
	{allGathers, Anywhere, 16, inf, inf, direct, maxShared, inf},
	{reduceScatters, Anywhere, 4, inf, inf, direct, inf, maxShared},
	{reduceScatters, Anywhere, 16, 16, 2 * kib, direct, inf, maxShared},
	{allGathers | reduceScatters, Anywhere, inf, inf, inf, scatterGather, inf, maxShared},
	{allToAlls, Anywhere, inf, inf, 4 * kib, bruck, inf, maxShared},
	{gathers | scatters, Anywhere, inf, inf, 4 * kib, tree, inf, maxShared},
	{everyKind, Anywhere, inf, inf, inf, direct, 256 * kib, inf},
}

// A Plan is how one call will run.
type Plan struct {
	Segments int // at least 1
	Steps    int // in each segment

	algorithm algorithm
	elems     int // in a segment of the vector, or of each part; 0 if the parts are packed
}

// Choose plans a prepared collective on host memory in a group of two or more.
func (t *Topology) Choose(c *coll.Call) Plan {
	size := c.Type.Size()
	longest, total := t.lengths(c)
	bytes := longest * size
	if allToAlls.has(c.Kind) {
		bytes *= t.perHost
	}
	r := &rules[slices.IndexFunc(rules, func(r rule) bool {
		withinLimits := len(t.hosts) <= r.hosts && t.perHost <= r.perHost && bytes <= r.bytes
		return r.kinds.has(c.Kind) && withinLimits && t.placement >= r.placement
	})]
	p := Plan{Segments: 1, Steps: t.countSteps(c.Kind, r.algorithm), algorithm: r.algorithm}

	elems := max(1, t.segmentBytes(c, r, p.Steps)/max(1, size))
	length := total
	if r.algorithm == direct || (reductions | broadcasts).has(c.Kind) {
		p.elems, length = elems, longest
	}
	if size > 0 && length > 0 {
		p.Segments = (length + elems - 1) / elems
	}
	return p
}

// lengths returns the elements in a call's longest part, and in all its parts. A vector is one part.
func (t *Topology) lengths(c *coll.Call) (longest, total int) {
	switch c.Kind {
	case coll.AllGather, coll.Gather, coll.Scatter, coll.ReduceScatter, coll.AllToAll:
		return c.Count, c.Count * len(t.all)
	case coll.AllGatherV, coll.GatherV, coll.ScatterV, coll.ReduceScatterV:
		return slices.Max(c.Counts), c.Count
	case coll.AllToAllV:
		return max(slices.Max(c.Counts), slices.Max(c.SrcCounts)), 0
	}
	return c.Count, c.Count
}

// segmentBytes returns the size of a segment: of each part in a direct algorithm, and otherwise in all.
func (t *Topology) segmentBytes(c *coll.Call, r *rule, steps int) int {
	segment := r.segment
	if scratch := t.scratchPerKiB(c, r.algorithm, steps); scratch > 0 {
		segment = min(segment, maxScratch/scratch*kib)
	}
	switch r.algorithm {
	case direct:
		return min(r.message, segment/len(t.all))
	case scatterGather:
		return min(min(r.message, segment)*t.tiers[0].leaders, segment)
	}
	return min(r.message, segment)
}

func (t *Topology) countSteps(kind coll.Kind, a algorithm) int {
	height := len(t.tiers)
	switch {
	case a == direct && (allGathers | reduceScatters).has(kind) && !t.flat():
		return 2
	case a == direct:
		return 1
	case a == bruck:
		return 1 + len(t.grid.rounds)
	case reduceScatters.has(kind):
		return 2 + height
	case (allGathers | gathers | scatters).has(kind):
		return 1 + height
	case a == tree && kind == coll.Broadcast:
		return height
	case a == oneShot && height == 1:
		return 1 // all ranks have the result without a way down
	}
	return 2 * height
}
