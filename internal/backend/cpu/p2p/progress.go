package p2p

import (
	"github.com/allsum-go/allsum/internal/backend/cpu/spin"
	"github.com/allsum-go/allsum/internal/coll"
)

// progress is the state of the polling.
type progress struct {
	rounds   uint64 // of any goroutine
	finished uint64 // counts the requests that have succeeded

	driven bool        // a waiting goroutine is polling
	waiter spin.Waiter // belongs to that goroutine

	// These are about the last round.
	moved                        bool
	onShm, onSockets, connecting bool // what it left unfinished
}

// round does what can be done without waiting, and reports whether anything moved.
func (e *Endpoint) round() (moved bool) {
	p := &e.progress
	p.rounds++
	e.cfg.TCP.NewRound()
	p.moved, p.onShm = false, false
	if e.numWildcards > 0 && len(e.active) > 1 { // the peers take turns at being first
		other := p.rounds % uint64(len(e.active))
		e.active[0], e.active[other] = e.active[other], e.active[0]
	}
	for i := 0; i < len(e.active) && e.err == nil; {
		l := e.active[i]
		if l.sending() {
			l.progressSends()
		}
		l.progressReceives()
		if l.sending() || l.receiving() || l.owesReceipt() {
			p.onShm = p.onShm || l.shared != nil
			i++
			continue
		}
		l.active = false
		last := len(e.active) - 1
		e.active[i] = e.active[last]
		e.active = e.active[:last]
	}
	p.onSockets, p.connecting = e.cfg.TCP.Blocked()
	if e.closing != nil && e.err == nil {
		e.tryClose()
	}
	return p.moved
}

// drive polls until the calls have ended, or it is time to sleep. It returns only the error of w, which may be nil.
func (e *Endpoint) drive(h Handle, w coll.Watchdog) (err error) {
	p := &e.progress
	p.driven = true
	p.waiter.Reset()
	for goOn := true; goOn && err == nil && e.err == nil; {
		moved := e.round()
		if e.copies.first != nil && !h.succeeded() {
			if !e.copyWhileDriving(h, w) {
				return nil
			}
		}
		if h.succeeded() {
			break
		}
		// A receive from any rank also waits for peers that never connect.
		onSockets, connecting := p.onSockets, p.connecting && e.numWildcards == 0
		e.mu.Unlock()
		if moved {
			p.waiter.Reset()
		} else {
			goOn = p.waiter.Spin(onSockets, connecting)
		}
		if w != nil && (moved || p.waiter.Long() || !goOn) {
			err = w.Err()
		}
		e.mu.Lock()
		goOn = goOn && !h.succeeded()
	}
	p.driven = false
	e.handOver()
	return err
}

// copyWhileDriving makes the next copy if the calls need it, and meanwhile lets others poll.
// It reports false if one of them is still polling then.
func (e *Endpoint) copyWhileDriving(h Handle, w coll.Watchdog) bool {
	if !e.nextCopyIsFor(h) {
		e.startCopier()
		return true
	}
	e.progress.driven = false
	if len(e.requests.live) > 1 {
		e.handOver()
	}
	e.copyNext(w)
	if e.progress.driven {
		return false
	}
	e.progress.driven = true
	e.progress.waiter.Reset()
	return true
}

// Poll does what can be done without waiting, and reports whether anything moved. It makes the
// Handle zero once its calls have succeeded. Wait returns any error.
func (e *Endpoint) Poll(h *Handle) (moved bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.err == nil && !h.succeeded() {
		moved = e.round()
		e.startCopier()
		e.handOver()
	}
	if h.succeeded() {
		*h = Handle{}
	}
	return moved
}
