package allsum

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
	"github.com/allsum-go/allsum/internal/coll"
)

// Split is a collective that divides the group. The ranks that give the same
// color form a new group, ordered by key and then by their ranks here. A rank
// that gives a negative color gets a nil group.
//
// The new group is part of the same job, and shares its fate.
func (g *Group) Split(ctx context.Context, color, key int) (*Group, error) {
	if err := g.enter(ctx); err != nil {
		return nil, err
	}
	defer g.issuing.Unlock()
	stream := coll.StreamerOf(ctx)
	switch {
	case g.job.torch:
		return nil, argumentError(g.job.Rank, "split", errNeedsAllsum)
	case stream != nil && g.job.device == nil:
		return nil, argumentError(g.job.Rank, "", errors.New("the group has no GPU, and so no stream"))
	}
	if g.job.CallSites {
		g.locate()
	}
	if g.queue.pending.Load() > 0 { // started calls go on record under their own names
		if err := g.do(ctx, nil); err != nil {
			return nil, err
		}
	}
	g.splits++
	g.ledger.SetPhase("split", true)
	defer g.ledger.SetPhase("", false)

	wishes, err := g.swap(ctx, color, key)
	if err != nil {
		return nil, err
	}
	if color < 0 {
		_, err := g.swap(ctx, 0, 0)
		return nil, err
	}
	var ranks []int
	for rank, wish := range wishes {
		if wish[0] == color {
			ranks = append(ranks, rank)
		}
	}
	slices.SortStableFunc(ranks, func(a, b int) int { return cmp.Compare(wishes[a][1], wishes[b][1]) })
	members := make([]int, len(ranks))
	for i, rank := range ranks {
		members[i] = g.members[rank]
	}
	split := g.job.newGroup(coll.Mix(coll.Mix(g.id, g.splits), uint64(color))|1<<63, members)

	// On each host, the new group's first rank reserves its shared memory.
	mates := split.mates()
	var region uint64
	if len(mates) > 1 && mates[0] == split.rank {
		if region, err = g.job.heap.Reserve(shm.RegionSize(len(mates))); err != nil {
			return nil, g.fail(ctx, err)
		}
	}
	regions, err := g.swap(ctx, int(region), 0)
	if err != nil {
		return nil, err
	}
	if err := split.connect(ctx, "split", uint64(regions[ranks[mates[0]]][0]), stream); err != nil {
		return nil, err
	}
	g.job.adopt(split)
	return split, nil
}

// swap gathers two numbers from each rank.
func (g *Group) swap(ctx context.Context, a, b int) ([][2]int, error) {
	flat := make([]int, 2*g.Size())
	// With an operator, it matches no AllGather of the user's.
	call := newCall(coll.AllGather, flat, []int{a, b}, Max, 0)
	if err := g.do(ctx, []Call{call}); err != nil {
		return nil, err
	}
	all := make([][2]int, g.Size())
	for rank := range all {
		all[rank] = [2]int(flat[2*rank:])
	}
	return all, nil
}
