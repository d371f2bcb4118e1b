package p2p

import (
	"context"
	"slices"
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

	posting     Posting       // zero unless it was posted
	awaited     bool          // the program waits for it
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

// Start begins the sends and receives among prepared calls. The caller must go on to Wait, and
// may Poll before that.
func (e *Endpoint) Start(w coll.Watchdog, calls []coll.Call) (Handle, error) {
	if len(calls) == 1 && !calls[0].OnGPU {
		m := messageOf(&calls[0])
		return e.PostOne(&m, &notPosted)
	}
	return e.Post(w, calls, &notPosted)
}

var notPosted Posting

// Post begins prepared sends and receives, which then progress by themselves. Unless it fails,
// the endpoint releases their Blocks once they have ended.
func (e *Endpoint) Post(w coll.Watchdog, calls []coll.Call, posting *Posting) (Handle, error) {
	if e.mover != nil && slices.ContainsFunc(calls, sendsFromGPU) {
		if err := e.mover.AwaitKernels(w); err != nil {
			return Handle{}, err
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.refusal(); err != nil {
		return Handle{}, err
	}
	r := e.newRequest(posting, len(calls))
	h := r.handle()
	r.unfinished = 1 // so that it does not finish within the loop
	withCollectives := false
	for i := range calls {
		if !calls[i].Kind.PointToPoint() {
			withCollectives = true
			continue
		}
		m := messageOf(&calls[i])
		e.notePosted(&m, posting)
		e.beginTransfer(r, &m)
	}
	e.countDown(r)
	if h.succeeded() {
		return Handle{}, nil
	}
	if r.posted() || withCollectives { // otherwise the caller's Wait follows at once
		e.handOver()
	}
	return h, nil
}

func sendsFromGPU(c coll.Call) bool { return c.Kind == coll.Send && c.OnGPU }

// PostOne is Post for one message in host memory. If it is posted, it must have no Block. Most short sends need no Request at all.
func (e *Endpoint) PostOne(m *Message, posting *Posting) (h Handle, err error) {
	e.mu.Lock()
	switch err = e.refusal(); {
	case err != nil:
	case m.Send && e.sendShort(m):
		e.notePosted(m, posting)
	default:
		e.notePosted(m, posting)
		r := e.newRequest(posting, 1)
		h = r.handle()
		e.beginTransfer(r, m)
		if h.succeeded() {
			h = Handle{}
		} else if r.posted() {
			e.handOver()
		}
	}
	e.mu.Unlock()
	return h, err
}

func (e *Endpoint) beginTransfer(r *Request, m *Message) {
	r.unfinished++
	r.transfers = r.transfers[:len(r.transfers)+1]
	t := &r.transfers[len(r.transfers)-1]
	t.Message, t.request = *m, r
	t.link, t.offer, t.matched, t.finished = nil, 0, false, false
	if m.Send {
		e.send(t)
	} else {
		e.receive(t)
	}
}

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
	r.awaited, r.awaitedFrom, r.expired = false, 0, false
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

// Wait waits until the calls have ended. It gives up with the error of w, which may be nil.
// The calls then go on, until Abort.
func (h Handle) Wait(w coll.Watchdog) error {
	if !h.Pending() {
		return nil
	}
	e := h.Request.endpoint
	e.mu.Lock()
	err := e.wait(h, w)
	e.mu.Unlock()
	return err
}

func (e *Endpoint) wait(h Handle, w coll.Watchdog) error {
	if h.succeeded() {
		return nil
	}
	r := h.Request
	r.awaited = true
	if !e.progress.driven {
		if err := e.drive(h, w); err != nil || h.succeeded() {
			return err
		}
	}
	r.sleptOn, r.polled = true, r.polled || w != nil
	e.hurryBackground()
	for !h.succeeded() {
		if e.verdict != nil {
			return e.verdict
		}
		r.changed.Wait()
		if w != nil && !h.succeeded() {
			e.mu.Unlock()
			err := w.Err()
			e.mu.Lock()
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// Done returns a channel that is closed once Wait would not block, or nil if that is so already.
func (h Handle) Done() <-chan struct{} {
	if !h.Pending() {
		return nil
	}
	e := h.Request.endpoint
	e.mu.Lock()
	defer e.mu.Unlock()
	if h.succeeded() || e.verdict != nil {
		return nil
	}
	r := h.Request
	if r.done == nil {
		r.done = make(chan struct{})
		r.awaited = true
		e.hurryBackground()
	}
	return r.done
}

// HasPosted reports whether some posted call is unfinished.
func (e *Endpoint) HasPosted() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.ContainsFunc(e.requests.live, (*Request).posted)
}
