package schedule

import (
	"slices"

	"github.com/allsum-go/allsum/internal/coll"
)

// A builder writes the schedule of one segment.
type builder struct {
	*Schedule
	*Topology
	*Plan
	call     *coll.Call
	number   int // of the segment
	from, to int // its elements, of the vector or of each part
}

// Build makes s the schedule of one segment of a call. It reuses the memory of s.
func (t *Topology) Build(s *Schedule, c *coll.Call, p *Plan, segment int) {
	*s = Schedule{Sends: s.Sends[:0], Ops: s.Ops[:0], Starts: s.Starts[:0], offsets: s.offsets[:0], vecs: s.vecs[:0]}
	b := builder{s, t, p, c, segment, segment * p.elems, (segment + 1) * p.elems}
	src, dst := vec{Src, c.Type, 0, c.Count}, vec{Dst, c.Type, 0, c.Count}
	b.step(0)
	switch c.Kind {
	case coll.Barrier, coll.AllReduce: // a barrier is an all-reduce of no elements
		b.allReduce(0, b.segment(src), b.segment(dst))
	case coll.Reduce:
		b.reduce(0, b.segment(src), b.segment(dst), c.Root)
	case coll.Broadcast:
		if p.algorithm == tree {
			b.broadcastTree(b.segment(src), b.segment(dst))
		} else {
			b.broadcast(0, b.segment(src), b.segment(dst), c.Root)
		}
		if t.rank == c.Root {
			b.copyOwn(dst, src)
		}
	case coll.AllGather, coll.AllGatherV:
		if p.algorithm == direct {
			b.allGatherDirect()
		} else {
			b.allGatherByTier()
		}
	case coll.ReduceScatter, coll.ReduceScatterV:
		switch {
		case p.algorithm != direct:
			b.reduceScatterByTier()
		case t.flat():
			b.reduceScatterDirect()
		default:
			b.reduceScatterByHost()
		}
	case coll.AllToAll, coll.AllToAllV:
		if p.algorithm == direct {
			b.allToAllPairwise()
		} else {
			b.allToAllBruck()
		}
	case coll.Gather, coll.GatherV:
		if p.algorithm == direct {
			b.gatherLinear()
		} else {
			b.gatherTree()
		}
	case coll.Scatter, coll.ScatterV:
		if p.algorithm == direct {
			b.scatterLinear()
		} else {
			b.scatterTree()
		}
	}
	b.step(p.Steps)
}

func (b *builder) segment(v vec) vec { return v.cut(b.from, b.to) }

// copyOwn copies this segment of the rank's own data, unless the call is in place.
func (b *builder) copyOwn(dst, src vec) {
	if dst := b.segment(dst); dst.n > 0 && !b.call.InPlace {
		b.Ops = append(b.Ops, Op{Code: Copy, Span: dst.span(), SrcOff: b.segment(src).off})
	}
}

// vecsByRank returns scratch with one vec for each rank.
func (b *builder) vecsByRank() []vec {
	b.vecs = slices.Grow(b.vecs[:0], len(b.all))[:len(b.all)]
	return b.vecs
}

// parts is a buffer with one part for each rank.
type parts struct {
	vec
	each    int   // the elements in each part, if offsets is nil
	offsets []int // where each part starts, and where the last one ends
}

// divide cuts an area into parts of the given lengths, or into equal ones if counts is nil.
func (b *builder) divide(area Area, counts []int) parts {
	if counts == nil {
		return parts{vec: vec{area, b.call.Type, 0, b.call.Count * len(b.all)}, each: b.call.Count}
	}
	first, total := len(b.offsets), 0
	for _, n := range counts {
		b.offsets = append(b.offsets, total)
		total += n
	}
	b.offsets = append(b.offsets, total)
	return parts{vec: vec{area, b.call.Type, 0, total}, offsets: b.offsets[first:]}
}

func (p *parts) of(rank int) vec {
	if p.offsets == nil {
		return p.cut(rank*p.each, (rank+1)*p.each)
	}
	return p.cut(p.offsets[rank], p.offsets[rank+1])
}

// ownPart returns the call's other buffer, which holds only this rank's part of p.
func (b *builder) ownPart(area Area, p *parts) vec { return vec{area, p.typ, 0, p.of(b.rank).n} }

// travels reports whether a part has this segment. The first segment travels even when
// it is empty, because its digest compares the two ranks' calls.
func (b *builder) travels(part vec) bool { return b.from < part.n || b.from == 0 }

// sendPart and recvPart move this segment of a part. For count, see Op.Count.
func (b *builder) sendPart(to int, part vec, count int) {
	if b.travels(part) {
		b.send(to, b.segment(part)).Count = uint64(count)
	}
}

func (b *builder) recvPart(from int, part vec, count int) {
	if b.travels(part) {
		b.recv(from, b.segment(part)).Count = uint64(count)
	}
}
