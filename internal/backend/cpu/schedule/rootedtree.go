package schedule

// The rooted tree is the hierarchy, with one rank to head each subtree. The call's root heads
// every subtree that it is in, so it is h steps from any rank. This file moves data along that tree.

// head returns the call's root if that is in a subtree, and otherwise the subtree's first rank.
func (b *builder) head(s subtree) int {
	if root := b.place(b.call.Root); s.first <= root && root < s.end {
		return b.call.Root
	}
	return b.byHost[s.first]
}

// ascend passes each subtree's data from its head towards the root, in steps 1 to h.
func (b *builder) ascend(data func(subtree) vec) {
	position := b.rank
	for level := range b.tiers {
		t := &b.tiers[level]
		me := t.members[position]
		b.step(1 + level)
		if head := b.head(t.subtreeOf(me.group)); head != b.rank {
			b.send(head, data(me.subtree))
			return
		}
		for d := 1; d < len(t.groups[me.group]); d++ {
			s := t.sibling(me, d)
			b.recv(b.head(s), data(s))
		}
		position = me.group
	}
}

// descend passes each subtree's data from the root to its head, in the last h steps.
// This rank heads the subtree of the member at position, in the tier at level.
func (b *builder) descend(level, position int, data func(subtree) vec) {
	t := &b.tiers[level]
	me := t.members[position]
	if head := b.head(t.subtreeOf(me.group)); head != b.rank {
		b.stepDown(level)
		b.recv(head, data(me.subtree))
		return
	}
	if !t.top {
		b.descend(level+1, me.group, data)
	}
	b.stepDown(level)
	for d := 1; d < len(t.groups[me.group]); d++ {
		s := t.sibling(me, d)
		b.send(b.head(s), data(s))
	}
}

// sibling returns the subtree of the member that is d after m in its tier group.
func (t *tier) sibling(m member, d int) subtree {
	positions := t.groups[m.group]
	return t.members[positions[after(m.index, d, len(positions))]].subtree
}
