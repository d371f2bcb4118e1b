package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/awake"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/job/monitor"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
	"github.com/allsum-go/allsum/internal/job/shrink"
	"github.com/allsum-go/allsum/internal/lists"
)

// Shrink closes the joined group of a job that has failed, and returns that of a new job of the survivors.
func (g *Group) Shrink(ctx context.Context) (*Group, error) {
	j := g.job
	switch {
	case ctx == nil:
		return nil, j.argumentError("shrink", errNilContext)
	case j.torchPeers:
		return nil, j.argumentError("shrink", errNeedsAllsum)
	case g.id != joinedID:
		return nil, j.argumentError("shrink", errors.New("only the group from Join or Shrink can shrink, not one from Split or Subgroup"))
	case g.closing.Load():
		return nil, j.closedError()
	case j.monitor.Verdict() == nil:
		return nil, j.argumentError("shrink", errors.New("the job has not failed"))
	}
	var rest *Group
	err := j.closedError() // if another goroutine closes the group first
	g.closeOnce.Do(func() {
		g.endCalls()
		// The old monitor stays until the new job is connected, for the ranks that have yet to decide.
		defer g.leave()
		rest, err = j.shrink(ctx)
	})
	return rest, err
}

// OldRanks returns each rank's number in the group that was shrunk, or nil if this one is not from Shrink.
func (g *Group) OldRanks() []int {
	if g.id != joinedID {
		return nil
	}
	return slices.Clone(g.job.oldRanks)
}

func (j *job) shrink(ctx context.Context) (*Group, error) {
	if verdict := j.monitor.Verdict(); slices.Contains(verdict.Culprits, j.Rank) {
		return nil, j.verdictError(verdict)
	}
	next := &job{Config: j.Config, options: j.options, device: j.device, generation: j.generation + 1}
	members, err := j.agree(ctx, next)
	if err != nil {
		next.close()
		return nil, err
	}
	next.startMonitor(ctx, j.handOver(next, members))
	g := next.newJoinedGroup()
	g.setLocalRank()
	if g.connectJoined(ctx, "shrink") == nil {
		return g, nil
	}
	// Other ranks may have got this group already. So its survivors get it too, although it has failed.
	verdict := next.monitor.Verdict()
	if g.backend != nil && ctx.Err() == nil && !slices.Contains(verdict.Culprits, next.Rank) {
		return g, nil
	}
	next.close()
	return nil, j.verdictError(next.withOldRanks(*verdict))
}

// withOldRanks returns a verdict of this job for a caller who knows only the job that was shrunk.
func (j *job) withOldRanks(f fault.Fault) *fault.Fault {
	f.Culprits = slices.Clone(f.Culprits)
	for i, rank := range f.Culprits {
		f.Culprits[i] = j.oldRanks[rank]
	}
	f.Text += "; those are numbers in the new group, which was made of " + lists.Ranks(j.oldRanks)
	return &f
}

// agreementSlack is added to the limit of an agreement, which is twice the timeout: once for
// ranks that are late, and once for one that falls silent. The agreement ends sooner by itself.
const agreementSlack = 5 * time.Second

// agree opens this rank's port for the next job, and returns that job's members.
func (j *job) agree(ctx context.Context, next *job) ([]shrink.Member, error) {
	var port uint16
	if j.mesh != nil {
		if err := next.listen(); err != nil {
			return nil, j.localError("shrink", err)
		}
		port = next.mesh.Port()
	}
	if j.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = awake.WithTimeoutCause(ctx, 2*j.Timeout+agreementSlack, coll.ErrTimeout)
		defer cancel()
	}
	members, f := j.monitor.Shrink(ctx, port)
	if f != nil {
		return nil, j.verdictError(f)
	}
	return members, nil
}

// handOver gives the next job its ranks and this job's shared memory, and returns its network.
func (j *job) handOver(next *job, members []shrink.Member) monitor.Network {
	next.oldRanks = shrink.Ranks(members)
	next.Rank = slices.Index(next.oldRanks, j.Rank)
	next.Size = len(members)
	next.LocalSize = min(j.LocalSize, next.Size)
	if !j.oneHost() {
		next.LocalSize = 0
		next.Addr = ""
	}
	for _, m := range members {
		info := j.ranks[m.Rank]
		info.Port = m.Port
		next.ranks = append(next.ranks, info)
	}
	next.heap = j.heap
	next.stopSharing = func() {}
	next.onClose(next.closeHeap)
	j.heapHandedOver = true

	switch {
	case j.options.InProcess != nil:
		next.options.InProcess = j.options.InProcess.next(next.Size)
		return next.openInProcess(next.options.InProcess)
	case j.mesh == nil:
		return nil
	}
	next.serve(&rendezvous.Job{Key: j.met.Key.Derive(fmt.Sprint("shrink ", members)), Ranks: next.ranks, Store: j.met.Store})
	return next.mesh
}

// noteVote is monitor.Config.OnVote.
func (j *job) noteVote() { j.heap.Voted().CompareAndSwap(j.generation, j.generation+1) }

// neverVoted is monitor.Config.NeverVoted. Within a host no firewall refuses a dial, and
// shared memory shows that the rank did not go on in a new job before it ended.
func (j *job) neverVoted(rank int) bool {
	return j.ranks[rank].Host == j.heap.ID() && j.heap.Voted().Load() == j.generation
}
