package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
)

// joinTorch makes this process a rank of PyTorch's default group. The other ranks
// have only NCCL in common with it. So there is no rendezvous and no CPU backend,
// and the monitor only times the calls.
func (j *job) joinTorch(ctx context.Context) (*Group, error) {
	limited, cancel := j.withTimeout(ctx)
	defer cancel()
	var torch *rendezvous.TorchJob // nil in a job of one rank, which needs no store
	if j.Size > 1 {
		var f *fault.Fault
		torch, f = rendezvous.JoinTorch(limited, rendezvous.Config{Rank: j.Rank, Addr: j.Addr, Listen: j.storeListenAddr()})
		if f != nil {
			return nil, j.joinError(ctx, f)
		}
		j.onClose(torch.Close)
	}
	shareID := func(id []byte) ([]byte, error) {
		if torch == nil {
			return id, nil
		}
		id, err := torch.Publish(limited, id)
		if err != nil && limited.Err() == nil {
			err = fmt.Errorf("%w: %w", coll.ErrPeerLost, err)
		}
		return id, err
	}

	unknown := rendezvous.RankInfo{HostInfo: new(rendezvous.HostInfo)}
	j.ranks = slices.Repeat([]rendezvous.RankInfo{unknown}, j.Size)
	j.startMonitor(ctx, nil)
	g := j.newJoinedGroup()
	info := coll.GroupInfo{Rank: j.Rank, Size: j.Size, Interface: j.Interface, Logger: j.Logger, ShareNCCLID: shareID}
	backend, err := j.device.Connect(&watchdog{comm: &g.communicator, ctx: limited}, info)
	if err != nil {
		err = g.fail(limited, err)
		if e, ok := errors.AsType[*Error](err); ok {
			e.Call = "join"
		}
		return nil, err
	}
	g.backend = backend
	if torch != nil {
		torch.Forget(limited)
	}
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
