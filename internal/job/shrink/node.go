// Package shrink lets the survivors of a failed job agree on the members of a new one.
// It does no I/O and reads no clock: the monitor tells a [Node] what happens, and sends its
// [State] to all other ranks.
//
// The leader is the lowest rank that the others have not lost. Once all are ready, it votes
// for a list of ranks that reach each other. A rank that finds itself in its leader's
// vote casts the same one. A list wins with the votes of a majority of the ranks that have
// not abstained. In a tie, the lowest of those ranks decides.
//
// Two lists never both win, whatever the timing:
//
//   - A rank votes only once.
//   - A vote counts only once it is confirmed, which is after it was written to every link.
//     So a rank that closes a link on which it has sent no vote has none that counts.
//   - Each winner would need a majority among ranks that include all voters of the other.
package shrink

import (
	"slices"

	"github.com/allsum-go/allsum/internal/lists"
)

// A Node is one rank's part in the agreement.
type Node struct {
	rank   int
	states []State // the latest of each rank; the Serial is 0 until it is heard
	own    *State  // this rank's element of states
	ended  []bool  // by rank
	// agrees says, by rank, that its vote is this rank's. It saves comparing long lists.
	agrees []bool
}

// NewNode returns the node of one rank in a job that has failed because of the culprits.
func NewNode(rank, size int, culprits []int) *Node {
	n := &Node{rank: rank, states: make([]State, size), ended: make([]bool, size), agrees: make([]bool, size)}
	n.own = &n.states[rank]
	n.own.Serial = 1
	for _, culprit := range culprits {
		n.Lose(culprit)
	}
	if slices.Contains(culprits, rank) {
		n.Withdraw()
	}
	return n
}

// State returns what to send. It must be sent again whenever its Serial has changed.
func (n *Node) State() State { return *n.own }

// Call notes that this rank's program has called Shrink.
func (n *Node) Call(port uint16) {
	n.own.Port = port
	n.enter(Called)
}

// Withdraw makes this rank abstain, unless it has voted.
func (n *Node) Withdraw() {
	if n.own.Vote == nil {
		n.add(&n.own.Abstained, n.rank)
	}
}

// Confirm notes that this rank's vote has been written to all of its links.
func (n *Node) Confirm() { n.enter(Confirmed) }

// Lose notes that a rank is not to be waited for. It may be alive, and may vote.
func (n *Node) Lose(rank int) {
	if rank != n.rank {
		n.add(&n.own.Lost, rank)
	}
}

// End notes that a rank has left the job for good. If it had confirmed a vote, that
// vote must have been given to Receive before.
func (n *Node) End(rank int) {
	n.ended[rank] = true
	n.Lose(rank)
	if n.states[rank].Vote == nil {
		n.add(&n.own.Abstained, rank)
	}
}

// Receive takes another rank's state, which must be valid.
func (n *Node) Receive(from int, s State) {
	if from == n.rank || s.Serial <= n.states[from].Serial {
		return
	}
	n.states[from] = s
	n.agrees[from] = s.Vote != nil && slices.Equal(s.Vote, n.own.Vote)
	for _, rank := range s.Abstained {
		n.add(&n.own.Abstained, rank)
		n.Lose(rank)
	}
	if has(s.Lost, n.rank) || n.votesWithoutMe(from) {
		n.Lose(from)
	}
}

// Step draws the conclusions from all that the node has been told.
func (n *Node) Step() {
	if n.Abstained() {
		return
	}
	if n.own.Stage == Called && !slices.ContainsFunc(n.reached(), n.unheard) {
		n.enter(Ready)
	}
	if n.own.Stage == Ready {
		n.vote()
	}
	if n.own.Stage == Confirmed && n.hasWon() {
		n.enter(Decided)
	}
}

// Abstained reports whether this rank is sure to get no group.
func (n *Node) Abstained() bool { return has(n.own.Abstained, n.rank) }

// CanWin reports whether the ranks that may still vote as this one does are a majority.
// News that a rank has ended can make it true again.
func (n *Node) CanWin() bool {
	if n.own.Vote != nil {
		return n.isMajority(n.ranksWhere(func(rank int) bool {
			mayAgree := n.agrees[rank] || n.states[rank].Vote == nil
			return n.supports(rank) || mayAgree && !has(n.own.Lost, rank)
		}))
	}
	if proposal := n.proposal(); proposal != nil {
		return n.isMajority(proposal)
	}
	return n.isMajority(n.reached())
}

// Awaited returns the ranks that are not lost, and are not known to have called Shrink.
func (n *Node) Awaited() []int {
	return slices.DeleteFunc(n.reached(), func(rank int) bool { return n.states[rank].Stage != Idle })
}

// LeftOut reports whether some rank has voted for a group without this one.
func (n *Node) LeftOut() bool { return len(n.ranksWhere(n.votesWithoutMe)) > 0 }

func (n *Node) enter(stage Stage) {
	n.own.Stage = stage
	n.own.Serial++
}

// add adds a rank to one of the lists in this rank's state.
func (n *Node) add(list *[]int, rank int) {
	if !has(*list, rank) {
		*list = with(*list, rank)
		n.own.Serial++
	}
}

// vote follows the leader. A leader takes up any vote that an earlier one has left, and
// otherwise votes for its own proposal.
func (n *Node) vote() {
	if leader := n.own.leader(); leader != n.rank {
		if vote := n.states[leader].Vote; vote != nil {
			n.cast(vote)
		}
		return
	}
	for _, rank := range n.reached() {
		if vote := n.states[rank].Vote; vote != nil {
			n.cast(vote)
			return
		}
	}
	proposal := n.proposal()
	if !n.isMajority(proposal) {
		return
	}
	members := make([]Member, len(proposal))
	for i, rank := range proposal {
		members[i] = Member{rank, n.states[rank].Port}
	}
	n.cast(members)
}

func (n *Node) cast(vote []Member) {
	n.own.Vote = vote
	n.enter(Voted)
	for rank, s := range n.states {
		n.agrees[rank] = slices.Equal(s.Vote, vote)
	}
}

// proposal returns ranks of which none has lost another. Of two that have, it keeps the lower.
// It returns nil unless all ranks that are reached are ready, and have this one as their leader.
func (n *Node) proposal() []int {
	var ranks []int
	for _, rank := range n.reached() {
		s := &n.states[rank]
		if s.Stage < Ready || s.leader() != n.rank {
			return nil
		}
		fits := true
		for _, lost := range s.Lost {
			// Until the loss is mutual, the lost rank may be dead, and must not be kept in this one's place.
			if !has(n.own.Lost, lost) && !has(n.states[lost].Lost, rank) {
				return nil
			}
			fits = fits && !has(ranks, lost)
		}
		if fits {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

func (n *Node) hasWon() bool {
	supporters := n.ranksWhere(n.supports)
	decided := func(rank int) bool { return n.states[rank].Stage == Decided }
	return n.isMajority(supporters) || slices.ContainsFunc(supporters, decided)
}

// isMajority reports whether an ascending list outnumbers the other ranks that could confirm
// a different vote than this rank does. In a tie, it must have the lowest of them all.
func (n *Node) isMajority(ranks []int) bool {
	against := n.ranksWhere(func(rank int) bool {
		neutral := has(n.own.Abstained, rank) || n.ended[rank] && n.agrees[rank]
		return !neutral && !has(ranks, rank)
	})
	if len(ranks) == len(against) {
		return len(ranks) > 0 && ranks[0] < against[0]
	}
	return len(ranks) > len(against)
}

// reached returns the ranks that are not lost. They include this one.
func (n *Node) reached() []int {
	return n.ranksWhere(func(rank int) bool { return !has(n.own.Lost, rank) })
}

func (n *Node) unheard(rank int) bool { return n.states[rank].Serial == 0 }

func (n *Node) supports(rank int) bool { return n.agrees[rank] && n.states[rank].Stage >= Confirmed }

func (n *Node) votesWithoutMe(rank int) bool {
	vote := n.states[rank].Vote
	return vote != nil && !slices.ContainsFunc(vote, func(m Member) bool { return m.Rank == n.rank })
}

func (n *Node) ranksWhere(holds func(rank int) bool) []int {
	return slices.DeleteFunc(lists.UpTo(len(n.states)), func(rank int) bool { return !holds(rank) })
}
