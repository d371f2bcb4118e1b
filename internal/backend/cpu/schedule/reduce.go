package schedule

// reduce takes up to 2h steps, from the tier at level.
//
//   - As a tree, a leader receives n(k-1) bytes at each tier.
//   - As scatterGather, it is a reduce-scatter and then a gather (Rabenseifner's
//     algorithm). A rank sends about n bytes in all, and the root receives about 2n.
//
// Root is the position that stands for the call's root in this tier. The member there
// gets the result in out, and the other members do not use out.
func (b *builder) reduce(level int, in, out vec, root int) {
	t := &b.tiers[level]
	at := t.members[root]
	l := b.leaders(t)
	if t.top {
		l.first = at.index
	}
	if b.isPairOfHosts(t) {
		l.n = 1
	}
	isRoot := at.group == t.group && at.index == t.me
	sendsToRoot := at.group == t.group && !isRoot
	b.scatterShards(t, l, in)
	if shard, ok := l.shardOf(t.me); ok {
		mine, result := in.shard(shard, l.n), out.shard(shard, l.n)
		if sendsToRoot {
			result = b.tmp(mine.n, b.call.Type)
		}
		if t.top {
			b.reduceFinal(t.ranks, t.me, mine, result)
		} else {
			partial := b.reducePartial(t.ranks, t.me, mine)
			b.step(level + 1)
			b.reduce(level+1, partial, result, at.group)
		}
		if sendsToRoot {
			b.stepDown(level)
			b.send(t.ranks[at.index], result)
		}
	}
	if isRoot {
		b.stepDown(level)
		b.gatherShards(t, l, out)
	}
}
