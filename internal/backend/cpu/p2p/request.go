package p2p

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/allsum-go/allsum/internal/coll"
)

// A request is the sends and receives that were issued together. Once it has succeeded, it is reused.
type request struct {
	id         uint64 // 0 while it is free
	index      int    // in requests.live
	transfers  []transfer
	unfinished int

	Posting                   // zero unless it was posted
	awaited     bool          // the program waits for it
	awaitedFrom time.Duration // when the flight recorder first saw that; 0 before
	expired     bool

	changed sync.Cond     // its waiters sleep here
	polled  bool          // one of them has a watchdog to ask
	done    chan struct{} // made only if asked for
}

type requests struct {
	live, free []*request
	lastID     uint64
	lastPosted coll.Transfer
}

// A Posting describes calls that were posted.
type Posting struct {
	Context  context.Context // if it ends before they do, the job ends
	Timeout  time.Duration   // from when the program first waits for them; 0 means none
	Site     string
	IssuedAt time.Duration // on the flight recorder's clock
}

func (r *request) posted() bool { return r.Context != nil }

// A Handle stands for sends and receives that have begun. The zero Handle stands for some that have succeeded.
type Handle struct {
	request *request
	id      uint64
}

func (r *request) handle() Handle { return Handle{r, r.id} }

// Pending reports whether the calls were unfinished when the Handle was returned.
func (h Handle) Pending() bool { return h.request != nil }

// succeeded needs the lock.
func (h Handle) succeeded() bool { return h.request == nil || h.request.id != h.id }

// Start begins the sends and receives among prepared calls. The caller must go on to Wait, and
// may Poll before that.
func (e *Endpoint) Start(w coll.Watchdog, calls []coll.Call) (Handle, error) {
	return e.begin(w, calls, &Posting{})
}

// Post begins prepared sends and receives, which then progress by themselves. Unless it fails,
// the endpoint releases their Blocks once they have ended.
func (e *Endpoint) Post(w coll.Watchdog, calls []coll.Call, posting *Posting) (Handle, error) {
	return e.begin(w, calls, posting)
}

func (e *Endpoint) begin(w coll.Watchdog, calls []coll.Call, posting *Posting) (Handle, error) {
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
	r := e.newRequest()
	r.Posting = *posting
	h := r.handle()
	r.transfers = slices.Grow(r.transfers, len(calls)) // so that they do not move
	r.unfinished = 1                                   // so that it does not finish within the loop
	for i := range calls {
		if c := &calls[i]; c.Kind.PointToPoint() {
			e.beginTransfer(r, c)
		}
	}
	if r.posted() && len(calls) > 0 {
		e.noteLastPosted(&r.transfers[len(calls)-1])
	}
	e.countDown(r)
	if h.succeeded() {
		return Handle{}, nil
	}
	if r.posted() || len(r.transfers) < len(calls) { // otherwise the caller's Wait follows at once
		e.handOver()
	}
	return h, nil
}

func sendsFromGPU(c coll.Call) bool { return c.Kind == coll.Send && c.OnGPU }

func (e *Endpoint) beginTransfer(r *request, c *coll.Call) {
	r.unfinished++
	r.transfers = r.transfers[:len(r.transfers)+1]
	t := &r.transfers[len(r.transfers)-1]
	t.request = r
	t.signature = c.Signature
	t.digest = c.MessageDigest()
	t.tag = int32(c.Tag)
	if c.Kind == coll.Send {
		t.setBuffer(&c.Src)
		e.send(t)
	} else {
		t.setBuffer(&c.Dst)
		t.source = c.Source
		e.receive(t)
	}
}

func (e *Endpoint) newRequest() *request {
	all := &e.requests
	var r *request
	if last := len(all.free) - 1; last >= 0 {
		r, all.free = all.free[last], all.free[:last]
	} else {
		r = &request{changed: sync.Cond{L: &e.mu}}
	}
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

func (e *Endpoint) countDown(r *request) {
	r.unfinished--
	if r.unfinished == 0 {
		e.finish(r)
	}
}

// finish ends a request that has succeeded, and frees it.
func (e *Endpoint) finish(r *request) {
	r.end()
	all := &e.requests
	last := all.live[len(all.live)-1]
	last.index = r.index
	all.live[r.index] = last
	all.live = all.live[:len(all.live)-1]
	all.free = append(all.free, r)
	e.progress.finished++
	e.progress.moved = true

	clear(r.transfers)
	r.transfers = r.transfers[:0]
	r.id = 0
	r.Posting = Posting{}
	r.awaited, r.awaitedFrom, r.expired = false, 0, false
	r.polled, r.done = false, nil
}

// end lets go of a request's buffers, and wakes those who wait for it.
func (r *request) end() {
	for i := range r.transfers {
		if block := r.transfers[i].buf.Block; block != nil && r.posted() {
			block.Release()
		}
	}
	if r.done != nil {
		close(r.done)
	}
	r.changed.Broadcast()
}

// Wait waits until the calls have ended. It gives up with the error of w, which may be nil.
// The calls then go on, until Abort.
func (e *Endpoint) Wait(h Handle, w coll.Watchdog) error {
	if !h.Pending() {
		return nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.wait(h, w)
}

func (e *Endpoint) wait(h Handle, w coll.Watchdog) error {
	if h.succeeded() {
		return nil
	}
	r := h.request
	r.awaited = true
	if !e.progress.driven {
		if err := e.drive(h, w); err != nil || h.succeeded() {
			return err
		}
	}
	r.polled = r.polled || w != nil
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
func (e *Endpoint) Done(h Handle) <-chan struct{} {
	e.mu.Lock()
	defer e.mu.Unlock()
	if h.succeeded() || e.verdict != nil {
		return nil
	}
	r := h.request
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
	return slices.ContainsFunc(e.requests.live, (*request).posted)
}
