package engine

import (
	"cmp"
	"context"
	"errors"

	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/job/monitor"
)

// A Group runs calls in the order in which they are issued: on the caller's
// goroutine for Do, and on a worker of its own for Start.
type Group struct {
	communicator
	localRank int
	queue     queue
	checked   callCache         // guarded by issuing
	splits    uint64            // guarded by issuing; how many communicators were split from it
	subgroups map[uint64]uint64 // guarded by issuing; how many were made from it, by a digest of their list
}

func (j *job) newGroup() *Group {
	g := new(Group)
	g.drain = g.queue.drain
	g.queue.added.L = &g.queue.mu
	if j.CallSites {
		g.callSites = new(callSites)
	}
	return g
}

// ID returns the number by which the flight recorders know the group.
func (g *Group) ID() uint64 { return g.id }

// Rank returns this rank's number in the group.
func (g *Group) Rank() int { return g.rank }

// Size returns the number of ranks.
func (g *Group) Size() int { return len(g.members) }

// LocalRank returns this rank's number among the group's ranks on its host.
func (g *Group) LocalRank() int { return g.localRank }

// Host returns the number of a rank's host, or -1 if there is no such rank.
func (g *Group) Host(rank int) int {
	if rank < 0 || rank >= len(g.hosts) {
		return -1
	}
	return g.hosts[rank]
}

// SharesGPU reports whether all ranks are on one GPU, and reach each other's Arrays without NCCL.
func (g *Group) SharesGPU() bool { return g.messages != nil && g.messages.Mover() != nil }

// Alloc returns an Array of n zeros.
func (g *Group) Alloc(typ elem.Type, n int) (*Array, error) {
	return g.job.newArray(g.job.alloc, typ, n)
}

// Do runs calls, after any that were started, and waits for them.
func (g *Group) Do(ctx context.Context, calls []Call) error {
	if err := g.lockIssuing(ctx); err != nil {
		return err
	}
	defer g.issuing.Unlock()
	return g.do(ctx, calls)
}

func (g *Group) do(ctx context.Context, calls []Call) error {
	interrupt := interruptOf(ctx)
	if g.queue.pending.Load() > 0 {
		if interrupt != nil {
			return g.Await(ctx, g.start(ctx, calls))
		}
		return g.start(ctx, calls).Wait()
	}
	if g.callSite != "" {
		g.recorder.SetCallSite(g.callSite)
	}
	if interrupt == nil {
		return g.checkAndRun(ctx, calls)
	}
	g.watchdog.interrupt = interrupter{hook: interrupt}
	err := g.checkAndRun(ctx, calls)
	g.watchdog.interrupt = interrupter{}
	return err
}

func (g *Group) checkAndRun(ctx context.Context, calls []Call) error {
	if len(calls) == 1 && calls[0].cacheable() {
		return g.doCacheable(ctx, calls)
	}
	if err := g.prepare(&g.batch, calls); err != nil {
		return err
	}
	return g.run(ctx, g.batch.calls)
}

// Start queues calls for the group's worker.
func (g *Group) Start(ctx context.Context, calls []Call) Work {
	if err := g.lockIssuing(ctx); err != nil {
		return Refused(err)
	}
	defer g.issuing.Unlock()
	return g.start(ctx, calls)
}

// Abort ends the job, with this rank as the culprit.
func (g *Group) Abort(cause error) {
	cause = cmp.Or(cause, errors.New("no cause given"))
	_ = g.job.monitor.Report(monitor.Symptom{Reason: fault.Aborted, Group: g.id, Text: cause.Error(), Cause: cause})
}
