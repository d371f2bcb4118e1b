package p2p

import "github.com/allsum-go/allsum/internal/coll"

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
	r.awaited = coll.ByWait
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

// Finished reports whether Wait would not block.
func (h Handle) Finished() bool {
	if !h.Pending() {
		return true
	}
	e := h.Request.endpoint
	e.mu.Lock()
	defer e.mu.Unlock()
	return h.succeeded() || e.verdict != nil
}

// Expire notes that the time of the calls is up, so that the verdict is about them.
func (h Handle) Expire() {
	if !h.Pending() {
		return
	}
	e := h.Request.endpoint
	e.mu.Lock()
	defer e.mu.Unlock()
	if !h.succeeded() {
		h.Request.expired = true
	}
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
		r.awaited = max(r.awaited, coll.ByDone)
		e.hurryBackground()
	}
	return r.done
}
