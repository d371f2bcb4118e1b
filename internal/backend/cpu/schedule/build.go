package schedule

import "github.com/allsum-go/allsum/internal/coll"

// A builder writes the schedule of one segment.
type builder struct {
	*Schedule
	*Topology
	call      *coll.Call
	algorithm algorithm
	steps     int
	from, to  int // the segment's elements, of the vector or of each part
}

// Build makes s the schedule of one segment of a call. It reuses the memory of s.
func (t *Topology) Build(s *Schedule, c *coll.Call, p *Plan, segment int) {
	s.reset()
	b := builder{s, t, c, p.algorithm, p.Steps, segment * p.elems, (segment + 1) * p.elems}
	src, dst := vec{Src, c.Type, 0, c.Count}, vec{Dst, c.Type, 0, c.Count}
	b.step(0)
	switch c.Kind {
	case coll.Barrier, coll.AllReduce: // a barrier is an all-reduce of no elements
		b.allReduce(0, b.segment(src), b.segment(dst))
	case coll.Reduce:
		b.reduce(0, b.segment(src), b.segment(dst), c.Root)
	case coll.Broadcast:
		b.broadcast(0, b.segment(src), b.segment(dst), c.Root)
		if t.rank == c.Root {
			b.copyOwn(dst, src)
		}
	case coll.AllGather, coll.AllGatherV:
		if p.algorithm == tree {
			b.allGatherByAllReduce()
		} else {
			b.allGatherDirect()
		}
	case coll.ReduceScatter:
		if t.flat() {
			b.reduceScatterDirect()
		} else {
			b.reduceScatterByHost()
		}
	case coll.AllToAll, coll.AllToAllV:
		b.allToAllPairwise()
	case coll.Gather, coll.GatherV:
		b.gatherLinear()
	case coll.Scatter, coll.ScatterV:
		b.scatterLinear()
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
