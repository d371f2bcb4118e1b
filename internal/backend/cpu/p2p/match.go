package p2p

import (
	"fmt"

	"github.com/allsum-go/allsum/internal/coll"
)

// receive gives a receive the oldest message that fits it, or else leaves it for one to come.
func (e *Endpoint) receive(r *transfer) {
	if r.Peer != coll.AnyRank {
		r.link = e.link(r.Peer)
		r.link.in.receives++
	}
	if a := e.takeUnexpected(r); a != nil {
		l := a.link
		e.match(r, a)
		if l.pipe != nil && e.err == nil {
			l.sendReceipt()
			e.activate(l)
		}
		return
	}
	e.order++
	r.order = e.order
	if r.link != nil {
		r.link.in.posted.at(r.Tag).push(r)
		e.activate(r.link)
		return
	}
	e.wildcards.at(r.Tag).push(r)
	e.numWildcards++
	if e.numWildcards == 1 {
		for rank := range e.links {
			e.activate(e.link(rank))
		}
	}
}

func (e *Endpoint) takeUnexpected(r *transfer) *transfer {
	if e.numUnexpected == 0 {
		return nil
	}
	candidates := e.links
	if r.link != nil {
		candidates = e.links[r.link.rank:][:1]
	}
	var oldest *transfer
	for _, l := range candidates {
		if l != nil && l.in.numUnexpected > 0 {
			oldest = older(oldest, l.in.unexpected.at(r.Tag).first)
		}
	}
	if oldest == nil {
		return nil
	}
	e.numUnexpected--
	oldest.link.in.numUnexpected--
	return oldest.link.in.unexpected.at(r.Tag).pop()
}

// arrive gives a message to the oldest receive that fits it, and reports whether there was one.
// If not, it keeps the message. That is an arrival, or a send to this rank itself.
func (e *Endpoint) arrive(a *transfer) bool {
	in := &a.link.in
	receives := in.posted.at(a.Tag)
	if e.numWildcards > 0 {
		if wildcards := e.wildcards.at(a.Tag); older(receives.first, wildcards.first) != receives.first {
			receives = wildcards
			e.numWildcards--
		}
	}
	if receives.first != nil {
		e.match(receives.pop(), a)
		return true
	}
	e.order++
	a.order = e.order
	in.unexpected.at(a.Tag).push(a)
	in.numUnexpected++
	e.numUnexpected++
	return false
}

func (e *Endpoint) sendToSelf(t *transfer) {
	t.link.in.arrived++
	t.number = t.link.in.arrived
	e.arrive(t)
}

// match joins a receive with its message.
func (e *Endpoint) match(r, a *transfer) {
	l := a.link
	if r.link == nil {
		r.link = l
		l.in.receives++
	}
	r.matched = true
	if r.Source != nil {
		*r.Source = l.rank
	}
	switch {
	case a.Digest != r.Digest:
		l.fail(mismatch(r, a))
		l.in.current = nil
	case l.pipe == nil:
		r.ownSend, r.location = a, a.location
		e.copyOwn(r)
	default:
		l.takeOver(r, a)
		e.freeArrival(a)
	}
}

func mismatch(r, a *transfer) error {
	sent, wanted := a.link.sendOf(a), a.link.sendOf(r)
	return fmt.Errorf("%w: the %s differs in message %d: %v meets %v", coll.ErrMismatch, sent.Differs(wanted), a.number, sent, r.signature())
}

// sendOf returns the peer's send that has a transfer's digest and tag.
func (l *link) sendOf(t *transfer) coll.Signature {
	return coll.SendOf(t.Digest, l.endpoint.cfg.Rank, int(t.Tag))
}
