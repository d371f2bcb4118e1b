package allsum

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/job/monitor"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
)

// joinTorch makes this process a rank of PyTorch's default group. The other ranks
// have only NCCL in common with it: no roll call, no roster, no host's backend.
func (j *job) joinTorch(ctx context.Context) (*Group, error) {
	limited, cancel := j.limit(ctx)
	defer cancel()
	team := coll.GroupInfo{
		Rank: j.Rank, Size: j.Size, Interface: j.Interface, Logger: j.Logger,
		ShareNCCLID: func(id []byte) ([]byte, error) { return id, nil },
	}
	forget := func(context.Context) {}
	if j.Size > 1 {
		meeting, f := rendezvous.JoinTorch(limited, rendezvous.Config{Rank: j.Rank, Addr: j.Addr, Listen: j.storeListen()})
		if f != nil {
			f.Deadline = errors.Is(ctx.Err(), context.DeadlineExceeded)
			return nil, verdictError(j.Rank, f)
		}
		j.cleanup, forget = append(j.cleanup, meeting.Close), meeting.Forget
		team.ShareNCCLID = func(id []byte) ([]byte, error) {
			id, err := meeting.Publish(limited, id)
			if err != nil && limited.Err() == nil {
				err = fmt.Errorf("%w: %w", ErrPeerLost, err)
			}
			return id, err
		}
	}
	j.cards = slices.Repeat([]rendezvous.RankInfo{{HostInfo: new(rendezvous.HostInfo)}}, j.Size)
	j.roster = monitor.Start(ctx, monitor.Config{Rank: j.Rank, Hosts: make([]string, j.Size), TimeoutOnly: true, Timeout: j.Timeout, Logger: j.Logger})
	j.cleanup = append(j.cleanup, j.roster.Close)
	g := j.newGroup(0, nil)
	g.localRank = j.LocalRank
	backend, err := j.device.Connect(&watch{g, limited}, team)
	if err != nil {
		err = g.fail(limited, err)
		if e, ok := errors.AsType[*Error](err); ok {
			e.Call = "join"
		}
		return nil, err
	}
	g.backend = backend
	forget(limited)
	return g, nil
}

// checkForTorch refuses a call that PyTorch's ranks could not match.
func checkForTorch(c *coll.Call) error {
	switch c.Kind {
	case coll.Barrier:
		return nil
	case coll.AllReduce, coll.Reduce, coll.Broadcast, coll.AllGather, coll.ReduceScatter, coll.AllToAll, coll.Gather, coll.Scatter:
		if c.OnGPU {
			return nil
		}
		return errors.New("among PyTorch's ranks only Arrays can travel, not slices")
	}
	return errNeedsAllsum
}

var errNeedsAllsum = errors.New("it needs allsum on every rank, and the others are PyTorch's")
