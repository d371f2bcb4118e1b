package schedule

import "slices"

// reduceScatterDirect is the pairwise exchange, without a wait between its rounds. It takes
// one step, in which each rank sends p-1 messages and n(p-1)/p bytes.
func (b *builder) reduceScatterDirect() {
	src := b.divide(Src, b.call.Counts)
	for d := 1; d < len(b.all); d++ {
		to := after(b.rank, d, len(b.all))
		b.sendPart(to, src.of(to), 0)
	}
	if mine := src.of(b.rank); b.travels(mine) {
		b.reduceFinal(b.all, b.rank, b.segment(mine), b.segment(b.ownPart(Dst, &src)))
	}
}

// reduceScatterByHost takes two steps: one within each host, and one between the hosts.
// A rank sends about p messages and n bytes in all, and so does a whole host over the network.
func (b *builder) reduceScatterByHost() {
	src := b.divide(Src, b.call.Counts)

	// Each host reduces every part, on the part's relay there.
	local := b.LocalRanks(b.rank)
	me, _ := slices.BinarySearch(local, b.rank)
	partials := b.vecsByRank()
	for owner := range b.all {
		part := src.of(owner)
		if relay := b.relay(owner, b.rank); relay != b.rank {
			b.sendPart(relay, part, 0)
		} else if b.travels(part) {
			partials[owner] = b.reducePartial(local, me, b.segment(part))
		}
	}

	// Then each part's owner reduces the hosts' results, in the hosts' order.
	b.step(1)
	for d := 1; d < len(b.all); d++ {
		to := after(b.rank, d, len(b.all))
		if b.relay(to, b.rank) == b.rank && b.travels(src.of(to)) {
			b.send(to, partials[to])
		}
	}
	if !b.travels(src.of(b.rank)) {
		return
	}
	mine := partials[b.rank]
	for d := 1; d < len(b.all); d++ {
		if from := before(b.rank, d, len(b.all)); b.relay(b.rank, from) == from {
			b.Ops = append(b.Ops, Op{Code: RecvInput, From: from, Input: b.hostOf[from], Span: mine.span()})
		}
	}
	b.Ops = append(b.Ops, Op{Code: LocalInput, Input: b.hostOf[b.rank], Span: mine.span()})
	b.reduceInputs(b.segment(b.ownPart(Dst, &src)), len(b.hosts), mine.typ, true)
}

// reduceScatterByTier is recursive halving with k members in place of 2. It takes h+2 steps: one
// to pack, h up the hierarchy as in an all-reduce, and one from the shards' holders to the
// parts' owners. A rank sends about (k-1)h + 2 messages, and n + n/p bytes.
func (b *builder) reduceScatterByTier() {
	src := b.divide(Src, b.call.Counts)
	p := b.newPacked(&src)
	b.pack(&p)

	shard := p.vec
	first := 0 // the shard's first element in p
	for level := range b.tiers {
		t := &b.tiers[level]
		l := b.leaders(t)
		b.step(1 + level)
		b.scatterShards(t, l, shard)
		i, isLeader := l.shardOf(t.me)
		if !isLeader {
			shard.n = 0
			break
		}
		first += i * shardLen(shard.n, l.n)
		mine := shard.shard(i, l.n)
		if t.top {
			shard = b.tmp(mine.n, b.call.Type)
			b.reduceFinal(t.ranks, t.me, mine, shard)
		} else {
			shard = b.reducePartial(t.ranks, t.me, mine)
		}
	}

	b.step(b.Steps - 1)
	for owner, piece := range b.owners(&p, shard, first) {
		if owner != b.rank {
			b.send(owner, piece)
		}
	}
	for holder, piece := range b.holders(&p, b.slice(b.ownPart(Dst, &src))) {
		if holder == b.rank {
			b.copy(piece.vec, shard.cut(piece.first-first, piece.first-first+piece.n))
		} else {
			b.recv(holder, piece.vec)
		}
	}
}
