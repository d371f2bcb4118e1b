package schedule

// parts is a buffer with one part for each rank, as the direct algorithms see it.
type parts struct {
	vec
	each    int   // the elements in each part, if offsets is nil
	offsets []int // where each part starts, and where the last one ends
}

// divide cuts an area into parts of the given lengths, or into equal ones if counts is nil.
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

// ownPart returns the call's other buffer, which holds only this rank's part of p.
func (b *builder) ownPart(area Area, p *parts) vec { return vec{area, p.typ, 0, p.of(b.rank).n} }

// sendPart and recvPart move this segment of a part. The first segment travels even when
// it is empty, because its digest compares the two ranks' calls. For count, see Op.Count.
func (b *builder) sendPart(to int, part vec, count int) {
	if v := b.segment(part); v.n > 0 || b.from == 0 {
		b.send(to, v).Count = uint64(count)
	}
}

func (b *builder) recvPart(from int, part vec, count int) {
	if v := b.segment(part); v.n > 0 || b.from == 0 {
		b.recv(from, v).Count = uint64(count)
	}
}
