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
	posting := p2p.Posting{Context: ctx, Timeout: j.timeoutOf(ctx), IssuedAt: g.recorder.Clock()}
	if j.CallSites {
		posting.Site = g.callSites.find(1)
	} else if options := optionsOf(ctx); options != nil {
		posting.Site = options.Site
	}
	var m p2p.Message
	if len(calls) != 1 || ctx.Err() != nil || !calls[0].simpleMessage(&m, len(g.members)) {
		return g.postBatch(calls, &posting)
	}
	h, err := g.messages.PostOne(&m, &posting)
	if err != nil {
		return g.failPost(ctx, err)
	}
	w := Work{request: h.Request, number: h.ID}
	if !m.Send {
		w.source = &g.ranks[m.Peer]
	}
	return w
}

// simpleMessage describes a send or a receive of a slice, with a rank of a group of that size. Such
// a call needs none of prepare's checks, which would take longer than a short message does.
// For any other call, it reports false.
func (c *Call) simpleMessage(m *p2p.Message, size int) bool {
	kind, ref := coll.Kind(c.head), c.dst
	if kind == coll.Send {
		ref = c.src
	}
	body, digest, ok := ref.Message()
	m.Send, m.Peer, m.Tag = kind == coll.Send, int(c.head>>16), int32(c.counts.n)
	m.Body, m.Digest = body, digest
	return ok && kind.PointToPoint() && uint(m.Peer) < uint(size)
}

func (g *Group) postBatch(calls []Call, posting *p2p.Posting) Work {
	b := postBatches.Get().(*batch)
	defer postBatches.Put(b)
	if err := g.prepare(b, calls); err != nil {
		return Refused(err)
	}
	ctx, source := posting.Context, g.source(b)
	var h p2p.Handle
	err := lateIfExpired(ctx.Err())
	if err == nil {
		h, err = g.messages.Post(g.postWatchdog(ctx), b.calls, posting)
	}
	if err != nil {
		release(b.calls)
		return g.failPost(ctx, err)
	}
	clear(b.calls) // their Blocks are now the endpoint's to release
	return Work{request: h.Request, number: h.ID, source: source}
}

func (g *Group) failPost(ctx context.Context, err error) Work {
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
