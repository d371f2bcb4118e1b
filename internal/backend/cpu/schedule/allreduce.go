package schedule

// allReduce takes 2h steps: up and down the hierarchy, from the tier at level.
//
//   - As a tree, it is a reduce and then a broadcast. A leader receives and sends
//     n(k-1) bytes at each tier.
//   - As scatterGather, it is a reduce-scatter and then an all-gather (Rabenseifner's
//     algorithm, or "two-shot"), direct within each tier group. A rank sends about 2n bytes in all.
//
// Every element is reduced by one rank and then copied, so all ranks get equal bits.
func (b *builder) allReduce(level int, in, out vec) {
	t := &b.tiers[level]
	switch {
	case t.top && b.algorithm == oneShot, b.isPairOfHosts(t):
		b.allReduceOneShot(t, in, out)
		return
	case !t.shared && b.algorithm == oneShot:
		b.allReduceRecursive(level, in, out)
		return
	}
	l := b.leaders(t)
	b.scatterShards(t, l, in)
	if shard, ok := l.shardOf(t.me); ok {
		mine, result := in.shard(shard, l.n), out.shard(shard, l.n)
		if t.top {
			b.reduceFinal(t.ranks, t.me, mine, result)
			b.Ops[len(b.Ops)-1].Sent = true
		} else {
			partial := b.reducePartial(t.ranks, t.me, mine)
			b.step(level + 1)
			b.allReduce(level+1, partial, result)
		}
		b.stepDown(level)
		b.sendToGroup(t, result, nobody)
	}
	b.stepDown(level)
	b.gatherShards(t, l, out)
}

// allReduceRecursive is recursive doubling with k members in place of 2. It takes one step
// for each tier, in which a member sends its whole vector to all leaders: n(k-1) bytes. They all
// reduce the same inputs in the same order, so they get equal bits. Only where tier groups differ
// in size does a member not lead, and need a step down.
func (b *builder) allReduceRecursive(level int, in, out vec) {
	t := &b.tiers[level]
	for d := 1; d < len(t.ranks); d++ {
		if to := after(t.me, d, len(t.ranks)); to < t.leaders {
			b.send(t.ranks[to], in)
		}
	}
	if t.me >= t.leaders {
		b.stepDown(level)
		b.recv(t.ranks[0], out)
		return
	}
	partial := b.reducePartial(t.ranks, t.me, in)
	b.step(level + 1)
	b.allReduce(level+1, partial, out)
	if t.me == 0 {
		b.stepDown(level)
		for _, rank := range t.ranks[t.leaders:] {
			b.send(rank, out)
		}
	}
}

// allReduceOneShot takes one step in the top tier group, where a tree takes two. Each
// member sends its whole vector to all others: n(k-1) bytes. They all reduce the same
// inputs in the same order, so they get equal bits.
func (b *builder) allReduceOneShot(t *tier, in, out vec) {
	first := len(b.Sends)
	b.sendToGroup(t, in, nobody)
	b.recvInputs(t.ranks, t.me, in)
	if in.area == out.area || b.call.InPlace && in.area == Src { // the result overwrites what is sent
		for i := first; i < len(b.Sends); i++ {
			b.Sends[i].ZeroCopy = false
		}
		b.Ops = append(b.Ops, Op{Code: WaitSends})
	}
	b.reduceInputs(out, len(t.ranks), in.typ, true)
}
