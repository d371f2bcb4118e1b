package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allsum-go/allsum/internal/coll"
)

// A queue holds started calls. The first failure is also the outcome of all calls
// after it. So counters tell the outcome of any Work, and tasks can be reused.
type queue struct {
	pending atomic.Int64 // unfinished tasks; at zero, the worker leaves the communicator alone

	mu          sync.Mutex
	added       sync.Cond // the worker sleeps here
	first, last *task
	free        *task // a list of finished tasks, for reuse
	started     uint64
	finished    uint64
	succeeded   uint64
	err         error // of the tasks after those that succeeded
	running     bool  // some goroutine runs the first task
	hasWorker   bool
	draining    bool
	worker      sync.WaitGroup
}

// A task is the calls of one Start.
type task struct {
	queue        *queue
	number       uint64
	ctx          context.Context
	batch        batch
	callSite     string
	messages     bool          // it has sends or receives
	stopWatching func() bool   // from watchQueued, until the task runs
	ended        sync.Cond     // its waiters sleep here
	done         chan struct{} // made only if asked for
	next         *task
}

func (g *Group) start(ctx context.Context, calls []Call) Work {
	q := &g.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.free == nil {
		q.free = &task{queue: q, ended: sync.Cond{L: &q.mu}}
	}
	t := q.free
	if err := g.prepare(&t.batch, calls); err != nil {
		return Refused(err)
	}
	q.free = t.next
	q.started++
	t.number = q.started
	t.ctx = ctx
	t.callSite = g.callSite
	t.next = nil
	t.messages = coll.CountPointToPoint(t.batch.calls) > 0
	w := Work{task: t, number: t.number, source: g.source(&t.batch)}

	if q.first == nil {
		q.first = t
	} else {
		q.last.next = t
		if t.messages || q.last.messages {
			g.recorder.SetQueuedMessages(true)
		}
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
	q.added.Signal()
	return w
}

// With Options.LazyStart, the worker sleeps for napTime whenever it finds nothing to do, and
// nothing wakes it. It waits to be woken again once no task has come during idleNaps naps.
const (
	napTime  = time.Millisecond
	idleNaps = 8
)

// work runs the queued tasks, until the queue is drained.
func (g *Group) work() {
	q := &g.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	var seen uint64
	napsLeft := 0
	for q.first != nil || !q.draining {
		if g.job.options.LazyStart && seen != q.started {
			seen = q.started
			napsLeft = idleNaps
		}
		switch {
		case q.first != nil && !q.running:
			g.runFirst(nil)
		case napsLeft > 0:
			napsLeft--
			q.mu.Unlock()
			time.Sleep(napTime)
			q.mu.Lock()
		default:
			q.added.Wait()
		}
	}
}

// runUpTo runs the tasks up to a number on this goroutine, unless another is running one.
// It reports whether they have finished.
func (g *Group) runUpTo(number uint64, interrupt func() error) bool {
	q := &g.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.finished < number && !q.running {
		g.runFirst(interrupt)
	}
	if q.first != nil || q.draining {
		q.added.Signal()
	}
	return q.finished >= number
}

// runFirst runs the first task. The caller holds the queue's lock, which is released meanwhile.
func (g *Group) runFirst(interrupt func() error) {
	q := &g.queue
	t := q.first
	if t.stopWatching != nil {
		t.stopWatching()
		t.stopWatching = nil
	}
	q.running = true
	q.mu.Unlock()
	if t.callSite != "" {
		g.recorder.SetCallSite(t.callSite)
	}
	g.watchdog.interrupt = interrupter{hook: interrupt}
	err := g.run(t.ctx, t.batch.calls)
	g.watchdog.interrupt = interrupter{}
	q.mu.Lock()
	q.running = false
	q.finishFirst(err)
	if q.first == nil {
		g.recorder.SetQueuedMessages(false)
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
	t.ended.Broadcast()
}

// wait returns the outcome that the task has with that number.
func (t *task) wait(number uint64) error {
	q := t.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.finished < number {
		t.ended.Wait()
	}
	if number > q.succeeded {
		return q.err
	}
	return nil
}

func (t *task) finished(number uint64) bool {
	t.queue.mu.Lock()
	defer t.queue.mu.Unlock()
	return t.queue.finished >= number
}

// doneChannel returns a channel that is closed once wait would not block, or nil if that is so already.
func (t *task) doneChannel(number uint64) <-chan struct{} {
	q := t.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.finished >= number {
		return nil
	}
	if t.done == nil {
		t.done = make(chan struct{})
	}
	return t.done
}

// drain waits for all started calls, and for the worker to end.
func (q *queue) drain() {
	q.mu.Lock()
	q.draining = true
	q.added.Signal()
	q.mu.Unlock()
	q.worker.Wait()
}
