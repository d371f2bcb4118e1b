package engine

import (
	"context"
	"errors"
	"strings"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/job/monitor"
)

// runNow checks and runs a call of the engine's own, while no other is queued.
func (c *communicator) runNow(ctx context.Context, call Call) error {
	if err := c.prepare(&c.batch, []Call{call}); err != nil {
		return err
	}
	return c.run(ctx, c.batch.calls)
}

// run records prepared calls, has the backend carry them out, and releases them.
func (c *communicator) run(ctx context.Context, calls []coll.Call) error {
	err := c.recordAndRun(ctx, calls)
	release(calls)
	return err
}

func (c *communicator) recordAndRun(ctx context.Context, calls []coll.Call) error {
	c.watchdog.ctx = ctx
	err := c.watchdog.Err()
	if err == nil {
		c.recorder.Begin(calls, c.job.timeoutOf(ctx))
		err = c.backend.Run(&c.watchdog, calls)
	} else {
		err = lateIfExpired(err)
	}
	if err == nil {
		c.recorder.End()
	} else {
		err = c.fail(c.watchdog.ctx, err)
	}
	c.watchdog.ctx = nil
	return err
}

// errLate says that this rank came to a call with no time left, which is not the
// fault of the ranks that it would have waited for.
var errLate = errors.New("its context's deadline had passed before the call")

// lateIfExpired takes the error of a context before a call.
func lateIfExpired(err error) error {
	if err != nil && errors.Is(err, context.DeadlineExceeded) {
		return errLate
	}
	return err
}

var background = context.Background()

// A watchdog implements coll.Watchdog.
type watchdog struct {
	comm      *communicator
	ctx       context.Context
	interrupt interrupter
}

// A contextError is the error of a context that has ended. It has the context, for its cause.
type contextError struct{ ctx context.Context }

func (e contextError) Error() string { return e.ctx.Err().Error() }
func (e contextError) Unwrap() error { return e.ctx.Err() }

func (w *watchdog) Err() error {
	if f := w.comm.job.monitor.Verdict(); f != nil {
		return f
	}
	if expired := w.comm.expired.Load(); expired != nil {
		w.ctx = *expired
	}
	if w.interrupt.hook != nil {
		if canceled := w.interrupt.poll(); canceled != nil {
			w.ctx = canceled
		}
	}
	if w.ctx.Err() != nil {
		return contextError{w.ctx}
	}
	return nil
}

func (w *watchdog) Next(digest uint64) { w.comm.recorder.Next(digest) }

// watchQueued makes the end of a queued call's context end the running calls too.
func (c *communicator) watchQueued(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { c.expired.CompareAndSwap(nil, &ctx) })
}

// fail ends the job because of an error in this communicator, and returns the
// verdict. Only then does it close the data connections, so that no peer takes
// their closing for the cause.
func (c *communicator) fail(ctx context.Context, err error) error {
	err = c.endJob(ctx, err)
	if c.backend != nil {
		c.backend.Abort()
	}
	return err
}

// endJob is fail, but leaves the backend alone. So it is safe from any goroutine.
func (c *communicator) endJob(ctx context.Context, err error) error {
	f := c.job.monitor.Verdict()
	if f == nil {
		f = c.job.monitor.Report(c.symptom(ctx, err))
	}
	if f == nil {
		return c.job.closedError()
	}
	return c.job.verdictError(f)
}

// report is endJob for those who need no result, since later calls return the verdict.
func (c *communicator) report(err error) { _ = c.endJob(background, err) }

// symptom says what an error shows, without blaming any other rank.
func (c *communicator) symptom(ctx context.Context, err error) monitor.Symptom {
	s := monitor.Symptom{Reason: fault.Failed, Peer: c.job.Rank, Group: c.id, Text: err.Error(), Cause: err}
	if peer, ok := errors.AsType[*coll.PeerError](err); ok {
		s.Peer = c.members[peer.Peer]
	}
	if e, ok := errors.AsType[contextError](err); ok {
		ctx = e.ctx
	}
	ctxErr := ctx.Err()
	fromContext := ctxErr != nil && errors.Is(err, ctxErr)
	switch {
	case errors.Is(err, errLate):
		s.Reason = fault.Aborted
		s.Deadline = true
	case fromContext && errors.Is(ctxErr, context.DeadlineExceeded):
		s.Reason = fault.Timeout
		s.Deadline = !errors.Is(context.Cause(ctx), coll.ErrTimeout) // see withTimeout
		s.Cause = nil
	case fromContext:
		s.Reason = fault.Canceled
		s.Cause = context.Cause(ctx)
		s.Text = s.Cause.Error()
	case errors.Is(err, coll.ErrMismatch):
		s.Reason = fault.Mismatch
		s.Text = withoutKind(err, coll.ErrMismatch)
	case errors.Is(err, coll.ErrPeerLost):
		s.Reason = fault.LinkBroken
		s.Text = withoutKind(err, coll.ErrPeerLost)
	case errors.Is(err, coll.ErrUnavailable):
		s.Reason = fault.Unavailable
	}
	return s
}

// withoutKind returns an error's text without the kind, which the verdict adds again.
func withoutKind(err, kind error) string { return strings.TrimPrefix(err.Error(), kind.Error()+": ") }
