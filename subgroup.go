package allsum

import (
	"context"

	"github.com/allsum-go/allsum/internal/engine"
)

// Subgroup returns a new group of some of this group's ranks, in the order of the list.
// Only they call it, each with the same list, and it returns once all have. The other
// ranks take no part. It is no collective of this group, and does not wait for started calls.
//
// Subgroups may overlap, repeat and nest. Two ranks must make those that they share in the
// same order. The new group is part of the same job, so a failure in either ends both.
// Under NCCL, two ranks must also close those that they share in the same order, or
// leave that to the joined group's Close.
//
// A list that lacks the caller, repeats a rank or has one that does not exist gives
// [ErrArgument]. Members that wait for each other with different lists get [ErrMismatch],
// after about a second.
func (g *Group) Subgroup(ctx context.Context, ranks []int) (*Group, error) {
	if g == nil {
		return nil, engine.ErrNilGroup
	}
	sub, err := g.engine().Subgroup(ctx, ranks)
	return (*Group)(sub), err
}
