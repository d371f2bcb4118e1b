package engine

import (
	"time"

	"github.com/allsum-go/allsum/internal/backend/cpu/p2p"
)

// A Work stands for calls that were started or posted. Tasks and requests are reused, so it
// also has the number that tells its own use of one.
type Work struct {
	group   *Group
	task    *task // of started calls
	number  uint64
	posted  p2p.Handle
	source  *int // see communicator.source
	options *CallOptions
	err     error // if the calls never began
}

// Refused returns the Work of calls that never began.
func Refused(err error) Work { return Work{err: err} }

// Wait waits until the calls are done, and returns what Do would have.
func (w *Work) Wait() error {
	switch {
	case w.task == nil && !w.posted.Pending():
		return w.err
	case w.options != nil && w.options.Interrupt != nil:
		return w.waitInterruptibly()
	case w.task != nil:
		return w.group.queue.wait(w.task, w.number)
	}
	return w.group.messages.Wait(w.posted, nil)
}

func (w *Work) waitInterruptibly() error {
	g := w.group
	watchdog := &watchdog{comm: &g.communicator, ctx: background, interrupt: interrupter{hook: w.options.Interrupt}}
	if w.task == nil {
		if err := g.messages.Wait(w.posted, watchdog); err != nil {
			g.report(err)
		}
		return g.messages.Wait(w.posted, nil)
	}
	tick := time.NewTicker(interruptInterval)
	defer tick.Stop()
	for done := w.Done(); ; {
		if err := watchdog.Err(); err != nil {
			g.report(err)
			return g.queue.wait(w.task, w.number)
		}
		select {
		case <-done:
			return g.queue.wait(w.task, w.number)
		case <-tick.C:
		}
	}
}

// Done returns a channel that is closed once Wait would not block.
func (w *Work) Done() <-chan struct{} {
	var done <-chan struct{}
	if w.task != nil {
		done = w.group.queue.done(w.task, w.number)
	} else if w.posted.Pending() {
		done = w.group.messages.Done(w.posted)
	}
	if done == nil {
		return alreadyDone
	}
	return done
}

var alreadyDone = func() chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}()

// Source waits, and returns the sender of the first receive. It returns -1 if there is none, or the calls failed.
func (w *Work) Source() int {
	if w.Wait() != nil || w.source == nil {
		return -1
	}
	return *w.source
}

// OnDone calls f with the result of Wait, on a goroutine of its own. So f may block, and may
// issue calls. As with Done, the timeout of posted calls begins now.
func (w *Work) OnDone(f func(error)) {
	work, done := *w, w.Done()
	work.options = nil
	go func() {
		<-done
		f(work.Wait())
	}()
}
