package blame

import (
	"fmt"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/coll"
)

// A Transfer is an unfinished send or receive.
type Transfer struct {
	Record
	Peer    int  // or coll.AnyRank
	Matched bool `json:",omitempty"` // it is a receive, and its message has begun to arrive

	// These are as in coll.Transfer.
	Serial  uint64        `json:",omitempty"`
	Awaited coll.Awaited  `json:",omitempty"`
	Waited  time.Duration `json:",omitempty"`
	Expired bool          `json:",omitempty"`
}

// A Backlog is the messages from one rank to another that no receive has taken.
type Backlog struct {
	Peer    int // the other of the two ranks
	Count   int
	Example Record // the send of one of them
}

// peers returns the ranks that a group's sends and receives name.
func (g *GroupStatus) peers() (ranks []int) {
	for _, t := range g.Transfers {
		if t.Peer != coll.AnyRank || t.Signature.Kind != coll.Recv {
			ranks = append(ranks, t.Peer)
		}
	}
	for _, b := range slices.Concat(g.Unexpected, g.Unaccepted) {
		ranks = append(ranks, b.Peer)
	}
	return ranks
}

// exchangesWith reports whether the rank may have a message to or from a peer that is not finished.
func (g *GroupStatus) exchangesWith(peer int) bool {
	return g.Truncated || slices.ContainsFunc(g.Transfers, func(t Transfer) bool { return t.Peer == peer }) ||
		slices.ContainsFunc(g.Unaccepted, func(b Backlog) bool { return b.Peer == peer })
}

// Waits returns what a rank waits for in a group: its call in progress, and each posted call that
// it has begun to wait for. One of those is described as if it were the group's only call.
func (g *GroupStatus) Waits() (waits []*GroupStatus) {
	if g.InCall {
		waits = append(waits, g)
	}
	for _, t := range g.Transfers {
		if t.Awaited != coll.NotAwaited && !g.Closing { // otherwise Close waits for it
			waits = append(waits, &GroupStatus{
				ID: g.ID, Members: g.Members, InCall: true, Age: t.Waited, Progress: t.Serial,
				P2P: &t.Record, Transfers: []Transfer{t}, Retries: g.Retries, forPosted: true,
			})
		}
	}
	return waits
}

// expired reports whether a wait is for a posted call whose time is up.
func (g *GroupStatus) expired() bool { return g.forPosted && g.Transfers[0].Expired }

// A lack is what a waiter's sends and receives need other ranks to do.
type lack struct {
	all   []int // each of these has not issued the other half of a call
	anyOf []int // one of these must send a message, for a receive from any rank
	// calls is a hash of those calls. Statuses are taken at different moments, so a call that
	// is just ending seems unmatched too. But in the next status it is gone.
	calls uint64
}

// unmatched returns the peers that have not issued the other half of a waiter's sends and receives.
func (e *Evidence) unmatched(w waiter) (l lack) {
	g := w.group
	for i := range g.Transfers {
		t := &g.Transfers[i]
		hasOtherHalf := func(peer int) bool { return e.hasOtherHalf(peer, w, t) }
		switch {
		case t.Serial != 0 && !g.forPosted && !g.Closing:
		case t.Peer == coll.AnyRank:
			if !slices.ContainsFunc(e.members(g), hasOtherHalf) {
				l.anyOf = e.possibleSenders(w)
			}
		case !hasOtherHalf(t.Peer):
			l.all = append(l.all, t.Peer)
			l.calls += coll.Mix(t.Signature.Chain(0), uint64(t.Signature.Tag))
		}
	}
	for _, b := range g.Unaccepted {
		if !e.receivesFrom(b.Peer, w.rank, g.ID) || !e.inFlight(w.rank, b.Peer, g.ID) {
			l.all = append(l.all, b.Peer)
		}
	}
	if g.Closing && len(g.Unexpected) > 0 && len(g.Transfers) == 0 { // it is leaving without receiving those
		l.all = append(l.all, w.rank)
	}
	return l
}

// hasOtherHalf reports whether a peer has done its part for a waiter's transfer, as far as its status shows.
func (e *Evidence) hasOtherHalf(peer int, w waiter, t *Transfer) bool {
	theirs := e.group(peer, w.group.ID)
	if theirs == nil {
		return false
	}
	if t.Signature.Kind == coll.Recv && (t.Matched || e.inFlight(peer, w.rank, w.group.ID)) {
		return true
	}
	return slices.ContainsFunc(theirs.Transfers, func(o Transfer) bool {
		return o.Signature.Kind != t.Signature.Kind && o.Signature.Tag == t.Signature.Tag && (o.Peer == w.rank || o.Peer == coll.AnyRank)
	})
}

// receivesFrom reports whether a rank has an unfinished receive that looks at a sender's messages.
func (e *Evidence) receivesFrom(rank, sender int, group uint64) bool {
	g := e.group(rank, group)
	return g != nil && slices.ContainsFunc(g.Transfers, func(t Transfer) bool {
		return t.Signature.Kind == coll.Recv && (t.Peer == sender || t.Peer == coll.AnyRank)
	})
}

// inFlight reports whether a rank that is closing has sent messages which their receiver has not seen yet.
func (e *Evidence) inFlight(from, to int, group uint64) bool {
	count := func(backlogs []Backlog, peer int) int {
		if i := slices.IndexFunc(backlogs, func(b Backlog) bool { return b.Peer == peer }); i >= 0 {
			return backlogs[i].Count
		}
		return 0
	}
	sender, receiver := e.group(from, group), e.group(to, group)
	return sender != nil && receiver != nil && count(sender.Unaccepted, to) > count(receiver.Unexpected, from)
}

// possibleSenders returns the ranks that could serve a receive from any rank: the other members
// that have not left. If there are none, it returns those that have, or else the waiter itself.
func (e *Evidence) possibleSenders(w waiter) []int {
	others := filter(e.members(w.group), func(rank int) bool { return rank != w.rank })
	if present := filter(others, func(rank int) bool { return !e.hasLeft(rank, w.group.ID) }); len(present) > 0 {
		return present
	}
	if len(others) > 0 {
		return others
	}
	return []int{w.rank}
}

// maxUnreceived is how many messages without a receive a verdict names.
const maxUnreceived = 2

// unreceived names messages that some ranks have not received. Each begins with "; ".
func (e *Evidence) unreceived(receivers []int) (text string) {
	named := map[[2]int]bool{}
	name := func(from, to int, send *Record) {
		if pair := [2]int{from, to}; len(named) < maxUnreceived && !named[pair] && slices.Contains(receivers, to) {
			named[pair] = true
			text += fmt.Sprintf("; rank %d has not received rank %d's %v", to, from, send)
		}
	}
	// The receiver knows best which messages those are, but only if it has looked.
	for rank, g := range e.allGroups() {
		for _, b := range g.Unexpected {
			name(b.Peer, rank, &b.Example)
		}
	}
	for rank, g := range e.allGroups() {
		for _, b := range g.Unaccepted {
			name(rank, b.Peer, &b.Example)
		}
	}
	return text
}
