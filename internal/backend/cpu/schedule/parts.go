package schedule

import (
	"slices"

	"github.com/allsum-go/allsum/internal/elem"
)

// The algorithms here treat a buffer as one part for each rank, and send each
// part straight to where it is needed: p-1 messages and one step. Where hosts
// have several ranks, a second step lets a part cross between two hosts once.

// parts is a buffer divided among the ranks.
type parts struct {
	vec
	each    int   // elements in each part, unless
	offsets []int // has where each starts, and the end
}

// divide cuts an area into parts of the given lengths, or into equal ones.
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

// alone returns the buffer that holds only this rank's part.
func (b *builder) alone(area Area, p *parts) vec { return vec{area, p.typ, 0, p.of(b.rank).n} }

// push and pull move this slice of a part. The first slice travels even when
// it is empty, because its tag is what compares the two ranks' calls.
func (b *builder) push(to int, part vec, salt int) {
	if v := b.slice(part); v.n > 0 || b.from == 0 {
		b.send(to, v).Salt = uint64(salt)
	}
}

func (b *builder) pull(from int, part vec, salt int) {
	if v := b.slice(part); v.n > 0 || b.from == 0 {
		b.recv(from, v).Salt = uint64(salt)
	}
}

// keep copies this slice of a rank's own part, unless it is already there.
func (b *builder) keep(dst, src vec) {
	if !b.call.InPlace {
		b.copyFromSrc(b.slice(dst), b.slice(src))
	}
}

func (b *builder) gather() {
	dst := b.divide(Dst, b.call.Counts)
	src := b.alone(Src, &dst)
	if b.rank != b.call.Root {
		b.push(b.call.Root, src, 0)
		return
	}
	b.keep(dst.of(b.rank), src)
	for d := 1; d < len(b.all); d++ {
		from := above(b.rank, d, len(b.all))
		b.pull(from, dst.of(from), 0)
	}
}

func (b *builder) scatter() {
	src := b.divide(Src, b.call.Counts)
	dst := b.alone(Dst, &src)
	if b.rank != b.call.Root {
		b.pull(b.call.Root, dst, 0)
		return
	}
	b.keep(dst, src.of(b.rank))
	for d := 1; d < len(b.all); d++ {
		to := above(b.rank, d, len(b.all))
		b.push(to, src.of(to), 0)
	}
}

// allToAll salts each message with its part's length, which for AllToAllV only
// the two ends know.
func (b *builder) allToAll() {
	dst, src := b.divide(Dst, b.call.Counts), b.divide(Src, b.call.SrcCounts)
	b.keep(dst.of(b.rank), src.of(b.rank))
	for d := 1; d < len(b.all); d++ {
		to, from := above(b.rank, d, len(b.all)), below(b.rank, d, len(b.all))
		out, in := src.of(to), dst.of(from)
		b.push(to, out, out.n)
		b.pull(from, in, in.n)
	}
}

func (b *builder) allGather() {
	dst := b.divide(Dst, b.call.Counts)
	src := b.alone(Src, &dst)
	b.keep(dst.of(b.rank), src)
	for d := 1; d < len(b.all); d++ {
		to, from := above(b.rank, d, len(b.all)), below(b.rank, d, len(b.all))
		if proxy := b.proxy(b.rank, to); proxy == b.rank || proxy == to {
			b.push(to, src, 0)
		}
		if proxy := b.proxy(from, b.rank); proxy == from || proxy == b.rank {
			b.pull(from, dst.of(from), 0)
		}
	}
	if b.flat() {
		return
	}
	b.step(1)
	for r := range b.all {
		switch proxy := b.proxy(r, b.rank); proxy {
		case r:
		case b.rank:
			for _, mate := range b.Mates(b.rank) {
				if mate != b.rank {
					b.push(mate, dst.of(r), 0)
				}
			}
		default:
			b.pull(proxy, dst.of(r), 0)
		}
	}
}

// allGatherTree spares a large group p² tiny messages: it sums, byte by byte,
// vectors that are zero but for each rank's own part.
func (b *builder) allGatherTree() {
	dst := b.divide(Dst, b.call.Counts)
	mine, all := dst.of(b.rank).span(), dst.span()
	b.keep(dst.of(b.rank), b.alone(Src, &dst))
	b.Ops = append(b.Ops,
		Op{Verb: Zero, Span: Span{Dst, 0, mine.Off}},
		Op{Verb: Zero, Span: Span{Dst, mine.Off + mine.Len, all.Len - mine.Off - mine.Len}})
	b.step(1)
	bytes := vec{Dst, elem.Uint8, 0, all.Len}
	b.allReduce(0, bytes, bytes)
}

func (b *builder) reduceScatter() {
	src := b.divide(Src, nil)
	out := b.slice(b.alone(Dst, &src))
	if b.flat() {
		for d := 1; d < len(b.all); d++ {
			to := above(b.rank, d, len(b.all))
			b.send(to, b.slice(src.of(to)))
		}
		b.final(b.all, b.rank, b.slice(src.of(b.rank)), out)
		return
	}

	// Each host sums every part, at the part's proxy there.
	mates := b.Mates(b.rank)
	me, _ := slices.BinarySearch(mates, b.rank)
	b.offsets = slices.Grow(b.offsets, len(b.all))[:len(b.all)]
	var sum vec
	for r := range b.all {
		if proxy := b.proxy(r, b.rank); proxy != b.rank {
			b.send(proxy, b.slice(src.of(r)))
		} else {
			sum = b.partial(mates, me, b.slice(src.of(r)))
			b.offsets[r] = sum.off
		}
	}

	// Then each part's owner sums the hosts' sums, in the hosts' order.
	b.step(1)
	for d := 1; d < len(b.all); d++ {
		to, from := above(b.rank, d, len(b.all)), below(b.rank, d, len(b.all))
		if b.proxy(to, b.rank) == b.rank {
			sum.off = b.offsets[to]
			b.send(to, sum)
		}
		if b.proxy(b.rank, from) == from {
			b.Ops = append(b.Ops, Op{Verb: Take, From: from, Input: b.hostOf[from], Span: sum.span()})
		}
	}
	sum.off = b.offsets[b.rank]
	b.Ops = append(b.Ops, Op{Verb: Use, Input: b.hostOf[b.rank], Span: sum.span()})
	b.combine(out, len(b.hosts), sum.typ, true)
}
