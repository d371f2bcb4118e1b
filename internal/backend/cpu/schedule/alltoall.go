package schedule

// allToAllPairwise is the pairwise exchange, without a wait between its rounds. It takes
// one step, in which each rank sends p-1 messages and n(p-1)/p bytes.
func (b *builder) allToAllPairwise() {
	dst, src := b.divide(Dst, b.call.Counts), b.divide(Src, b.call.SrcCounts)
	b.copyOwn(dst.of(b.rank), src.of(b.rank))
	for d := 1; d < len(b.all); d++ {
		to, from := after(b.rank, d, len(b.all)), before(b.rank, d, len(b.all))
		out, in := src.of(to), dst.of(from)
		b.sendPart(to, out, out.n)
		b.recvPart(from, in, in.n)
	}
}
