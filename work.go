package allsum

import (
	"context"
	"sync"
	"sync/atomic"
)

// Start is like [Group.Do], but does not wait. Calls run in the order in which
// they were issued, on a goroutine of the group's. Their buffers must
// be left alone until the Work is done.
func (g *Group) Start(ctx context.Context, calls ...Call) Work {
	if err := g.enter(ctx); err != nil {
		return Work{err: err}
	}
	defer g.issuing.Unlock()
	if g.backlog != nil {
		return Work{err: g.enqueue(calls)}
	}
	if g.job.CallSites {
		g.locate()
	}
	return g.start(ctx, calls)
}

// A Work stands for calls that were started. Its methods are safe from any
// goroutine, and can be repeated.
type Work struct {
	queue  *queue // nil if the calls never started
	number uint64
	err    error
}

// Wait waits until the calls are done, and returns what Do would have.
func (w Work) Wait() error {
	q := w.queue
	if q == nil {
		return w.err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.finished < w.number {
		q.changed.Wait()
	}
	if w.number > q.succeeded {
		return q.err
	}
	return nil
}

// Done returns a channel that is closed once Wait would not block.
func (w Work) Done() <-chan struct{} {
	q := w.queue
	if q == nil {
		return alreadyDone
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for t := q.first; t != nil; t = t.next {
		if t.number == w.number {
			if t.done == nil {
				t.done = make(chan struct{})
			}
			return t.done
		}
	}
	return alreadyDone
}

var alreadyDone = func() chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}()

// A queue holds started calls. The first failure is also that of all calls
// after it, so two counters tell the outcome of any Work, and tasks are reused.
type queue struct {
	pending atomic.Int64                    // falls once the worker has let go of the group
	ended   atomic.Pointer[context.Context] // that of a call that was still waiting its turn

	mu                           sync.Mutex
	changed                      sync.Cond
	first, last, spare           *task
	started, finished, succeeded uint64
	err                          error
	hasWorker, draining          bool
	worker                       sync.WaitGroup
}

type task struct {
	number  uint64
	ctx     context.Context
	batch   batch
	unwatch func() bool // stops the watch on ctx that it has while it waits its turn
	site    string
	done    chan struct{} // made only if asked for
	next    *task
}

func (g *Group) start(ctx context.Context, calls []Call) Work {
	q := &g.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.spare == nil {
		q.spare = new(task)
	}
	t := q.spare
	if err := g.prepare(&t.batch, calls); err != nil {
		return Work{err: err}
	}
	q.started++
	t.site = g.site
	q.spare, t.next, t.number, t.ctx = t.next, nil, q.started, ctx
	if q.first == nil {
		q.first = t
	} else {
		q.last.next = t
		if done := ctx.Done(); done != nil && done != q.last.ctx.Done() { // else it is watched already
			t.unwatch = q.watchWaiting(ctx)
		}
	}
	q.last = t
	q.pending.Add(1)
	if !q.hasWorker {
		q.hasWorker = true
		q.worker.Go(g.work)
	}
	q.changed.Broadcast()
	return Work{queue: q, number: t.number}
}

func (q *queue) watchWaiting(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { q.ended.CompareAndSwap(nil, &ctx) })
}

func (g *Group) work() {
	q := &g.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.first != nil || !q.draining {
		t := q.first
		if t == nil {
			q.changed.Wait()
			continue
		}
		if t.unwatch != nil {
			t.unwatch()
			t.unwatch = nil
		}
		q.mu.Unlock()
		if t.site != "" {
			g.ledger.SetCallSite(t.site)
		}
		err := g.run(t.ctx, t.batch.calls)
		q.mu.Lock()
		if q.finished++; err == nil {
			q.succeeded = q.finished
		} else {
			q.err = err
		}
		q.pending.Add(-1)
		if t.done != nil {
			close(t.done)
		}
		q.first, t.next, t.ctx, t.done, q.spare = t.next, q.spare, nil, nil, t
		q.changed.Broadcast()
	}
}

// drain waits for all started calls, and for the worker to end.
func (q *queue) drain() {
	q.mu.Lock()
	q.draining = true
	q.changed.Broadcast()
	q.mu.Unlock()
	q.worker.Wait()
}
