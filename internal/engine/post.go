package engine

import (
	"context"
	"errors"
	"sync"

	"github.com/allsum-go/allsum/internal/backend/cpu/p2p"
	"github.com/allsum-go/allsum/internal/coll"
)

// postBatches has the memory in which Post checks its calls. Any goroutine may post at any time.
var postBatches = sync.Pool{New: func() any { return &batch{posted: true} }}

// Post begins sends and receives that progress apart from all other calls.
func (g *Group) Post(ctx context.Context, calls []Call) Work {
	j := g.job
	switch {
	case ctx == nil:
		return Refused(j.argumentError("", errNilContext))
	case j.torchPeers:
		return Refused(j.argumentError("post", errNeedsAllsum))
	case g.closing.Load() || j.monitor.Verdict() != nil:
		return Refused(g.Err())
	}
	b := postBatches.Get().(*batch)
	defer postBatches.Put(b)
	if err := g.prepare(b, calls); err != nil {
		return Refused(err)
	}
	posting := p2p.Posting{Context: ctx, Timeout: j.timeoutOf(ctx), IssuedAt: g.recorder.Clock()}
	if j.CallSites {
		posting.Site = g.callSites.find(1)
	}
	w := Work{group: g, source: g.source(b), options: optionsOf(ctx)}
	err := lateIfExpired(ctx.Err())
	if err == nil {
		w.posted, err = g.messages.Post(g.postWatchdog(ctx), b.calls, &posting)
	}
	if err == nil {
		clear(b.calls) // their Blocks are now the endpoint's to release
		return w
	}
	release(b.calls)
	if errors.Is(err, coll.ErrClosed) {
		return Refused(g.Err())
	}
	return Refused(g.endJob(ctx, err))
}

// postWatchdog returns the watchdog for Post's only wait, which is for the kernels on a shared GPU.
func (g *Group) postWatchdog(ctx context.Context) coll.Watchdog {
	if g.messages.Mover() == nil {
		return nil
	}
	return &watchdog{comm: &g.communicator, ctx: ctx}
}

// A messageJob implements p2p.Job.
type messageJob struct{ comm *communicator }

func (m messageJob) Verdict() error                            { return m.comm.job.verdict() }
func (m messageJob) Fail(ctx context.Context, err error) error { return m.comm.endJob(ctx, err) }
