package schedule

import "slices"

// reduceScatterDirect is the pairwise exchange, without a wait between its rounds. It takes
// one step, in which each rank sends p-1 messages and n(p-1)/p bytes.
func (b *builder) reduceScatterDirect() {
	src := b.divide(Src, nil)
	for d := 1; d < len(b.all); d++ {
		to := after(b.rank, d, len(b.all))
		b.send(to, b.segment(src.of(to)))
	}
	b.reduceFinal(b.all, b.rank, b.segment(src.of(b.rank)), b.segment(b.ownPart(Dst, &src)))
}

// reduceScatterByHost takes two steps: one within each host, and one between the hosts.
// A rank sends about p messages and n bytes in all, and so does a whole host over the network.
func (b *builder) reduceScatterByHost() {
	src := b.divide(Src, nil)

	// Each host reduces every part, on the part's relay there.
	local := b.LocalRanks(b.rank)
	me, _ := slices.BinarySearch(local, b.rank)
	b.offsets = slices.Grow(b.offsets, len(b.all))[:len(b.all)]
	var partial vec // the partial results differ only in their offsets
	for owner := range b.all {
		if relay := b.relay(owner, b.rank); relay != b.rank {
			b.send(relay, b.segment(src.of(owner)))
		} else {
			partial = b.reducePartial(local, me, b.segment(src.of(owner)))
			b.offsets[owner] = partial.off
		}
	}

	// Then each part's owner reduces the hosts' results, in the hosts' order.
	b.step(1)
	for d := 1; d < len(b.all); d++ {
		to, from := after(b.rank, d, len(b.all)), before(b.rank, d, len(b.all))
		if b.relay(to, b.rank) == b.rank {
			partial.off = b.offsets[to]
			b.send(to, partial)
		}
		if b.relay(b.rank, from) == from {
			b.Ops = append(b.Ops, Op{Code: RecvInput, From: from, Input: b.hostOf[from], Span: partial.span()})
		}
	}
	partial.off = b.offsets[b.rank]
	b.Ops = append(b.Ops, Op{Code: LocalInput, Input: b.hostOf[b.rank], Span: partial.span()})
	b.reduceInputs(b.segment(b.ownPart(Dst, &src)), len(b.hosts), partial.typ, true)
}
