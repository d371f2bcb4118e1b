package schedule

// All-reduce, reduce and a long broadcast go up the hierarchy in the first half of their steps, and come
// down in the second half. Reduce-scatter only goes up, and all-gather only comes down. This file has
// what they do within one tier group.
//
// The vector is cut into one shard for each of the group's leaders. With one leader,
// that gives a k-ary tree. With every member a leader, it gives the algorithms for long
// vectors, which scatter and then gather.

// leaders says which members of a tier group of some size lead a shard: n, from first on.
type leaders struct{ first, n, size int }

// shardOf returns the shard that a member leads, and whether it leads one.
func (l leaders) shardOf(member int) (int, bool) {
	shard := before(member, l.first, l.size)
	return shard, shard < l.n
}

func (b *builder) leaders(t *tier) leaders {
	if b.algorithm == scatterGather {
		return leaders{0, t.leaders, len(t.ranks)}
	}
	return leaders{0, 1, len(t.ranks)}
}

// isPairOfHosts reports whether a tier is the top one, and has two members with
// a network between them. Shards would save them no bytes, and cost them a step.
func (b *builder) isPairOfHosts(t *tier) bool {
	return t.top && !t.shared && len(t.ranks) == 2 && b.placement == Anywhere
}

// stepDown starts the step in which the result comes down through a tier.
func (b *builder) stepDown(level int) { b.step(b.Steps - 1 - level) }

// scatterShards sends each other leader its shard of v.
func (b *builder) scatterShards(t *tier, l leaders, v vec) {
	for d := 1; d < l.size; d++ {
		to := after(t.me, d, l.size)
		if shard, ok := l.shardOf(to); ok {
			b.send(t.ranks[to], v.shard(shard, l.n))
		}
	}
}

// gatherShards receives from each other leader its shard of v.
func (b *builder) gatherShards(t *tier, l leaders, v vec) {
	for d := 1; d < l.size; d++ {
		from := before(t.me, d, l.size)
		if shard, ok := l.shardOf(from); ok {
			b.recv(t.ranks[from], v.shard(shard, l.n))
		}
	}
}

const nobody = -1

// sendToGroup sends v to all other members of the tier group, except for the member skip.
func (b *builder) sendToGroup(t *tier, v vec, skip int) {
	for d := 1; d < len(t.ranks); d++ {
		if to := after(t.me, d, len(t.ranks)); to != skip {
			b.send(t.ranks[to], v)
		}
	}
}
