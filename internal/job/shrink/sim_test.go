package shrink

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// A sim is a job whose ranks drive their nodes as the monitor does, in a random order.
type sim struct {
	*testing.T
	seed   uint64
	random *rand.Rand
	ranks  []*simRank
	group  []Member // the first that was decided
}

// A simRank is a process, which ends soon after its Shrink has returned.
type simRank struct {
	*Node
	links    []simLink // to each rank
	sent     uint64
	ended    bool
	gotGroup bool
}

// A simLink is one direction of a connection.
type simLink struct {
	queued  []State // in the process, and lost with it
	written []State // in the network
	cut     bool    // it delivers nothing for now, not even the end of its process
}

func newSim(t *testing.T, seed uint64) *sim {
	random := rand.New(rand.NewPCG(seed, 0))
	return &sim{T: t, seed: seed, random: random, ranks: make([]*simRank, 2+random.IntN(7))}
}

// start gives each rank the culprits of its verdict.
func (s *sim) start(culprits func(rank int) []int) {
	for rank := range s.ranks {
		s.ranks[rank] = &simRank{Node: NewNode(rank, len(s.ranks), culprits(rank)), links: make([]simLink, len(s.ranks))}
		s.advance(s.ranks[rank])
	}
}

func (s *sim) anyRank() *simRank { return s.ranks[s.random.IntN(len(s.ranks))] }

// someRanks returns each rank with a chance of one in n.
func (s *sim) someRanks(n int) (ranks []int) {
	for rank := range s.ranks {
		if s.random.IntN(n) == 0 {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// partition cuts the links between some ranks and the others, and mends all other links.
func (s *sim) partition(side []int) {
	for from, r := range s.ranks {
		for to := range r.links {
			r.links[to].cut = has(side, from) != has(side, to)
		}
	}
}

// advance steps a node, queues its state, and checks any group that it gets.
func (s *sim) advance(r *simRank) {
	r.Step()
	state := r.State()
	if state.Serial == r.sent {
		return
	}
	r.sent = state.Serial
	for to := range r.links {
		r.links[to].queued = append(r.links[to].queued, state)
	}
	if state.Stage != Decided {
		return
	}
	r.gotGroup = true
	if s.group == nil {
		s.group = state.Vote
	}
	if !slices.Equal(s.group, state.Vote) || !has(Ranks(state.Vote), r.rank) {
		s.Fatalf("seed %d: rank %d got %v, and the first group was %v", s.seed, r.rank, state.Vote, s.group)
	}
}

// move makes one step between two ranks, if it can, and reports whether it has.
func (s *sim) move(from, to *simRank) bool {
	link := &from.links[to.rank]
	flushed := !slices.ContainsFunc(from.links, func(l simLink) bool { return len(l.queued) > 0 })
	switch stage := from.State().Stage; {
	case len(link.written) > 0 && !link.cut && !to.ended:
		to.Receive(from.rank, link.written[0])
		link.written = link.written[1:]
		s.advance(to)
	case !from.ended && len(link.queued) > 0:
		link.written = append(link.written, link.queued...)
		link.queued = nil
	case !from.ended && stage == Idle && from == to:
		from.Call(uint16(1000 + from.rank))
		s.advance(from)
	case !from.ended && stage == Voted && flushed:
		from.Confirm()
		s.advance(from)
	case !from.ended && flushed && (from.gotGroup || from.Abstained()):
		from.ended = true
	case from.ended && !link.cut && !to.ended && !to.Node.ended[from.rank]:
		to.End(from.rank)
		s.advance(to)
	default:
		return false
	}
	return true
}

// run makes a random number of random moves, which is at times enough for a whole agreement.
func (s *sim) run() {
	for range s.random.IntN(12 * len(s.ranks) * len(s.ranks)) {
		s.move(s.anyRank(), s.anyRank())
	}
}

// finish runs until all ranks have ended. Timeouts pass only when nothing else happens.
func (s *sim) finish() {
	for slices.ContainsFunc(s.ranks, func(r *simRank) bool { return !r.ended }) {
		if !s.eachPair(s.move) && !s.eachPair(s.loseIfCut) && !s.eachPair(s.giveUp) {
			s.Fatalf("seed %d: the agreement hangs", s.seed)
		}
	}
}

// eachPair acts on all pairs of ranks in a random order, and reports whether anything happened.
func (s *sim) eachPair(act func(from, to *simRank) bool) (acted bool) {
	size := len(s.ranks)
	for _, pair := range s.random.Perm(size * size) {
		if act(s.ranks[pair/size], s.ranks[pair%size]) {
			acted = true
		}
	}
	return acted
}

func (s *sim) loseIfCut(from, to *simRank) bool {
	if to.ended || !from.links[to.rank].cut || has(to.State().Lost, from.rank) {
		return false
	}
	to.Lose(from.rank)
	s.advance(to)
	return true
}

func (s *sim) giveUp(r, _ *simRank) bool {
	if r.ended || r.CanWin() {
		return false
	}
	r.ended = true
	return true
}

// winners returns the ranks that have got a group.
func (s *sim) winners() (ranks []int) {
	for rank, r := range s.ranks {
		if r.gotGroup {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}
