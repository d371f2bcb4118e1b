package schedule

// gatherLinear takes one step, in which the root receives p-1 messages and n(p-1)/p bytes.
func (b *builder) gatherLinear() {
	dst := b.divide(Dst, b.call.Counts)
	src := b.ownPart(Src, &dst)
	if b.rank != b.call.Root {
		b.sendPart(b.call.Root, src, 0)
		return
	}
	b.copyOwn(dst.of(b.rank), src)
	for d := 1; d < len(b.all); d++ {
		from := after(b.rank, d, len(b.all))
		b.recvPart(from, dst.of(from), 0)
	}
}

// scatterLinear takes one step, in which the root sends p-1 messages and n(p-1)/p bytes.
func (b *builder) scatterLinear() {
	src := b.divide(Src, b.call.Counts)
	dst := b.ownPart(Dst, &src)
	if b.rank != b.call.Root {
		b.recvPart(b.call.Root, dst, 0)
		return
	}
	b.copyOwn(dst, src.of(b.rank))
	for d := 1; d < len(b.all); d++ {
		to := after(b.rank, d, len(b.all))
		b.sendPart(to, src.of(to), 0)
	}
}
