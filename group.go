package allsum

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/fence"
	"github.com/allsum-go/allsum/internal/job/monitor"
)

// A Group is a set of ranks that make collective calls together.
//
// One goroutine at a time issues calls to a group, by Do, Start and Split; a
// second gets [ErrArgument]. Everything else is safe from any goroutine, and
// different groups can be used side by side.
type Group struct {
	job       *job
	id        uint64 // 0 for the joined group
	rank      int
	localRank int
	members   []int // each rank's number in the job
	hosts     []int
	sharing   []int // equal for ranks that share memory
	ledger    *monitor.Recorder
	backend   coll.Backend

	issuing fence.Lock // held by whoever issues calls, and for good by Close
	batch   batch      // the issuer's
	splits  uint64     // the issuer's
	watch   watch      // of the calls that are running
	queue   queue
	backlog *backlog // nil unless this group is inside a gpu.Stream
	sites

	closing   atomic.Bool
	closeOnce sync.Once
	closed    chan struct{}
	closeErr  error // published by closed
}

// Rank returns this rank's number in the group.
func (g *Group) Rank() int { return g.rank }

// Size returns the number of ranks.
func (g *Group) Size() int { return len(g.members) }

// LocalRank returns this rank's number among the group's ranks on its host. In
// a joined group that is Config.LocalRank, unless two ranks there gave the same.
func (g *Group) LocalRank() int { return g.localRank }

// Host returns the number of a rank's host, or -1 if there is no such rank.
// Hosts are numbered from 0, in the order of their lowest ranks. Ranks are on
// one host if they can hand each other memory; names do not matter.
func (g *Group) Host(rank int) int {
	if rank < 0 || rank >= len(g.hosts) {
		return -1
	}
	return g.hosts[rank]
}

// Transports names what has carried this rank's data so far: "shm", "tcp", and
// what NCCL took, such as "nccl/p2p" or "nccl/ib", or "cuda-ipc" if the ranks share
// a GPU and do without NCCL.
func (g *Group) Transports() []string { return g.backend.Transports() }

// Err returns nil while the group can be used, and then what calls return: the
// verdict, or [ErrClosed].
func (g *Group) Err() error {
	select {
	case <-g.closed:
		if g.closeErr != nil {
			return g.closeErr
		}
	default:
		if f := g.job.roster.Verdict(); f != nil {
			return verdictError(g.job.Rank, f)
		}
	}
	if g.closing.Load() {
		return &Error{Rank: g.job.Rank, Err: ErrClosed}
	}
	return nil
}

// Do runs calls, after any that were started before, and returns when their
// results are ready. Collectives run in order; sends and receives progress
// beside them and each other. Once Do returns, nothing touches their buffers.
//
// On a GPU the sends and receives go first; docs/gpu.md has NCCL's differences.
//
// If ctx ends before the calls do, the job ends.
func (g *Group) Do(ctx context.Context, calls ...Call) error {
	if err := g.enter(ctx); err != nil {
		return err
	}
	defer g.issuing.Unlock() // or a deferred Close would hide a panic, by waiting for ever
	if g.job.CallSites {
		g.locate()
	}
	if g.backlog != nil {
		return g.catchUp(ctx, true)
	}
	return g.do(ctx, calls)
}

var errTwoIssuers = errors.New("another goroutine is issuing a call to this group")

func (g *Group) enter(ctx context.Context) error {
	if ctx == nil {
		return argumentError(g.job.Rank, "", errors.New("the context is nil"))
	}
	if !g.closing.Load() && g.issuing.TryLock() {
		return nil
	}
	if g.closing.Load() {
		return g.Err()
	}
	return argumentError(g.job.Rank, "", errTwoIssuers)
}

func (g *Group) do(ctx context.Context, calls []Call) error {
	if g.queue.pending.Load() > 0 {
		return g.start(ctx, calls).Wait()
	}
	if err := g.prepare(&g.batch, calls); err != nil {
		return err
	}
	if g.site != "" {
		g.ledger.SetCallSite(g.site)
	}
	return g.run(ctx, g.batch.calls)
}
