package engine

import (
	"context"
	"sync"
	"sync/atomic"
)

// A Work stands for calls that were started.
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

// A queue holds started calls. The first failure is also the outcome of all calls
// after it. So counters tell the outcome of any Work, and tasks can be reused.
type queue struct {
	pending atomic.Int64 // unfinished tasks; at zero, the worker leaves the communicator alone

	mu          sync.Mutex
	changed     sync.Cond
	first, last *task
	free        *task // a list of finished tasks, for reuse
	started     uint64
	finished    uint64
	succeeded   uint64
	err         error // of the tasks after those that succeeded
	hasWorker   bool
	draining    bool
	worker      sync.WaitGroup
}

// A task is the calls of one Start.
type task struct {
	number       uint64
	ctx          context.Context
	batch        batch
	callSite     string
	stopWatching func() bool   // from watchQueued, until the task runs
	done         chan struct{} // made only if asked for
	next         *task
}

func (g *Group) start(ctx context.Context, calls []Call) Work {
	q := &g.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.free == nil {
		q.free = new(task)
	}
	t := q.free
	if err := g.prepare(&t.batch, calls); err != nil {
		return Work{err: err}
	}
	q.free = t.next
	q.started++
	t.number = q.started
	t.ctx = ctx
	t.callSite = g.callSite
	t.next = nil

	if q.first == nil {
		q.first = t
	} else {
		q.last.next = t
		if done := ctx.Done(); done != nil && done != q.last.ctx.Done() { // else it is watched already
			t.stopWatching = g.watchQueued(ctx)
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

// work runs the queued tasks, until the queue is drained.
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
		if t.stopWatching != nil {
			t.stopWatching()
			t.stopWatching = nil
		}
		q.mu.Unlock()
		if t.callSite != "" {
			g.recorder.SetCallSite(t.callSite)
		}
		err := g.run(t.ctx, t.batch.calls)
		q.mu.Lock()
		q.finishFirst(err)
	}
}

// finishFirst records the outcome of the first task, and frees it. The caller holds mu.
func (q *queue) finishFirst(err error) {
	t := q.first
	q.finished++
	if err == nil {
		q.succeeded = q.finished
	} else {
		q.err = err
	}
	q.pending.Add(-1)
	if t.done != nil {
		close(t.done)
	}
	t.ctx = nil
	t.done = nil
	q.first = t.next
	t.next = q.free
	q.free = t
	q.changed.Broadcast()
}

// drain waits for all started calls, and for the worker to end.
func (q *queue) drain() {
	q.mu.Lock()
	q.draining = true
	q.changed.Broadcast()
	q.mu.Unlock()
	q.worker.Wait()
}
