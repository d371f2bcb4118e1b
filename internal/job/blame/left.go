package blame

import (
	"fmt"
	"slices"

	"github.com/allsum-go/allsum/internal/job/fault"
)

// This file judges ranks that make no more calls, although others may still need them.

// hasLeft reports whether a rank will make no more calls in a group.
func (e *Evidence) hasLeft(rank int, group uint64) bool {
	if g := e.group(rank, group); g != nil {
		return g.Closing
	}
	s := e.statuses[rank]
	if s == nil {
		return e.gone[rank]
	}
	// It has closed the group, or has yet to make it.
	joined := e.group(rank, JoinedGroup)
	return joined != nil && joined.Closing || slices.ContainsFunc(s.Closed, func(c ClosedGroup) bool { return c.Group == group })
}

// neverJoined reports whether a member lacks a group that is still being made.
func (e *Evidence) neverJoined(rank int, g *GroupStatus) bool {
	beingMade := g.Done == 0 || g.exchange() != nil
	return beingMade && e.group(rank, g.ID) == nil && (e.statuses[rank] != nil || e.ended[rank])
}

// diedUnseen reports whether a rank has ended without Close, although none reports it as dead.
// Either the job allows that, or it died before it had a link on which another rank could
// see that: it no longer listens, and no rank has closed the joined group.
func (e *Evidence) diedUnseen(rank int) bool {
	_, closed := e.closedAfter[JoinedGroup]
	return e.statuses[rank] == nil && (e.exited[rank] || e.gone[rank] && !closed)
}

// needsExited reports whether a rank's collective waits for the members that have exited.
// Nobody knows how many calls those had made. So the call must have stalled, and not
// because a member that is alive is late for it.
func (e *Evidence) needsExited(g *GroupStatus) bool {
	current := g.collective(g.Done + 1)
	if len(e.exited) == 0 || current == nil || g.Age < StallAfter {
		return false
	}
	if current.Signature.Confirms() { // no rank can have finished it while another was late
		return true
	}
	return !slices.ContainsFunc(e.members(g), func(rank int) bool {
		member := e.group(rank, g.ID)
		if member == nil {
			return e.silent(rank)
		}
		stalled := member.Issued == g.Issued && member.Age >= StallAfter
		return member.Done < g.Issued && !stalled
	})
}

// leftEarly judges ranks that have left a group in which others still need them.
func (e *Evidence) leftEarly(ranks []int) *fault.Fault {
	if !e.diedUnseen(ranks[0]) {
		return &fault.Fault{Reason: fault.Left, Culprits: ranks, Text: e.name(ranks...) + " left the group without making this call"}
	}
	if e.exited[ranks[0]] {
		return e.died(ranks)
	}
	// A refusal from another host may be a firewall's. It takes a second witness to tell.
	witnesses := e.ranksWhere(func(rank int) bool { return e.statuses[rank] != nil })
	if hosts := e.hostsOf(witnesses); len(hosts) == 1 && e.hosts[ranks[0]] != hosts[0] {
		text := fmt.Sprintf("connections from %s to %s are refused: a firewall rejects them, or that process has ended and its output says why",
			e.name(witnesses...), e.name(ranks...))
		return &fault.Fault{Reason: fault.LinkBroken, Text: text}
	}
	if size := len(e.hosts); size > 2 && len(e.gone) == size-1 {
		return &fault.Fault{Reason: fault.LinkBroken, Text: "all other ranks ended before this one had a link to any; their output says why"}
	}
	return e.died(ranks)
}
