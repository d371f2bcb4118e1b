package schedule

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

// scatterTree is gatherTree backwards. It takes h+1 steps, and the root
// sends (k-1)h messages and n(p-1)/p bytes.
func (b *builder) scatterTree() {
	src := b.divide(Src, b.call.Counts)
	p := b.newPacked(&src)
	if b.rank == b.call.Root {
		b.pack(&p)
	}
	b.descend(0, b.rank, p.of)
	mine := b.slice(b.ownPart(Dst, &src))
	b.copy(mine, p.at(b.place(b.rank), mine.n))
}
