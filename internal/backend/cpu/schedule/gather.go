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

// gatherTree takes h+1 steps: one to pack, and h up the rooted tree. The root
// receives (k-1)h messages and n(p-1)/p bytes.
func (b *builder) gatherTree() {
	dst := b.divide(Dst, b.call.Counts)
	p := b.newPacked(&dst)
	mine := b.slice(b.ownPart(Src, &dst))
	b.copy(p.at(b.place(b.rank), mine.n), mine)
	b.ascend(p.of)
	if b.rank == b.call.Root {
		b.unpack(&p)
	}
}
