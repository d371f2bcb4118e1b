package schedule

// The three algorithms here climb the topology's ladder in the first half of
// their steps and come down in the second. With one lane they are trees: about
// 2 log p steps, in which a team's head handles the whole vector once for each
// member. With all lanes, each member handles an equal part, and sends about
// twice the vector in all.
//
// Every element is reduced by one rank and then copied, or by a whole team
// from the same inputs in the same order, so all ranks get equal bits.

// heads says which members of a team head its lanes: n of them, from first on.
type heads struct {
	first, n, size int
}

// lane returns the lane that a member heads, and whether it heads one.
func (h heads) lane(member int) (int, bool) {
	lane := below(member, h.first, h.size)
	return lane, lane < h.n
}

func (b *builder) heads(lv *level) heads {
	if b.algo == Lanes {
		return heads{0, lv.lanes, len(lv.team)}
	}
	return heads{0, 1, len(lv.team)}
}

func (b *builder) down(depth int) { b.step(b.steps - 1 - depth) }

// deal sends each lane's head its part of v.
func (b *builder) deal(lv *level, h heads, v vec) {
	for d := 1; d < h.size; d++ {
		to := above(lv.me, d, h.size)
		if lane, ok := h.lane(to); ok {
			b.send(lv.team[to], v.part(lane, h.n))
		}
	}
}

// assemble receives each other lane's part of v from its head.
func (b *builder) assemble(lv *level, h heads, v vec) {
	for d := 1; d < h.size; d++ {
		from := below(lv.me, d, h.size)
		if lane, ok := h.lane(from); ok {
			b.recv(lv.team[from], v.part(lane, h.n))
		}
	}
}

// tell sends v to the rest of the team, but for the member skip.
func (b *builder) tell(lv *level, v vec, skip int) {
	for d := 1; d < len(lv.team); d++ {
		if to := above(lv.me, d, len(lv.team)); to != skip {
			b.send(lv.team[to], v)
		}
	}
}

const nobody = -1

// partial reduces the team's vectors to one that is kept in the wide type.
func (b *builder) partial(team []int, me int, mine vec) vec {
	if len(team) == 1 && mine.typ == mine.typ.Wide() {
		return mine
	}
	sum := b.tmp(mine.n, mine.typ.Wide())
	b.collect(team, me, mine)
	b.combine(sum, len(team), mine.typ, false)
	return sum
}

func (b *builder) final(team []int, me int, mine, out vec) {
	b.collect(team, me, mine)
	b.combine(out, len(team), mine.typ, true)
}

func (b *builder) allReduce(depth int, in, out vec) {
	lv := &b.levels[depth]
	if lv.top && b.algo == Exchange {
		b.exchange(lv, in, out)
		return
	}
	h := b.heads(lv)
	b.deal(lv, h, in)
	if lane, ok := h.lane(lv.me); ok {
		mine, result := in.part(lane, h.n), out.part(lane, h.n)
		if lv.top {
			b.final(lv.team, lv.me, mine, result)
			b.Ops[len(b.Ops)-1].Sent = true
		} else {
			sum := b.partial(lv.team, lv.me, mine)
			b.step(len(b.Marks))
			b.allReduce(depth+1, sum, result)
		}
		b.down(depth)
		b.tell(lv, result, nobody)
	}
	b.down(depth)
	b.assemble(lv, h, out)
}

// exchange takes one step where the others take two: everyone sends everyone
// the whole vector.
func (b *builder) exchange(lv *level, in, out vec) {
	first := len(b.Sends)
	b.tell(lv, in, nobody)
	b.collect(lv.team, lv.me, in)
	if in.area == out.area || b.call.InPlace && in.area == Src {
		for i := first; i < len(b.Sends); i++ {
			b.Sends[i].Lend = false
		}
		b.Ops = append(b.Ops, Op{Verb: Fence})
	}
	b.combine(out, len(lv.team), in.typ, true)
}

// reduce leaves the result in out on the member at the place root, which
// stands for the root at this level. The others' out is not used.
func (b *builder) reduce(depth int, in, out vec, root int) {
	lv := &b.levels[depth]
	at := lv.seats[root]
	h := b.heads(lv)
	if lv.top {
		h.first = at.index
	}
	nearRoot := at.team == lv.mine
	isRoot := nearRoot && at.index == lv.me
	b.deal(lv, h, in)
	if lane, ok := h.lane(lv.me); ok {
		mine, result := in.part(lane, h.n), out.part(lane, h.n)
		if nearRoot && !isRoot {
			result = b.tmp(mine.n, b.call.Type)
		}
		if lv.top {
			b.final(lv.team, lv.me, mine, result)
		} else {
			sum := b.partial(lv.team, lv.me, mine)
			b.step(depth + 1)
			b.reduce(depth+1, sum, result, at.team)
		}
		if nearRoot && !isRoot {
			b.down(depth)
			b.send(lv.team[at.index], result)
		}
	}
	if isRoot {
		b.down(depth)
		b.assemble(lv, h, out)
	}
}

// broadcast fills out from the vector in, which only the member at the place
// root has. That member's out is left alone.
func (b *builder) broadcast(depth int, in, out vec, root int) {
	lv := &b.levels[depth]
	at := lv.seats[root]
	h := b.heads(lv)
	if lv.top && h.n > 1 {
		h.first, h.n = above(at.index, 1, h.size), h.size-1 // the root sends each byte once
	}
	holder := nobody
	if at.team == lv.mine {
		holder = at.index
	}
	if lv.me != holder {
		in = out
	}
	lane, isHead := h.lane(lv.me)
	whole := lv.shared || h.n == 1 // one copy in shared memory serves a whole team
	switch {
	case holder == nobody:
	case lv.me == holder && whole:
		b.tell(lv, in, nobody)
	case lv.me == holder:
		b.deal(lv, h, in)
	case whole:
		b.recv(lv.team[holder], out)
	case isHead:
		b.recv(lv.team[holder], out.part(lane, h.n))
	}
	if isHead && !lv.top {
		b.step(depth + 1)
		b.broadcast(depth+1, in.part(lane, h.n), out.part(lane, h.n), at.team)
	}
	if whole && holder != nobody {
		return
	}
	b.down(depth)
	if isHead {
		b.tell(lv, in.part(lane, h.n), holder)
	}
	if lv.me != holder {
		b.assemble(lv, h, out)
	}
}
