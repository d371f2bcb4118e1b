package allsum

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/fence"
)

// This file serves the groups that package gpu keeps inside its Streams. Their calls
// are launched at once, and go on record and are compared some time later.

const (
	// compareAfter is how long enqueued calls wait for more to be compared with.
	compareAfter = 20 * time.Millisecond
	// mostUncompared is how many calls a rank enqueues before it waits for its peers.
	mostUncompared = 1024
)

// A backlog is the calls that have been launched and not yet compared.
type backlog struct {
	streamer coll.StreamBackend
	launch   watch // the issuer's

	mu    fence.Lock
	stubs []coll.LaunchedCall
	timer *time.Timer // set while there are stubs

	running sync.Mutex // held to use the group's run; taken before mu
	spare   []coll.LaunchedCall
	calls   []coll.Call // zero between runs
}

func newBacklog(g *Group, s coll.StreamBackend) *backlog {
	b := &backlog{streamer: s, launch: watch{g, context.Background()}}
	b.timer = time.AfterFunc(time.Hour, func() { _ = g.catchUp(context.Background(), false) }) // later calls return the verdict
	b.timer.Stop()
	return b
}

// enqueue is Start for such a group.
func (g *Group) enqueue(calls []Call) error {
	b := g.backlog
	if f := g.job.roster.Verdict(); f != nil {
		return verdictError(g.job.Rank, f)
	}
	if err := g.prepare(&g.batch, calls); err != nil {
		return err
	}
	defer release(g.batch.calls)
	compare, first, err := b.streamer.Plan(g.batch.calls)
	if err != nil {
		return argumentError(g.job.Rank, "", err)
	}
	waiting := b.add(compare)
	if first {
		if err := g.catchUp(context.Background(), false); err != nil {
			return err
		}
	}
	if err := b.streamer.Launch(&b.launch); err != nil {
		g.complain(err) // which ends any comparison that holds the lock
		b.running.Lock()
		defer b.running.Unlock()
		return g.fail(context.Background(), err)
	}
	if waiting >= mostUncompared {
		return g.catchUp(context.Background(), false)
	}
	return nil
}

func (b *backlog) add(stubs []coll.LaunchedCall) (waiting int) {
	b.mu.Lock()
	if len(b.stubs) == 0 {
		b.timer.Reset(compareAfter)
	}
	b.stubs = append(b.stubs, stubs...)
	waiting = len(b.stubs)
	b.mu.Unlock()
	return waiting
}

// take empties the backlog. The caller holds running.
func (b *backlog) take() []coll.Call {
	b.mu.Lock()
	b.stubs, b.spare = b.spare[:0], b.stubs
	b.timer.Stop()
	b.mu.Unlock()
	b.calls = slices.Grow(b.calls[:0], len(b.spare))[:len(b.spare)]
	for i := range b.spare {
		b.spare[i].Load(&b.calls[i])
	}
	return b.calls
}

// catchUp compares the backlog with the peers' calls, and may then wait for the stream.
func (g *Group) catchUp(ctx context.Context, wait bool) error {
	b := g.backlog
	if !b.running.TryLock() {
		stop := g.queue.watchWaiting(ctx)
		b.running.Lock()
		stop()
	}
	defer b.running.Unlock()
	var err error
	if calls := b.take(); len(calls) > 0 {
		err = g.run(ctx, calls)
	}
	if err == nil && wait {
		err = g.run(ctx, nil)
	}
	return err
}
