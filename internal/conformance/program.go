package conformance

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/lists"
)

// A Program is a random program of sends, receives, collectives and subgroups.
//
// Its steps are in one order for all ranks, and a step blocks only for what that step or
// earlier ones have issued. So it cannot deadlock, even if every send waits for its receive.
type Program struct {
	seed    uint64
	members [][]int // of each group, as ranks of group 0, which the program runs on
	steps   []step
}

// An action is what a step does.
type action int

const (
	post       action = iota // post each batch
	postAtOnce               // the same, each from a goroutine of its own
	wait                     // wait for each batch, in order
	do                       // run each batch with Do; those of different ranks run together
	collect                  // the group's ranks verify some collectives
	divide                   // the members of a new group make it
)

// A step is one action, of one rank or several.
type step struct {
	action  action
	batches []*batchOfCalls
	group   int    // of the collectives, or the new group
	cases   []Case // the collectives
	parent  int    // of the new group
	ranks   []int  // of the new group, in its parent
}

// A batchOfCalls is the calls of one Post or Do.
type batchOfCalls struct {
	group, rank int
	transfers   []*transfer
	barrier     bool // the Do also has a Barrier
}

// A route is a stream of messages that are received in order. Its ranks are the group's.
type route struct{ group, from, to, tag int }

// A shape is what a send and its receive must agree on.
type shape struct {
	typ elem.Type
	n   int
}

// A transfer is one send or receive. The from of a receive is AnyRank if its sender cannot be foreseen.
type transfer struct {
	route
	shape
	send    bool
	anyRank bool // the receive is from AnyRank
	memory  Memory
	matched bool // its other half has been issued, so it can be waited for
}

func (t *transfer) rank() int {
	if t.send {
		return t.from
	}
	return t.to
}

func (t *transfer) String() string {
	switch {
	case t.send:
		return fmt.Sprintf("send(%d x %v, to %d, tag %d) in group %d", t.n, t.typ, t.to, t.tag, t.group)
	case t.anyRank:
		return fmt.Sprintf("recv(%d x %v, from any rank, tag %d) in group %d", t.n, t.typ, t.tag, t.group)
	}
	return fmt.Sprintf("recv(%d x %v, from %d, tag %d) in group %d", t.n, t.typ, t.from, t.tag, t.group)
}

// sharedTags are used by all senders, and never with AnyRank, which could take a message that another receive needs.
var sharedTags = []int{0, 0, 1, math.MaxInt32}

// ownTag returns the tag that only one sender uses, so that a receive from AnyRank has no choice.
func ownTag(from int) int { return 2 + from }

// A generator writes a Program.
type generator struct {
	Program
	random    *rand.Rand
	unmatched []*transfer       // issued without their other half; the oldest first
	unwaited  [][]*batchOfCalls // posted; those of one entry are waited for together
	lastTag   int
}

// NewProgram returns the program of a seed, with about so many parts, for a group of this size.
func NewProgram(seed uint64, size, parts int) *Program {
	g := &generator{random: rand.New(rand.NewPCG(seed, 0)), lastTag: ownTag(size)}
	g.seed = seed
	g.members = [][]int{lists.UpTo(size)}
	for range parts {
		group := g.random.IntN(len(g.members))
		switch percent := g.random.IntN(100); {
		case percent < 24:
			g.issueSome(g.newTransfer(g.drawRoute(group), g.oneIn(2)))
		case percent < 30:
			g.addQueue(group)
		case percent < 50 && len(g.unmatched) > 0:
			g.issueSome(g.answer(pick(g.random, g.unmatched...)))
		case percent < 65:
			g.waitSome()
		case percent < 74:
			g.addRing(group)
		case percent < 83:
			g.addRace(group)
		case percent < 90:
			g.addCollectives(group)
		case percent < 99:
			g.addSubgroup(group)
		default:
			g.addFlood(group)
		}
	}
	g.answerAll(func(*transfer) bool { return true })
	g.steps = append(g.steps, step{action: wait, batches: slices.Concat(g.unwaited...)})
	return &g.Program
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (g *generator) oneIn(n int) bool { return g.random.IntN(n) == 0 }

func (g *generator) drawRank(group int) int { return g.random.IntN(len(g.members[group])) }

func (g *generator) drawRoute(group int) route {
	r := route{group, g.drawRank(group), g.drawRank(group), pick(g.random, sharedTags...)}
	if r.to == r.from { // draw again, so that few messages go to their own sender
		r.to = g.drawRank(group)
	}
	if g.oneIn(3) {
		r.tag = ownTag(r.from)
	}
	return r
}

// drawShape returns a length of up to 2^maxPower bytes, and a few elements. Many are next to
// a power of two, as the limits of buffers are.
func (g *generator) drawShape(maxPower int) shape {
	typ := pick(g.random, elem.Uint8, elem.Float16, elem.Int32, elem.Float64)
	n := 1 << g.random.IntN(maxPower+1) / typ.Size()
	if g.oneIn(2) {
		return shape{typ, g.random.IntN(n + 1)}
	}
	return shape{typ, max(0, n-1+g.random.IntN(3))}
}

const (
	shortPower = 10
	longPower  = 21
)

// newTransfer returns the next send or receive on a route, which the caller must then issue.
func (g *generator) newTransfer(r route, send bool) *transfer {
	return g.newTransferOf(g.drawShape(pick(g.random, shortPower, longPower)), r, send)
}

// newTransferOf is newTransfer with a shape, which is used unless the other half has been issued.
func (g *generator) newTransferOf(s shape, r route, send bool) *transfer {
	t := &transfer{route: r, shape: s, send: send}
	t.anyRank = !send && r.tag == ownTag(r.from) && g.oneIn(2)
	if g.oneIn(8) {
		t.memory = Arrays
	}
	i := slices.IndexFunc(g.unmatched, func(other *transfer) bool { return other.route == r && other.send != send })
	if i < 0 {
		g.unmatched = append(g.unmatched, t)
		return t
	}
	t.shape = g.unmatched[i].shape
	t.matched = true
	g.unmatched[i].matched = true
	g.unmatched = slices.Delete(g.unmatched, i, i+1)
	return t
}

// answer returns the other half of the oldest unmatched transfer on t's route.
func (g *generator) answer(t *transfer) *transfer { return g.newTransfer(t.route, !t.send) }

// answerAll posts the other halves of the unmatched transfers that are wanted, in a random order.
func (g *generator) answerAll(wanted func(*transfer) bool) {
	open := slices.DeleteFunc(slices.Clone(g.unmatched), func(t *transfer) bool { return !wanted(t) })
	for _, i := range g.random.Perm(len(open)) {
		g.post(post, newBatch(g.answer(open[i])))
	}
}

func newBatch(transfers ...*transfer) *batchOfCalls {
	return &batchOfCalls{group: transfers[0].group, rank: transfers[0].rank(), transfers: transfers}
}

func (b *batchOfCalls) unmatched() bool {
	return slices.ContainsFunc(b.transfers, func(t *transfer) bool { return !t.matched })
}

func (g *generator) post(how action, batches ...*batchOfCalls) {
	g.steps = append(g.steps, step{action: how, batches: batches})
	g.unwaited = append(g.unwaited, batches)
}

// issueSome issues a transfer, at times with more of the same rank. It blocks if it may, and chance says so.
func (g *generator) issueSome(first *transfer) {
	b := newBatch(first)
	for g.oneIn(4) {
		if r := g.drawRoute(b.group); r.from == b.rank || r.to == b.rank {
			b.transfers = append(b.transfers, g.newTransfer(r, r.from == b.rank))
		}
	}
	if !b.unmatched() && g.oneIn(2) {
		g.steps = append(g.steps, step{action: do, batches: []*batchOfCalls{b}})
		return
	}
	g.post(post, b)
}

// waitSome waits for some of the posted calls that can end.
func (g *generator) waitSome() {
	var kept [][]*batchOfCalls
	for _, batches := range g.unwaited {
		if slices.ContainsFunc(batches, (*batchOfCalls).unmatched) || g.oneIn(2) {
			kept = append(kept, batches)
		} else {
			g.steps = append(g.steps, step{action: wait, batches: batches})
		}
	}
	g.unwaited = kept
}

// addQueue posts several receives that all fit one sender's next message, some of them from AnyRank.
func (g *generator) addQueue(group int) {
	r := g.drawRoute(group)
	r.tag = ownTag(r.from)
	for range 3 + g.random.IntN(4) {
		g.post(post, newBatch(g.newTransfer(r, false)))
	}
}

// addRing has every rank of a group send to one that is ahead, and receive, in one Do.
func (g *generator) addRing(group int) {
	size := len(g.members[group])
	distance, tag, barrier := g.random.IntN(size), pick(g.random, sharedTags...), g.oneIn(3)
	ring := func(from int) route { return route{group, from, (from + distance) % size, tag} }
	g.answerAll(func(t *transfer) bool { return t.route == ring(t.from) })
	s := step{action: do}
	for rank := range size {
		b := newBatch(g.newTransfer(ring(rank), true), g.newTransfer(ring((rank+size-distance)%size), false))
		b.barrier = barrier
		s.batches = append(s.batches, b)
	}
	g.steps = append(g.steps, s)
}

// addRace has several ranks send to one, with a new tag. That rank receives the first few
// messages from their senders, and the rest from AnyRank. No other order is free of deadlocks.
func (g *generator) addRace(group int) {
	g.lastTag++
	to, s := g.drawRank(group), g.drawShape(pick(g.random, shortPower, shortPower, 18))
	s.n++ // or nothing would show whose message it is
	var sends, recvs []*batchOfCalls
	named := g.random.IntN(3)
	for i := range 2 + g.random.IntN(8) {
		r := route{group, g.drawRank(group), to, g.lastTag}
		sends = append(sends, newBatch(&transfer{route: r, shape: s, send: true, matched: true}))
		if i >= named {
			r.from = allsum.AnyRank
		}
		recvs = append(recvs, newBatch(&transfer{route: r, shape: s, anyRank: i >= named, matched: true}))
	}
	if g.oneIn(2) {
		sends, recvs = recvs, sends
	}
	g.post(post, sends...)
	if g.oneIn(2) { // so that one side is certainly first
		g.steps = append(g.steps, step{action: collect, group: group})
	}
	g.post(post, recvs...)
}

// addFlood posts hundreds of sends or receives between two ranks, with one tag or a new one each.
// Later steps then use the pair while these are outstanding.
func (g *generator) addFlood(group int) {
	r, send, distinctTags := g.drawRoute(group), g.oneIn(2), g.oneIn(2)
	maxPower := pick(g.random, 6, shortPower, 15)
	batches := make([]*batchOfCalls, 257+g.random.IntN(200))
	for i := range batches {
		if distinctTags {
			g.lastTag++
			r.tag = g.lastTag
		}
		batches[i] = newBatch(g.newTransferOf(g.drawShape(maxPower), r, send))
	}
	if distinctTags && g.oneIn(2) {
		g.post(postAtOnce, batches...)
	} else {
		g.post(post, batches...)
	}
	if last := batches[len(batches)-1].transfers[0]; !last.matched { // with distinct tags, it must pass all others
		g.steps = append(g.steps, step{action: do, batches: []*batchOfCalls{newBatch(g.answer(last))}})
	}
}

func (g *generator) addCollectives(group int) {
	cases := slices.DeleteFunc(Quick(len(g.members[group]), 40_000), func(c Case) bool { return c.Kind == coll.Send })
	g.steps = append(g.steps, step{action: collect, group: group, cases: []Case{pick(g.random, cases...), pick(g.random, cases...)}})
}

// addSubgroup adds a group of some of the parent's ranks, in any order.
func (g *generator) addSubgroup(parent int) {
	size := len(g.members[parent])
	ranks := g.random.Perm(size)[:max(1+g.random.IntN(size), 1+g.random.IntN(size))]
	members := make([]int, len(ranks))
	for i, rank := range ranks {
		members[i] = g.members[parent][rank]
	}
	g.steps = append(g.steps, step{action: divide, group: len(g.members), parent: parent, ranks: ranks})
	g.members = append(g.members, members)
}
