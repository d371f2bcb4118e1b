package p2p

import (
	"cmp"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/coll"
)

// maxListed is the most transfers in a status.
const maxListed = 256

// Waits times the posted calls that the program waits for. It is called on each tick of the flight
// recorder's clock, so that Wait need not read a clock. Active says that the rank has made a call since the last
// tick. It is then not blocked on the channel of a call, whose time therefore begins again.
func (e *Endpoint) Waits(now time.Duration, active bool) coll.PostedWaits {
	e.mu.Lock()
	defer e.mu.Unlock()
	waits := coll.PostedWaits{Posts: e.requests.posts}
	for _, r := range e.requests.live {
		if !r.posted() || r.awaited == coll.NotAwaited {
			continue
		}
		if active && r.awaited == coll.ByDone && !r.expired {
			r.awaitedFrom = now
		}
		waited := r.waited(now)
		waits.Waiting, waits.Longest = true, max(waits.Longest, waited)
		if r.posting.Timeout > 0 && waited >= r.posting.Timeout {
			r.expired, waits.TimedOut = true, true
		}
	}
	return waits
}

// expire notes that a posted call's context has ended. Unless the program has waited for
// the call, the context has since it was posted.
func (r *Request) expire() {
	r.awaited, r.expired = coll.ByWait, true
	r.awaitedFrom = cmp.Or(r.awaitedFrom, r.posting.IssuedAt+1)
}

func (r *Request) waited(now time.Duration) time.Duration {
	if r.awaited == coll.NotAwaited {
		return 0
	}
	r.awaitedFrom = cmp.Or(r.awaitedFrom, now)
	return max(now-r.awaitedFrom, 0)
}

// Status describes the unfinished calls. Of those with one kind, peer and tag, it lists the
// one that matters most.
func (e *Endpoint) Status(now time.Duration) coll.MessageStatus {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := coll.MessageStatus{Unexpected: e.unexpectedBacklogs(), Retries: e.progress.rounds}
	s.Transfers, s.Truncated = e.listTransfers(now)
	if e.closing != nil && e.err == nil {
		inTransit, lost := e.receiptsInTransit()
		s.ReceiptsInTransit = inTransit || lost != nil
	}
	if all := &e.requests; all.lastPosted.Digest != 0 {
		s.LastPosted = &coll.Transfer{Signature: all.lastPosted.signature(), Site: all.lastSite, IssuedAt: all.lastIssuedAt}
	}
	for _, l := range e.links {
		if l != nil && e.closing != nil && l.out.unaccepted() > 0 {
			last := coll.SendOf(l.out.lastDigest, l.rank, int(l.out.lastTag))
			s.Unaccepted = append(s.Unaccepted, coll.Backlog{Peer: l.rank, Count: l.out.unaccepted(), Example: last})
		}
	}
	return s
}

func (e *Endpoint) listTransfers(now time.Duration) (list []coll.Transfer, truncated bool) {
	urgency := func(r *Request) int {
		switch {
		case r.expired:
			return 0
		case !r.posted():
			return 1
		case r.awaited != coll.NotAwaited:
			return 2
		}
		return 3
	}
	requests := slices.SortedFunc(slices.Values(e.requests.live), func(a, b *Request) int {
		return cmp.Or(cmp.Compare(urgency(a), urgency(b)), cmp.Compare(b.waited(now), a.waited(now)), cmp.Compare(a.id, b.id))
	})
	type key struct {
		kind      coll.Kind
		peer, tag int
		posted    bool
	}
	listed := map[key]bool{}
	for _, r := range requests {
		for i := range r.transfers {
			t := r.transfers[i].describe(now)
			k := key{t.Kind, t.Peer, t.Tag, t.Posted()}
			if r.transfers[i].finished || listed[k] {
				continue
			}
			if len(list) == maxListed {
				return list, true
			}
			listed[k] = true
			list = append(list, t)
		}
	}
	return list, false
}

func (t *transfer) describe(now time.Duration) coll.Transfer {
	d := coll.Transfer{Signature: t.signature(), Peer: coll.AnyRank, Matched: t.matched}
	if t.link != nil {
		d.Peer = t.link.rank
	}
	if r := t.request; r.posted() {
		d.Serial, d.Site, d.IssuedAt = r.id, r.posting.Site, r.posting.IssuedAt
		d.Awaited, d.Waited, d.Expired = r.awaited, r.waited(now), r.expired
	}
	return d
}

func (e *Endpoint) notePosted(m *Message, posting *Posting) {
	if posting.Context != nil {
		all, last := &e.requests, &e.requests.lastPosted
		all.posts++
		last.Send, last.Tag, last.Peer, last.Digest = m.Send, m.Tag, m.Peer, m.Digest
		all.lastSite, all.lastIssuedAt = posting.Site, posting.IssuedAt
	}
}

func (e *Endpoint) unexpectedBacklogs() (backlogs []coll.Backlog) {
	for i := 0; e.numUnexpected > 0 && i < len(e.links); i++ {
		if l := e.links[i]; l != nil && l.in.numUnexpected > 0 {
			backlogs = append(backlogs, coll.Backlog{Peer: l.rank, Count: l.in.numUnexpected, Example: l.sendOf(l.in.unexpected.oldest())})
		}
	}
	return backlogs
}
