package p2p

import (
	"slices"

	"github.com/allsum-go/allsum/internal/coll"
)

// Run carries out prepared sends and receives. It gives up with the error of w.
func (e *Endpoint) Run(w coll.Watchdog, calls []coll.Call) error {
	if err := e.awaitKernels(w, calls); err != nil {
		return err
	}
	e.mu.Lock()
	var h Handle
	err := e.refusal()
	switch {
	case err != nil:
	case len(calls) == 1 && !calls[0].OnGPU:
		m := messageOf(&calls[0])
		h = e.beginOne(&m, &notPosted)
	default:
		h = e.begin(calls, &notPosted)
	}
	if h.Pending() {
		err = e.wait(h, w)
	}
	e.mu.Unlock()
	return err
}

var notPosted Posting

// Start begins the sends and receives among prepared calls, which then progress by themselves.
// The caller must go on to Wait, and may Poll before that.
func (e *Endpoint) Start(w coll.Watchdog, calls []coll.Call) (Handle, error) {
	return e.Post(w, calls, &notPosted)
}

// Post is Start for calls that the program may never wait for. Unless it fails, the endpoint
// releases their Blocks once they have ended.
func (e *Endpoint) Post(w coll.Watchdog, calls []coll.Call, posting *Posting) (Handle, error) {
	if err := e.awaitKernels(w, calls); err != nil {
		return Handle{}, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.refusal(); err != nil {
		return Handle{}, err
	}
	h := e.begin(calls, posting)
	if h.Pending() {
		e.handOver()
	}
	return h, nil
}

// PostOne is Post for one message of a slice.
func (e *Endpoint) PostOne(m *Message, posting *Posting) (h Handle, err error) {
	e.mu.Lock()
	if err = e.refusal(); err == nil {
		h = e.beginOne(m, posting)
	}
	if h.Pending() {
		e.handOver()
	}
	e.mu.Unlock()
	return h, err
}

func (e *Endpoint) awaitKernels(w coll.Watchdog, calls []coll.Call) error {
	if e.mover == nil || !slices.ContainsFunc(calls, sendsFromGPU) {
		return nil
	}
	return e.mover.AwaitKernels(w)
}

func sendsFromGPU(c coll.Call) bool { return c.Kind == coll.Send && c.OnGPU }

// begin returns the zero Handle if the calls have succeeded already.
func (e *Endpoint) begin(calls []coll.Call, posting *Posting) Handle {
	r := e.newRequest(posting, len(calls))
	h := r.handle()
	r.unfinished = 1 // so that it does not finish within the loop
	for i := range calls {
		if calls[i].Kind.PointToPoint() {
			m := messageOf(&calls[i])
			e.beginMessage(r, &m)
		}
	}
	e.countDown(r)
	if h.succeeded() {
		return Handle{}
	}
	return h
}

// beginOne is begin for one message in host memory. Most short sends need no Request at all.
func (e *Endpoint) beginOne(m *Message, posting *Posting) Handle {
	e.notePosted(m, posting)
	if m.Send && e.sendShort(m) {
		return Handle{}
	}
	r := e.newRequest(posting, 1)
	h := r.handle()
	e.beginTransfer(r, m)
	if h.succeeded() {
		return Handle{}
	}
	return h
}

func (e *Endpoint) beginMessage(r *Request, m *Message) {
	e.notePosted(m, &r.posting)
	if !m.Send || m.onGPU() || !e.sendShort(m) {
		e.beginTransfer(r, m)
	} else if m.Block != nil && r.posted() {
		m.Block.Release()
	}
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

// HasPosted reports whether some posted call is unfinished.
func (e *Endpoint) HasPosted() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.ContainsFunc(e.requests.live, (*Request).posted)
}
