package allsum

import (
	"context"

	"github.com/allsum-go/allsum/internal/engine"
)

// Shrink makes a new job of the survivors after a failure, and returns its group. They keep
// their order, and are numbered from 0: see [Group.OldRanks]. Each survivor calls it on the
// group from Join, or from an earlier Shrink. It needs neither rank 0 nor the store.
//
// All ranks that get a group get the same one. It leaves out the culprits, and the ranks that
// meanwhile die, close, fall silent, or do not call within Config.Timeout. If a rank is lost
// after the survivors have agreed, the new group has failed: its calls return the verdict,
// and it can shrink in turn.
//
// A culprit gets the verdict as its error. Ranks that are not a majority of those which may be
// alive get [ErrPeerLost]. Of two equal sides, the one with the lowest rank goes on.
//
// Shrink closes g and all groups made from it. The Device and the Arrays work in the new job,
// but on a shared GPU, free those that the failed call wrote: a frozen rank may yet write them.
// Some ranks may have finished a call that failed on others, so they must agree on where to go on.
//
// If the job has not failed, or g is from Split or Subgroup, or the other ranks are
// PyTorch's, the error is [ErrArgument], and g stays open. If g is closed, it is [ErrClosed].
func (g *Group) Shrink(ctx context.Context) (*Group, error) {
	if g == nil {
		return nil, engine.ErrNilGroup
	}
	rest, err := g.engine().Shrink(ctx)
	return (*Group)(rest), err
}

// OldRanks returns, for each rank of a group from [Group.Shrink], its number in the group
// that was shrunk. For any other group it returns nil.
func (g *Group) OldRanks() []int {
	if g == nil {
		return nil
	}
	return g.engine().OldRanks()
}
