package schedule

import (
	"math"
	"slices"

	"github.com/allsum-go/allsum/internal/coll"
)

// An Algo is a family of algorithms.
type Algo uint8

// The algorithms.
const (
	Direct   Algo = iota // each part straight to where it is needed
	Tree                 // up and down the ladder, in one lane
	Exchange             // a Tree whose top team swaps whole vectors in one step
	Lanes                // up and down the ladder, in as many lanes as there are
)

// MaxShared is the most bytes that a rank sends through shared memory in one
// step and that may wait there for each other.
const MaxShared = 1 << 20

// maxPartials is the most bytes of partial results that a rank keeps.
const maxPartials = 5 << 20

const (
	kib     = 1 << 10
	anySize = math.MaxInt
)

type kindSet uint32

const (
	allReduces kindSet = 1<<coll.AllReduce | 1<<coll.Barrier
	reduces    kindSet = 1 << coll.Reduce
	broadcasts kindSet = 1 << coll.Broadcast
	allGathers kindSet = 1<<coll.AllGather | 1<<coll.AllGatherV
	scatterSum kindSet = 1 << coll.ReduceScatter
	everyKind  kindSet = math.MaxUint32
)

// A rule applies to a call of one of its kinds that is within all its limits.
type rule struct {
	kinds               kindSet
	hosts, ranks, bytes int  // bytes of the larger buffer
	crowded             bool // it applies only to a crowded group
	algo                Algo
	// A slice is piece bytes for each lane or part, but at most slice in all.
	piece, slice int
}

// rules is the whole choice of algorithm: the first that applies wins. It uses
// only what all ranks know, so they choose alike. The sizes for one host are from
// bench/peers; those for several rest on loopback alone.
var rules = []rule{
	// kinds, hosts, ranks, bytes, crowded, algo, piece, slice
	{allReduces, 1, 2, 16 * kib, false, Exchange, 16 * kib, anySize},
	{allReduces, 1, anySize, 1 * kib, false, Exchange, 1 * kib, anySize},
	{allReduces | reduces, 1, anySize, 8 * kib, false, Tree, 8 * kib, anySize},
	{allReduces | reduces, 1, anySize, anySize, false, Lanes, 128 * kib, MaxShared},
	{allReduces, 2, anySize, 32 * kib, false, Exchange, 32 * kib, anySize},
	{allReduces | reduces, anySize, anySize, 32 * kib, false, Tree, 32 * kib, anySize},
	{allReduces | reduces, anySize, anySize, anySize, true, Tree, 256 * kib, anySize},
	{allReduces | reduces, anySize, anySize, anySize, false, Lanes, 256 * kib, 512 * kib},

	{broadcasts, 1, anySize, anySize, true, Tree, 256 * kib, anySize},
	{broadcasts, 1, anySize, anySize, false, Tree, 128 * kib, anySize},
	{broadcasts, anySize, anySize, 32 * kib, false, Tree, 32 * kib, anySize},
	{broadcasts, anySize, anySize, anySize, false, Lanes, 256 * kib, 512 * kib},

	{allGathers, 4, 32, anySize, false, Direct, 128 * kib, anySize},
	{allGathers, anySize, anySize, 32 * kib, false, Tree, 32 * kib, anySize},
	{scatterSum, 1, anySize, anySize, false, Direct, 128 * kib, MaxShared},
	{scatterSum, anySize, anySize, anySize, false, Direct, 256 * kib, 512 * kib},
	{everyKind, 1, 2, anySize, false, Direct, 128 * kib, anySize},
	{everyKind, anySize, anySize, anySize, false, Direct, 256 * kib, anySize},
}

// A Plan is how one call will run.
type Plan struct {
	Slices int // at least 1
	Steps  int // in each slice

	algo  Algo
	elems int // in a slice of the vector, or of each part
}

// Choose plans a prepared collective on host memory in a group of two or more.
func (t *Topology) Choose(c *coll.Call) Plan {
	size, longest := c.Type.Size(), c.Count
	bytes := c.Count * size
	switch c.Kind {
	case coll.AllGather, coll.Gather, coll.Scatter, coll.ReduceScatter, coll.AllToAll:
		bytes *= len(t.all)
	case coll.AllGatherV, coll.GatherV, coll.ScatterV:
		longest = slices.Max(c.Counts)
	case coll.AllToAllV:
		longest = max(slices.Max(c.Counts), slices.Max(c.SrcCounts))
	}
	r := &rules[slices.IndexFunc(rules, func(r rule) bool {
		return r.kinds>>c.Kind&1 != 0 && len(t.hosts) <= r.hosts && len(t.all) <= r.ranks && bytes <= r.bytes &&
			(t.crowded || !r.crowded)
	})]

	p := Plan{Slices: 1, Steps: 2 * t.height, algo: r.algo}
	slice, lanes := r.piece, 1
	switch r.algo {
	case Lanes:
		slice, lanes = min(r.piece*t.lanes, r.slice), t.lanes
	case Direct:
		slice, p.Steps = min(r.piece, r.slice/len(t.all)), 1
		if !t.flat() && (allGathers|scatterSum)>>c.Kind&1 != 0 {
			p.Steps = 2
		}
	case Tree, Exchange:
		if allGathers>>c.Kind&1 != 0 {
			p.Steps++
		}
	}
	if (allReduces|reduces)>>c.Kind&1 != 0 && t.height > 1 {
		// Each slice in flight keeps a lane's partial result, twice as wide, at each level.
		slice = min(slice, maxPartials*lanes/((p.Steps+1)*2*t.height))
	}
	// A lone team that swaps, or hears from the root, needs no way down.
	if t.height == 1 && (r.algo == Exchange || c.Kind == coll.Broadcast && r.algo == Tree) {
		p.Steps = 1
	}
	p.elems = max(1, slice/max(1, size))
	if size > 0 && longest > 0 {
		p.Slices = (longest + p.elems - 1) / p.elems
	}
	return p
}

// A builder writes the schedule of one slice.
type builder struct {
	*Schedule
	*Topology
	call     *coll.Call
	algo     Algo
	steps    int
	from, to int // the slice's elements, of the vector or of each part
}

func (b *builder) slice(v vec) vec { return v.cut(b.from, b.to) }

// Build makes s the schedule of one slice of a call. It reuses the memory of s.
func (t *Topology) Build(s *Schedule, c *coll.Call, p *Plan, slice int) {
	s.reset()
	s.offsets = s.offsets[:0]
	b := builder{s, t, c, p.algo, p.Steps, slice * p.elems, (slice + 1) * p.elems}
	src, dst := vec{Src, c.Type, 0, c.Count}, vec{Dst, c.Type, 0, c.Count}
	b.step(0)
	switch c.Kind {
	case coll.Barrier, coll.AllReduce:
		b.allReduce(0, b.slice(src), b.slice(dst))
	case coll.Reduce:
		b.reduce(0, b.slice(src), b.slice(dst), c.Root)
	case coll.Broadcast:
		b.broadcast(0, b.slice(src), b.slice(dst), c.Root)
		if t.rank == c.Root {
			b.keep(dst, src)
		}
	case coll.AllGather, coll.AllGatherV:
		if p.algo == Tree {
			b.allGatherTree()
		} else {
			b.allGather()
		}
	case coll.ReduceScatter:
		b.reduceScatter()
	case coll.AllToAll, coll.AllToAllV:
		b.allToAll()
	case coll.Gather, coll.GatherV:
		b.gather()
	case coll.Scatter, coll.ScatterV:
		b.scatter()
	}
	b.step(p.Steps)
}
