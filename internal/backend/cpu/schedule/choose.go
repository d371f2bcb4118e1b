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
	oneShot                        // a tree whose top group exchanges whole vectors in one step
	scatterGather                  // (reduce-)scatter + (all-)gather: the hierarchy, with many leaders
)

const (
	// maxShared is the most bytes that a rank sends through shared memory in one step of
	// a reduction. A receiver holds them until all inputs have come, so they must fit in the ring.
	maxShared   = 1 << 20
	maxPartials = 5 << 20 // the most bytes of partial results that a rank keeps
	kib         = 1 << 10
	inf         = math.MaxInt
)

type kindSet uint32

const (
	allReduces     kindSet = 1<<coll.AllReduce | 1<<coll.Barrier
	reductions     kindSet = allReduces | 1<<coll.Reduce
	broadcasts     kindSet = 1 << coll.Broadcast
	allGathers     kindSet = 1<<coll.AllGather | 1<<coll.AllGatherV
	reduceScatters kindSet = 1<<coll.ReduceScatter | 1<<coll.ReduceScatterV
	everyKind      kindSet = math.MaxUint32
)

func (s kindSet) has(kind coll.Kind) bool { return s>>kind&1 != 0 }

// A rule applies to a call of one of its kinds that is within all its limits.
type rule struct {
	kinds               kindSet
	hosts, ranks, bytes int  // the limits; bytes are those of the larger buffer
	oversubscribed      bool // the rule applies only to such a group
	algorithm           algorithm
	// A segment has message bytes for each shard or part, but at most segment bytes in all.
	message, segment int
}

// rules is the whole choice of algorithm: the first that applies wins. It uses
// only what all ranks know, so they all choose the same. The sizes for one host were
// measured with bench/peers, and those for several hosts only over loopback.
var rules = []rule{
	// kinds, hosts, ranks, bytes, oversubscribed, algorithm, message, segment
	{allReduces, 1, 2, 16 * kib, false, oneShot, 16 * kib, inf},
	{allReduces, 1, inf, 1 * kib, false, oneShot, 1 * kib, inf},
	{reductions, 1, inf, 8 * kib, false, tree, 8 * kib, inf},
	{reductions, 1, inf, inf, false, scatterGather, 128 * kib, maxShared},
	{allReduces, 2, inf, 32 * kib, false, oneShot, 32 * kib, inf},
	{reductions, inf, inf, 32 * kib, false, tree, 32 * kib, inf},
	{reductions, inf, inf, inf, true, tree, 256 * kib, inf},
	{reductions, inf, inf, inf, false, scatterGather, 256 * kib, 512 * kib},

	{broadcasts, 1, inf, inf, true, tree, 256 * kib, inf},
	{broadcasts, 1, inf, inf, false, tree, 128 * kib, inf},
	{broadcasts, inf, inf, 32 * kib, false, tree, 32 * kib, inf},
	{broadcasts, inf, inf, inf, false, scatterGather, 256 * kib, 512 * kib},

	{allGathers, 4, 32, inf, false, direct, 128 * kib, inf},
	{allGathers, inf, inf, 32 * kib, false, tree, 32 * kib, inf},
	{reduceScatters, 1, inf, inf, false, direct, 128 * kib, maxShared},
	{reduceScatters, inf, inf, inf, false, direct, 256 * kib, 512 * kib},
	{everyKind, 1, 2, inf, false, direct, 128 * kib, inf},
	{everyKind, inf, inf, inf, false, direct, 256 * kib, inf},
}

// A Plan is how one call will run.
type Plan struct {
	Segments int // at least 1
	Steps    int // in each segment

	algorithm algorithm
	elems     int // in a segment of the vector, or of each part
}

// Choose plans a prepared collective on host memory in a group of two or more.
func (t *Topology) Choose(c *coll.Call) Plan {
	size := c.Type.Size()
	bytes, longest := c.Count*size, c.Count
	switch c.Kind {
	case coll.AllGather, coll.Gather, coll.Scatter, coll.ReduceScatter, coll.AllToAll:
		bytes *= len(t.all)
	case coll.AllGatherV, coll.GatherV, coll.ScatterV, coll.ReduceScatterV:
		longest = slices.Max(c.Counts)
	case coll.AllToAllV:
		longest = max(slices.Max(c.Counts), slices.Max(c.SrcCounts))
	}
	r := &rules[slices.IndexFunc(rules, func(r rule) bool {
		withinLimits := len(t.hosts) <= r.hosts && len(t.all) <= r.ranks && bytes <= r.bytes
		return r.kinds.has(c.Kind) && withinLimits && (t.oversubscribed || !r.oversubscribed)
	})]
	p := Plan{Segments: 1, Steps: t.countSteps(c.Kind, r.algorithm), algorithm: r.algorithm}

	segment, shards := r.message, 1
	switch r.algorithm {
	case scatterGather:
		shards = t.tiers[0].leaders
		segment = min(r.message*shards, r.segment)
	case direct:
		segment = min(r.message, r.segment/len(t.all))
	}
	if reductions.has(c.Kind) && len(t.tiers) > 1 {
		// Each segment in flight keeps a shard's partial result, twice as wide, at each tier.
		segment = min(segment, maxPartials*shards/((p.Steps+1)*2*len(t.tiers)))
	}
	p.elems = max(1, segment/max(1, size))
	if size > 0 && longest > 0 {
		p.Segments = (longest + p.elems - 1) / p.elems
	}
	return p
}

func (t *Topology) countSteps(kind coll.Kind, a algorithm) int {
	switch {
	case a == direct && (allGathers | reduceScatters).has(kind) && !t.flat():
		return 2
	case a == direct:
		return 1
	case len(t.tiers) == 1 && (a == oneShot || a == tree && kind == coll.Broadcast):
		return 1 // all ranks have the result without a way down
	case allGathers.has(kind):
		return 1 + 2*len(t.tiers)
	}
	return 2 * len(t.tiers)
}
