package p2p

import (
	"context"
	"sync"
	"time"

	"github.com/allsum-go/allsum/internal/coll"
)

// A Request is the sends and receives that were issued together. Once it has succeeded, it is reused.
type Request struct {
	endpoint   *Endpoint
	id         uint64 // 0 while it is free
	index      int    // in requests.live
	transfers  []transfer
	unfinished int

	posting     Posting // zero unless it was posted
	awaited     coll.Awaited
	awaitedFrom time.Duration // when the flight recorder first saw that; 0 before
	expired     bool

	changed sync.Cond     // its waiters sleep here
	sleptOn bool          // one has
	polled  bool          // one of them has a watchdog to ask
	done    chan struct{} // made only if asked for
}

type requests struct {
	live, free []*Request
	lastID     uint64

	posts        uint64  // counts the posted calls
	lastPosted   Message // without its buffer
	lastSite     string
	lastIssuedAt time.Duration
}

// A Posting describes calls that were posted.
type Posting struct {
	Context  context.Context // if it ends before they do, the job ends
	Timeout  time.Duration   // from when the program first waits for them; 0 means none
	Site     string
	IssuedAt time.Duration // on the flight recorder's clock
}

func (r *Request) posted() bool { return r.posting.Context != nil }

// A Handle stands for sends and receives that have begun. The zero Handle stands for some that have succeeded.
type Handle struct {
	Request *Request
	ID      uint64
}

func (r *Request) handle() Handle { return Handle{r, r.id} }

// Pending reports whether the calls were unfinished when the Handle was returned.
func (h Handle) Pending() bool { return h.Request != nil }

// succeeded needs the lock.
func (h Handle) succeeded() bool { return h.Request == nil || h.Request.id != h.ID }

// newRequest returns one with room for so many transfers, which therefore never move.
func (e *Endpoint) newRequest(posting *Posting, transfers int) *Request {
	all := &e.requests
	var r *Request
	if last := len(all.free) - 1; last >= 0 {
		r, all.free = all.free[last], all.free[:last]
	} else {
		r = &Request{endpoint: e, changed: sync.Cond{L: &e.mu}}
	}
	if cap(r.transfers) < transfers {
		r.transfers = make([]transfer, 0, transfers)
	}
	r.posting = *posting
	all.lastID++
	r.id = all.lastID
	r.index = len(all.live)
	all.live = append(all.live, r)
	return r
}

// complete notes that a send or a receive has succeeded. The transfer may then be reused.
func (e *Endpoint) complete(t *transfer) {
	t.finished = true
	e.countDown(t.request)
}

func (e *Endpoint) countDown(r *Request) {
	r.unfinished--
	if r.unfinished == 0 {
		e.finish(r)
	}
}

// finish ends a request that has succeeded, and frees it.
func (e *Endpoint) finish(r *Request) {
	r.end()
	all := &e.requests
	last := all.live[len(all.live)-1]
	last.index = r.index
	all.live[r.index] = last
	all.live = all.live[:len(all.live)-1]
	all.free = append(all.free, r)
	e.progress.finished++
	e.progress.moved = true

	r.transfers = r.transfers[:0]
	r.id = 0
	r.posting.Context = nil
	r.awaited, r.awaitedFrom, r.expired = coll.NotAwaited, 0, false
	r.sleptOn, r.polled, r.done = false, false, nil
}

// end lets go of a request's buffers, and wakes those who wait for it.
func (r *Request) end() {
	for i := range r.transfers {
		t := &r.transfers[i]
		if t.Block != nil && r.posted() {
			t.Block.Release()
		}
		t.Body, t.Block, t.Source, t.ownSend = nil, nil, nil, nil
	}
	if r.done != nil {
		close(r.done)
	}
	if r.sleptOn {
		r.changed.Broadcast()
	}
}
