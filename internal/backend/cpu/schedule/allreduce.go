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
	if t.top && b.algorithm == oneShot {
		b.allReduceOneShot(t, in, out)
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
			b.step(len(b.Starts))
			b.allReduce(level+1, partial, result)
		}
		b.stepDown(level)
		b.sendToGroup(t, result, nobody)
	}
	b.stepDown(level)
	b.gatherShards(t, l, out)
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
