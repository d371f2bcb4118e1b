package p2p

import "github.com/allsum-go/allsum/internal/coll"

// This file copies messages from a sender's buffer: this rank's own, or one on a shared GPU.
// That can take long. So it is done without the lock, and by a goroutine that no other message needs.

// maxCopyUnderLock is the longest message to this rank itself that is copied at once.
const maxCopyUnderLock = 64 << 10

func (e *Endpoint) copyOwn(r *transfer) {
	// Without a mover, the GPU backend copies a message on the GPU.
	if len(r.Body) > maxCopyUnderLock || r.onGPU() && e.mover != nil {
		e.copies.push(r)
		return
	}
	copy(r.Body, r.ownSend.Body)
	e.copied(r)
}

func (e *Endpoint) mayCopy() bool { return e.copies.first != nil && !e.copying && e.err == nil }

// nextCopyIsFor reports whether some calls need the next copy, and it can begin.
func (e *Endpoint) nextCopyIsFor(h Handle) bool {
	r := e.copies.first
	return e.mayCopy() && (r.request == h.Request || r.ownSend != nil && r.ownSend.request == h.Request)
}

// startCopier leaves the copies to a goroutine of their own.
func (e *Endpoint) startCopier() {
	if !e.mayCopy() {
		return
	}
	e.copying = true
	e.background.running.Go(func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.copying = false
		for e.mayCopy() {
			e.copyNext(nil)
		}
	})
}

// copyNext makes one copy, and gives up the lock meanwhile. One on the GPU ends early if w, which may be nil, fails.
func (e *Endpoint) copyNext(w coll.Watchdog) {
	if w == nil {
		w = verdictWatchdog{e.cfg.Job}
	}
	r := e.copies.pop()
	e.copying = true
	e.mu.Unlock()
	var err error
	if r.onGPU() {
		err = e.mover.Receive(w, r.gpuBuffer(), r.link.rank, r.location)
	} else {
		coll.Copy(r.Body, r.ownSend.Body)
	}
	e.mu.Lock()
	e.copying = false
	if err != nil {
		r.link.fail(err)
	} else if e.err == nil {
		e.copied(r)
	}
}

func (e *Endpoint) copied(r *transfer) {
	l := r.link
	if send := r.ownSend; send != nil {
		l.in.receives--
		e.complete(send)
		e.complete(r)
		return
	}
	// The empty body will prove that the sender had not failed and changed its buffer meanwhile.
	l.want(r)
	l.sendReceipt()
}

// A verdictWatchdog gives up once the job has a verdict.
type verdictWatchdog struct{ job Job }

func (w verdictWatchdog) Err() error { return w.job.Verdict() }
func (verdictWatchdog) Next(uint64)  {}
