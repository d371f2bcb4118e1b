package schedule

// broadcastTree takes h steps down the rooted tree. In each, a head sends n bytes to
// k-1 others. In shared memory, one copy serves them all.
func (b *builder) broadcastTree(in, out vec) {
	if b.rank != b.call.Root {
		in = out
	}
	b.descend(0, b.rank, func(subtree) vec { return in })
}

// broadcast is a scatter and then an all-gather (van de Geijn's algorithm). It takes up
// to 2h steps, from the tier at level. A rank sends at most about n bytes at each tier.
//
// Root is the position that stands for the call's root in this tier. Only the member
// there has the vector in, and it leaves its out alone. All others fill out.
func (b *builder) broadcast(level int, in, out vec, root int) {
	t := &b.tiers[level]
	at := t.members[root]
	l := b.leaders(t)
	if t.top && l.n > 1 { // all members but the root lead, so that it sends each byte once
		l.first, l.n = after(at.index, 1, l.size), l.size-1
	}
	source := nobody // the member of this tier group that has the vector
	if at.group == t.group {
		source = at.index
	}
	if t.me != source {
		in = out
	}
	shard, isLeader := l.shardOf(t.me)
	whole := t.shared || l.n == 1 // the source sends the whole vector to each member
	switch {
	case source == nobody:
	case t.me == source && whole:
		b.sendToGroup(t, in, nobody)
	case t.me == source:
		b.scatterShards(t, l, in)
	case whole:
		b.recv(t.ranks[source], out)
	case isLeader:
		b.recv(t.ranks[source], out.shard(shard, l.n))
	}
	if isLeader && !t.top {
		b.step(level + 1)
		b.broadcast(level+1, in.shard(shard, l.n), out.shard(shard, l.n), at.group)
	}
	if whole && source != nobody {
		return
	}
	b.stepDown(level)
	if isLeader {
		b.sendToGroup(t, in.shard(shard, l.n), source)
	}
	if t.me != source {
		b.gatherShards(t, l, out)
	}
}
