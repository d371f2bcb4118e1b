package schedule

import "github.com/allsum-go/allsum/internal/elem"

// allGatherDirect takes one step, in which each rank sends its part to the p-1 others:
// n(p-1)/p bytes. Where shared memory and the network are mixed, it takes two. A part then goes to
// each other host only once, and its relay there passes it on through shared memory.
func (b *builder) allGatherDirect() {
	dst := b.divide(Dst, b.call.Counts)
	src := b.ownPart(Src, &dst)
	b.copyOwn(dst.of(b.rank), src)
	for d := 1; d < len(b.all); d++ {
		to, from := after(b.rank, d, len(b.all)), before(b.rank, d, len(b.all))
		if relay := b.relay(b.rank, to); relay == b.rank || relay == to {
			b.sendPart(to, src, 0)
		}
		if relay := b.relay(from, b.rank); relay == from || relay == b.rank {
			b.recvPart(from, dst.of(from), 0)
		}
	}
	if b.flat() {
		return
	}
	b.step(1)
	for owner := range b.all {
		switch relay := b.relay(owner, b.rank); relay {
		case owner: // it is on this host, so its part has come
		case b.rank:
			for _, peer := range b.LocalRanks(b.rank) {
				if peer != b.rank {
					b.sendPart(peer, dst.of(owner), 0)
				}
			}
		default:
			b.recvPart(relay, dst.of(owner), 0)
		}
	}
}

// allGatherByAllReduce costs as much as a tree all-reduce of n bytes, and spares a large
// group p² tiny messages. It sums, byte by byte, vectors that are zero except for each
// rank's own part. The call must fit in one segment.
func (b *builder) allGatherByAllReduce() {
	dst := b.divide(Dst, b.call.Counts)
	mine, all := dst.of(b.rank).span(), dst.span()
	b.copyOwn(dst.of(b.rank), b.ownPart(Src, &dst))
	b.Ops = append(b.Ops,
		Op{Code: Zero, Span: Span{Dst, 0, mine.Off}},
		Op{Code: Zero, Span: Span{Dst, mine.Off + mine.Len, all.Len - mine.Off - mine.Len}})
	b.step(1)
	bytes := vec{Dst, elem.Uint8, 0, all.Len}
	b.allReduce(0, bytes, bytes)
}
