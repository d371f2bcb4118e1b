package engine

import (
	"context"
	"time"

	"github.com/allsum-go/allsum/internal/backend/cpu/p2p"
)

// A Work stands for calls that were started or posted. It has four words, which is the most
// that Go keeps in registers. If it has neither a task nor a request, the calls have succeeded.
type Work struct {
	task    *task
	request *p2p.Request
	number  uint64 // tasks and requests are reused, and this tells which use is meant
	source  *int   // see communicator.source
}

// Refused returns the Work of calls that never began.
func Refused(err error) Work {
	return Work{task: &task{queue: &queue{finished: 1, err: err}}, number: 1}
}

func (w Work) posted() p2p.Handle { return p2p.Handle{Request: w.request, ID: w.number} }

// Wait waits until the calls are done, and returns what Do would have.
func (w Work) Wait() error {
	if w.task != nil {
		return w.task.wait(w.number)
	}
	return w.posted().Wait(nil)
}

// Await is the Wait of one of the group's Works, with a context, which may have [CallOptions].
// If that ends first, the job ends.
//
// Started calls that have not begun run on the caller's goroutine.
func (g *Group) Await(ctx context.Context, w Work) error {
	if w.Finished() {
		return w.Wait()
	}
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, func() {
			w.posted().Expire()
			g.report(contextError{ctx})
		})()
	}
	interrupt := interruptOf(ctx)
	if w.task != nil && g.runUpTo(w.number, interrupt) {
		return w.Wait()
	}
	if err := w.waitWith(&watchdog{comm: &g.communicator, ctx: background, interrupt: interrupter{hook: interrupt}}); err != nil {
		g.report(err)
	}
	return w.Wait()
}

// Finished reports whether Wait would not block. Unlike Done, it does not count as waiting.
func (w Work) Finished() bool {
	if w.task != nil {
		return w.task.finished(w.number)
	}
	return w.posted().Finished()
}

// waitWith is Wait, but gives up with the error of a watchdog. The calls then go on.
func (w Work) waitWith(watchdog *watchdog) error {
	if w.task == nil {
		return w.posted().Wait(watchdog)
	}
	if err := awaitChannel(w.Done(), watchdog); err != nil {
		return err
	}
	return w.Wait()
}

func awaitChannel(done <-chan struct{}, w *watchdog) error {
	tick := time.NewTicker(InterruptInterval)
	defer tick.Stop()
	for {
		if err := w.Err(); err != nil {
			return err
		}
		select {
		case <-done:
			return nil
		case <-tick.C:
		}
	}
}

// Done returns a channel that is closed once Wait would not block.
func (w Work) Done() <-chan struct{} {
	done := w.posted().Done()
	if w.task != nil {
		done = w.task.doneChannel(w.number)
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
func (w Work) Source() int {
	if w.Wait() != nil || w.source == nil {
		return -1
	}
	return *w.source
}

// OnDone calls f with the result of Wait, on a goroutine of its own. So f may block, and may
// issue calls. As with Done, the timeout of posted calls begins now.
func (w Work) OnDone(f func(error)) {
	done := w.Done()
	go func() {
		<-done
		f(w.Wait())
	}()
}
