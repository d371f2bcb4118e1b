package p2p

import (
	"slices"

	"github.com/allsum-go/allsum/internal/coll"
)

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

// HasPosted reports whether some posted call is unfinished.
func (e *Endpoint) HasPosted() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.ContainsFunc(e.requests.live, (*Request).posted)
}
