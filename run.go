package allsum

import (
	"context"
	"errors"
	"strings"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/job/monitor"
)

// run carries out prepared calls, and releases them.
func (g *Group) run(ctx context.Context, batch []coll.Call) error {
	g.watch.ctx = ctx
	err := g.watch.Err()
	if err == nil {
		g.ledger.Begin(batch)
		err = g.backend.Run(&g.watch, batch)
	} else if errors.Is(err, context.DeadlineExceeded) && g.job.roster.Verdict() == nil {
		err = errLate
	}
	if err == nil {
		g.ledger.End()
	} else {
		err = g.fail(g.watch.ctx, err)
	}
	g.watch.ctx = nil
	release(batch)
	return err
}

// errLate says that this rank came to a call with no time left, which is no
// fault of those that it would have waited for.
var errLate = errors.New("its context's deadline had passed before the call")

// A watch implements coll.Watch.
type watch struct {
	*Group
	ctx context.Context
}

func (w *watch) Err() error {
	if f := w.job.roster.Verdict(); f != nil {
		return f
	}
	if ended := w.queue.ended.Load(); ended != nil {
		w.ctx = *ended
	}
	return w.ctx.Err()
}

func (w *watch) Blocked(sends, recvs []int) { w.ledger.Blocked(sends, recvs) }
func (w *watch) Next(tag uint64)            { w.ledger.Next(tag) }

// fail ends the job over an error in this group, and returns the verdict. Links
// are torn down only then, so that no peer takes that for the cause.
func (g *Group) fail(ctx context.Context, err error) error {
	f := g.job.roster.Verdict()
	if f == nil {
		f = g.job.roster.Report(g.complaint(ctx, err))
	}
	if g.backend != nil {
		g.backend.Abort()
	}
	if f == nil {
		return &Error{Rank: g.job.Rank, Err: ErrClosed}
	}
	return verdictError(g.job.Rank, f)
}

// complain ends the job over an error in this group, and tears nothing down.
func (g *Group) complain(err error) {
	_ = g.job.roster.Report(g.complaint(context.Background(), err)) // calls return the verdict
}

// complaint says what an error shows, without blaming any other rank.
func (g *Group) complaint(ctx context.Context, err error) monitor.Symptom {
	c := monitor.Symptom{Reason: fault.Failed, Peer: g.job.Rank, Group: g.id, Text: err.Error(), Cause: err}
	if peer, ok := errors.AsType[*coll.PeerError](err); ok {
		c.Peer = g.members[peer.Peer]
	}
	switch ended := ctx.Err(); {
	case errors.Is(err, errLate):
		c.Reason, c.Deadline = fault.Aborted, true
	case errors.Is(ended, context.DeadlineExceeded) && errors.Is(err, ended):
		c.Reason, c.Deadline, c.Cause = fault.Timeout, !errors.Is(context.Cause(ctx), ErrTimeout), nil
	case ended != nil && errors.Is(err, ended):
		c.Reason, c.Cause, c.Text = fault.Canceled, context.Cause(ctx), context.Cause(ctx).Error()
	case errors.Is(err, ErrMismatch):
		c.Reason, c.Text = fault.Mismatch, strings.TrimPrefix(c.Text, ErrMismatch.Error()+": ")
	case errors.Is(err, ErrPeerLost):
		c.Reason, c.Text = fault.LinkBroken, strings.TrimPrefix(c.Text, ErrPeerLost.Error()+": ")
	case errors.Is(err, coll.ErrUnavailable):
		c.Reason = fault.Unavailable
	}
	return c
}
