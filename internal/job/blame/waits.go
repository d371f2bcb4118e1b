package blame

import (
	"iter"
	"slices"
	"time"
)

// StallAfter is how long a call must last to count as stalled.
const StallAfter = time.Second

// A waiter is a rank, and one of its [GroupStatus.Waits].
type waiter struct {
	rank  int
	group *GroupStatus
}

// waiters returns the calls that have lasted at least so long, in the order of the ranks.
func (e *Evidence) waiters(age time.Duration) []waiter {
	var waiters []waiter
	for rank, g := range e.allGroups() {
		for _, wait := range g.Waits() {
			if wait.Age >= age {
				waiters = append(waiters, waiter{rank, wait})
			}
		}
	}
	return waiters
}

// allGroups yields each rank's flight record in each of its groups.
func (e *Evidence) allGroups() iter.Seq2[int, *GroupStatus] {
	return func(yield func(int, *GroupStatus) bool) {
		for rank, s := range e.statuses {
			for i := 0; s != nil && i < len(s.Groups); i++ {
				if !yield(rank, &s.Groups[i]) {
					return
				}
			}
		}
	}
}

// A position is how far a waiter has come in its group's collectives. All waiters at one
// position wait for the same ranks. Finding those once for each position keeps the work
// linear when all ranks of a large job are waiting.
type position struct {
	group, issued, done uint64
	confirming          bool
}

func (w waiter) position() position {
	return position{w.group.ID, w.group.Issued, w.group.Done, w.group.Confirming}
}

// lagging returns the members that a waiter's collectives wait for. They include
// those that are silent, or that left after an unknown number of calls.
func (e *Evidence) lagging(w waiter) []int {
	g := w.group
	if g.Issued == g.Done && !g.Confirming {
		return nil
	}
	needsExited := e.needsExited(g)
	return filter(e.members(g), func(rank int) bool {
		if member := e.group(rank, g.ID); member != nil {
			return member.Issued < g.Issued || g.Confirming && member.Done < g.Issued
		}
		if e.exited[rank] {
			return needsExited
		}
		return e.silent(rank) || e.closedAfter[g.ID] < g.Issued
	})
}

// Suspects are the sends and receives that seem to wait for a rank that has left. Each
// maps to its rank's count of retries when it was first suspected.
type Suspects map[p2pWait]uint64

// A p2pWait is one call's wait for one peer.
type p2pWait struct {
	rank, peer             int
	group, progress, calls uint64
	posted                 bool
}

// WaitsInVain reports whether some call is proven to wait for a rank that has left, so
// that there is no need to wait for its timeout.
//
// For a collective, the counts of calls prove that. But a peer may have served a send or a
// receive just before it left. Such a call is only a suspect, until later evidence shows
// that it has been tried again. So keep the suspects, and pass them in as earlier next time.
func (e *Evidence) WaitsInVain(earlier Suspects) (proven bool, suspects Suspects) {
	suspects = Suspects{}
	checked := map[position]bool{}
	for _, w := range e.waiters(0) {
		g := w.group
		if !checked[w.position()] {
			checked[w.position()] = true
			proven = proven || e.lacksDepartedMember(w)
		}
		lack := e.unmatched(w)
		if g.forPosted { // another goroutine of the rank itself may yet send to a receive from any rank
			lack.anyOf = nil
		}
		for _, peer := range slices.Concat(lack.all, lack.anyOf) {
			if !e.hasLeft(peer, g.ID) || e.mayStillDeliver(peer, g.ID) {
				continue
			}
			wait := p2pWait{w.rank, peer, g.ID, g.Progress, lack.calls, g.forPosted}
			retries, ok := earlier[wait]
			if !ok {
				retries = g.Retries
			}
			suspects[wait] = retries
			proven = proven || g.Retries >= retries+2 // the first retry may have begun before the peer left
		}
	}
	return proven, suspects
}

// lacksDepartedMember reports whether a member is known to have left before a waiter's collective.
func (e *Evidence) lacksDepartedMember(w waiter) bool {
	id := w.group.ID
	_, closed := e.closedAfter[id]
	return slices.ContainsFunc(e.lagging(w), func(rank int) bool {
		callsKnown := e.group(rank, id) != nil || closed || e.diedUnseen(rank) || e.neverJoined(rank, w.group)
		return callsKnown && e.hasLeft(rank, id)
	})
}

// mayStillDeliver reports whether a rank that is closing a group may yet serve another rank's call.
func (e *Evidence) mayStillDeliver(rank int, group uint64) bool {
	g := e.group(rank, group)
	if g == nil {
		return false
	}
	// A rank that waits for other ranks has sent all that it can.
	waits := len(g.Transfers)+len(g.Unaccepted)+len(g.Unexpected) > 0
	return g.Truncated || g.ReceiptsInTransit || !g.Drained && !waits
}
