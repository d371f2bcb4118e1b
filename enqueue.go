package allsum

import (
	"context"
	"sync"
	"time"

	"github.com/allsum-go/allsum/internal/coll"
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
	streamer coll.Streamer
	launch   watch // the issuer's

	mu    sync.Mutex
	calls []coll.Call
	timer *time.Timer // set while there are calls

	running sync.Mutex // held to use the group's run; taken before mu
	spare   []coll.Call
}

func newBacklog(g *Group, s coll.Streamer) *backlog {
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

func (b *backlog) add(calls []coll.Call) (waiting int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.calls) == 0 {
		b.timer.Reset(compareAfter)
	}
	b.calls = append(b.calls, calls...)
	return len(b.calls)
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
	b.mu.Lock()
	calls := b.calls
	b.calls, b.spare = b.spare[:0], calls
	b.timer.Stop()
	b.mu.Unlock()
	var err error
	if len(calls) > 0 {
		err = g.run(ctx, calls)
	}
	if err == nil && wait {
		err = g.run(ctx, nil)
	}
	return err
}
