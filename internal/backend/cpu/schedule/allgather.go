package schedule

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

// allGatherByTier takes h+1 steps: one from the parts' owners to the shards'
// holders, and h down the hierarchy as in an all-reduce.
//
//   - As scatterGather, it is recursive doubling with k members in place of 2. A rank
//     sends about (k-1)h + 2 messages, and n + n/p bytes.
//   - As a tree, it is a linear gather and a broadcast: 2p messages among all ranks.
func (b *builder) allGatherByTier() {
	dst := b.divide(Dst, b.call.Counts)
	p := b.newPacked(&dst)
	for holder, piece := range b.holders(&p, b.slice(b.ownPart(Src, &dst))) {
		if holder == b.rank {
			b.copy(p.cut(piece.first, piece.first+piece.n), piece.vec)
		} else {
			b.send(holder, piece.vec)
		}
	}
	b.allGatherShards(0, &p, p.vec, 0)
	b.step(b.Steps - 1)
	b.unpack(&p)
}

// allGatherShards fills v, which starts at element first of p, from the tier at level.
func (b *builder) allGatherShards(level int, p *packed, v vec, first int) {
	t := &b.tiers[level]
	l := b.leaders(t)
	if i, isLeader := l.shardOf(t.me); isLeader {
		shard := v.shard(i, l.n)
		first += i * shardLen(v.n, l.n)
		if t.top {
			for owner, piece := range b.owners(p, shard, first) {
				if owner != b.rank {
					b.recv(owner, piece)
				}
			}
		} else {
			b.allGatherShards(level+1, p, shard, first)
		}
		b.stepDown(level)
		b.sendToGroup(t, shard, nobody)
	}
	b.stepDown(level)
	b.gatherShards(t, l, v)
}
