package conformance

import (
	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/coll"
)

// A stretch is elements [off, off+n) of an arena or a buffer.
type stretch struct{ off, n int }

func (s stretch) has(i int) bool { return i >= s.off && i < s.off+s.n }

// A piece is a stretch of dst, and what belongs there: the elements of one
// rank's src, or their reduction, from a position on.
type piece struct {
	stretch
	rank, pos int
}

const everyone = -1 // as a piece's rank

// A layout is one rank's side of a case: the reference says here what each
// collective means.
type layout struct {
	data
	rank              int
	dst, src          stretch // in the arena, once placed
	pieces            []piece
	shift             int // from dst to src, in place
	counts, srcCounts []int
}

// count returns the elements that one rank has for another, where they differ.
func (d *data) count(from, to int) int {
	if d.uneven != nil {
		return d.uneven(from, to)
	}
	return [...]int{d.N, 0, d.N / 2, min(d.N, 1), d.N}[(from+2*to+int(d.salt%5))%5]
}

func newLayout(d data, rank int) *layout {
	l := &layout{data: d, rank: rank}
	isRoot := rank == d.Root || !d.Kind.Rooted()
	expect := func(n, from, pos int) {
		l.pieces = append(l.pieces, piece{stretch{l.dst.n, n}, from, pos})
		l.dst.n += n
	}
	// part returns the length of a rank's part, and how much comes before it.
	part := func(rank int) (n, before int) {
		if l.counts == nil {
			return d.N, rank * d.N
		}
		for _, n := range l.counts[:rank] {
			before += n
		}
		return l.counts[rank], before
	}
	if d.Kind == coll.AllGatherV || d.Kind == coll.GatherV || d.Kind == coll.ScatterV {
		for r := range d.size {
			l.counts = append(l.counts, d.count(r, 0))
		}
	}
	mine, before := part(rank)
	last, beforeLast := part(d.size - 1)

	switch d.Kind {
	case coll.AllReduce, coll.Reduce:
		if l.src.n = d.N; isRoot {
			expect(d.N, everyone, 0)
		}
	case coll.Broadcast:
		if expect(d.N, d.Root, 0); isRoot {
			l.src.n = d.N
		}
	case coll.AllGather, coll.AllGatherV, coll.Gather, coll.GatherV:
		l.src.n, l.shift = mine, before
		for r := 0; r < d.size && isRoot; r++ {
			if l.counts == nil {
				expect(d.N, r, 0)
			} else {
				expect(l.counts[r], r, 0)
			}
		}
	case coll.ReduceScatter:
		l.src.n, l.shift = beforeLast+last, -before
		expect(mine, everyone, before)
	case coll.Scatter, coll.ScatterV:
		if expect(mine, d.Root, before); isRoot {
			l.src.n, l.shift = beforeLast+last, -before
		}
	case coll.AllToAll:
		l.src.n = d.N * d.size
		for r := range d.size {
			expect(d.N, r, before)
		}
	case coll.AllToAllV:
		for r := range d.size {
			pos := 0
			for to := range rank {
				pos += d.count(r, to)
			}
			expect(d.count(r, rank), r, pos)
			l.counts, l.srcCounts = append(l.counts, d.count(r, rank)), append(l.srcCounts, d.count(rank, r))
			l.src.n += d.count(rank, r)
		}
	case coll.Send:
		l.src.n = d.N
		expect(d.N, (rank+2*d.size-d.Root-1)%d.size, 0)
	}
	return l
}

// guard is the elements left around each buffer, which must stay as they are.
const guard = 64

// place puts the buffers into an arena from an offset on, and returns their end.
func (l *layout) place(from int) int {
	next := func(from int) int { return (from+guard-1)/guard*guard + guard + l.Skew }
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
func (l *layout) calls(view func(stretch) allsum.Raw) []allsum.Call {
	dst, src, op := view(l.dst), view(l.src), allsum.Op(l.Op)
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
	case coll.AllToAllV:
		c = allsum.AllToAllV(dst, src, l.counts, l.srcCounts)
	case coll.Send:
		return []allsum.Call{allsum.Send(src, (l.rank+l.Root+1)%l.size), allsum.Recv(dst, l.pieces[0].rank)}
	}
	return []allsum.Call{c}
}
