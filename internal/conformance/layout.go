package conformance

import (
	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/coll"
)

// A span is the elements [off, off+n) of an arena or a buffer.
type span struct{ off, n int }

func (s span) has(i int) bool { return i >= s.off && i < s.off+s.n }

// A segment is a span of dst, and where its data comes from: one rank's src, or
// the reduction of all ranks' src, from a position on.
type segment struct {
	span
	rank, pos int
}

// allRanks is the rank of a segment that holds a reduction.
const allRanks = -1

// A layout is one rank's side of a case: the lengths of its buffers, and what dst
// must hold after the call. This is where the suite defines what each collective means.
type layout struct {
	data
	rank              int
	dst, src          span // their offsets are in the arena, once they are placed
	segments          []segment
	shift             int // elements from the start of dst to that of src, when in place
	counts, srcCounts []int
}

func newLayout(d data, rank int) *layout {
	l := &layout{data: d, rank: rank}
	total, before := 0, 0 // elements in the parts of all ranks, and of those before this one
	for r := range d.size {
		if r == rank {
			before = total
		}
		l.counts = append(l.counts, d.count(r, 0))
		total += l.counts[r]
	}
	mine := l.counts[rank]
	isRoot := rank == d.Root || !d.Kind.Rooted()

	switch d.Kind {
	case coll.AllReduce, coll.Reduce:
		l.src.n = d.N
		if isRoot {
			l.expect(d.N, allRanks, 0)
		}
	case coll.Broadcast:
		l.expect(d.N, d.Root, 0)
		if isRoot {
			l.src.n = d.N
		}
	case coll.AllGather, coll.AllGatherV, coll.Gather, coll.GatherV:
		l.src.n, l.shift = mine, before
		if isRoot {
			for r := range d.size {
				l.expect(l.counts[r], r, 0)
			}
		}
	case coll.ReduceScatter, coll.ReduceScatterV:
		l.expect(mine, allRanks, before)
		l.src.n, l.shift = total, -before
	case coll.Scatter, coll.ScatterV:
		l.expect(mine, d.Root, before)
		if isRoot {
			l.src.n, l.shift = total, -before
		}
	case coll.AllToAll:
		l.src.n = total
		for r := range d.size {
			l.expect(d.N, r, before)
		}
	case coll.AllToAllV:
		for r := range d.size {
			pos := 0
			for to := range rank {
				pos += d.count(r, to)
			}
			l.counts[r] = d.count(r, rank)
			l.expect(l.counts[r], r, pos)
			l.srcCounts = append(l.srcCounts, d.count(rank, r))
			l.src.n += d.count(rank, r)
		}
	case coll.Send:
		l.src.n = d.N
		l.expect(d.N, (rank+2*d.size-d.Root-1)%d.size, 0)
	}
	return l
}

// expect appends to dst n elements of a rank's src, from a position on.
func (l *layout) expect(n, rank, pos int) {
	l.segments = append(l.segments, segment{span{l.dst.n, n}, rank, pos})
	l.dst.n += n
}

// guard is the number of elements around each buffer that must stay as they are.
const guard = 64

// place puts the buffers into an arena from an offset on, and returns their end.
func (l *layout) place(from int) int {
	next := func(from int) int { return (from+guard-1)/guard*guard + guard + l.Unalign }
	l.dst.off = next(from)
	l.src.off = next(l.dst.off + l.dst.n)
	if l.InPlace && l.dst.n > 0 && l.src.n > 0 {
		l.dst.off += max(-l.shift, 0)
		l.src.off = l.dst.off + l.shift
	}
	return l.end()
}

func (l *layout) end() int { return max(l.dst.off+l.dst.n, l.src.off+l.src.n) + guard }

// calls returns the case as calls on an arena.
func (l *layout) calls(arena Arena) []allsum.Call {
	dst, src := arena.View(l.dst.off, l.dst.n), arena.View(l.src.off, l.src.n)
	op := allsum.Op(l.Op)
	var c allsum.Call
	switch l.Kind {
	case coll.AllReduce:
		c = allsum.AllReduceInto(dst, src, op)
	case coll.Reduce:
		c = allsum.ReduceInto(dst, src, op, l.Root)
	case coll.Broadcast:
		c = allsum.BroadcastInto(dst, src, l.Root)
	case coll.AllGather:
		c = allsum.AllGather(dst, src)
	case coll.ReduceScatter:
		c = allsum.ReduceScatter(dst, src, op)
	case coll.AllToAll:
		c = allsum.AllToAll(dst, src)
	case coll.Gather:
		c = allsum.Gather(dst, src, l.Root)
	case coll.Scatter:
		c = allsum.Scatter(dst, src, l.Root)
	case coll.AllGatherV:
		c = allsum.AllGatherV(dst, src, l.counts)
	case coll.GatherV:
		c = allsum.GatherV(dst, src, l.counts, l.Root)
	case coll.ScatterV:
		c = allsum.ScatterV(dst, src, l.counts, l.Root)
	case coll.ReduceScatterV:
		c = allsum.ReduceScatterV(dst, src, l.counts, op)
	case coll.AllToAllV:
		c = allsum.AllToAllV(dst, src, l.counts, l.srcCounts)
	case coll.Send:
		return []allsum.Call{allsum.Send(src, (l.rank+l.Root+1)%l.size), allsum.Recv(dst, l.segments[0].rank)}
	}
	return []allsum.Call{c}
}
