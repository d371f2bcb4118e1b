package shrink

import "slices"

// A Member is a rank of the new job.
type Member struct {
	Rank int    // in the old job
	Port uint16 // where it listens in the new one
}

// A Stage says how far a rank has come. It only rises.
type Stage int

// The stages.
const (
	Idle      Stage = iota // its program has not called Shrink
	Called                 // it has yet to hear from some rank, or to lose it
	Ready                  // it knows which ranks it reaches
	Voted                  // its vote may be on only some of its links, and does not count yet
	Confirmed              // its vote is on all of its links
	Decided                // its vote has won
)

// A State is all that a rank tells the others. Each replaces the one before.
type State struct {
	Serial    uint64 // rises with each change, since two links may deliver out of order
	Stage     Stage
	Port      uint16   `json:",omitempty"` // from Called on
	Lost      []int    `json:",omitempty"` // ascending; it proposes no group with these ranks
	Abstained []int    `json:",omitempty"` // ascending; these ranks will never confirm a vote
	Vote      []Member `json:",omitempty"` // from Voted on; it never changes
}

// Valid reports whether all ranks that the state mentions are in a job of this size.
func (s *State) Valid(size int) bool {
	outside := func(rank int) bool { return rank < 0 || rank >= size }
	return !slices.ContainsFunc(slices.Concat(s.Lost, s.Abstained, Ranks(s.Vote)), outside)
}

// Ranks returns the members' numbers in the old job.
func Ranks(members []Member) []int {
	ranks := make([]int, len(members))
	for i, m := range members {
		ranks[i] = m.Rank
	}
	return ranks
}

// leader returns the lowest rank that is not lost.
func (s *State) leader() int {
	rank := 0
	for has(s.Lost, rank) {
		rank++
	}
	return rank
}

// has reports whether an ascending list has a rank.
func has(ranks []int, rank int) bool {
	_, found := slices.BinarySearch(ranks, rank)
	return found
}

// with returns an ascending list that also has a rank. It leaves the old list as it is.
func with(ranks []int, rank int) []int {
	i, found := slices.BinarySearch(ranks, rank)
	if found {
		return ranks
	}
	return slices.Insert(slices.Clip(ranks), i, rank)
}
