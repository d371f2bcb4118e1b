package engine

import (
	"cmp"
	"context"
	"slices"
	"unsafe"

	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// Split returns the group of the ranks that give this color, or nil for a negative one.
func (g *Group) Split(ctx context.Context, color, key int) (*Group, error) {
	if err := g.lockIssuing(ctx); err != nil {
		return nil, err
	}
	defer g.issuing.Unlock()
	if g.job.CallSites {
		g.callSites.capture()
	}
	child := newGroup()
	if err := g.split(ctx, &child.communicator, color, key, connectGroup); err != nil || color < 0 {
		return nil, err
	}
	child.localRank = child.earlierRanksOnHost()
	return child, nil
}

// split makes child the communicator of the ranks that give this color. A rank with
// a negative color takes part in the collectives, and leaves child alone.
func (g *Group) split(ctx context.Context, child *communicator, color, key int, connectGPU gpuConnector) error {
	if g.job.torchPeers {
		return g.job.argumentError("split", errNeedsAllsum)
	}
	// Calls that were started must not be recorded as part of the split.
	if g.queue.pending.Load() > 0 {
		if err := g.do(ctx, nil); err != nil {
			return err
		}
	}
	g.splits++
	g.recorder.SetPhase("split", true)
	defer g.recorder.SetPhase("", false)

	choices, err := allGatherInts(ctx, g, splitChoice{color, key})
	if err != nil {
		return err
	}
	if color < 0 {
		_, err := allGatherInts(ctx, g, splitRegion{})
		return err
	}
	ranks := ranksWithColor(choices, color)
	members := make([]int, len(ranks))
	for i, rank := range ranks {
		members[i] = g.members[rank]
	}
	const notJoined = 1 << 63
	child.init(g.job, coll.Mix(coll.Mix(g.id, g.splits), uint64(color))|notJoined, members)

	// On each host, the child's first rank reserves its shared memory.
	peers := child.localPeers()
	var mine splitRegion
	if len(peers) > 1 && peers[0] == child.rank {
		if mine.base, err = g.job.heap.Reserve(shm.RegionSize(len(peers))); err != nil {
			return g.fail(ctx, err)
		}
	}
	regions, err := allGatherInts(ctx, g, mine)
	if err != nil {
		return err
	}
	if err := child.connect(ctx, "split", regions[ranks[peers[0]]].base, connectGPU); err != nil {
		return err
	}
	g.job.addChild(child)
	return nil
}

// What the ranks of a split tell each other. Both are made of 64-bit integers.
type (
	splitChoice struct{ color, key int }
	splitRegion struct{ base uint64 }
)

// ranksWithColor returns the ranks that chose a color, ordered by their keys.
func ranksWithColor(choices []splitChoice, color int) []int {
	var ranks []int
	for rank, choice := range choices {
		if choice.color == color {
			ranks = append(ranks, rank)
		}
	}
	slices.SortStableFunc(ranks, func(a, b int) int { return cmp.Compare(choices[a].key, choices[b].key) })
	return ranks
}

func allGatherInts[T splitChoice | splitRegion](ctx context.Context, g *Group, mine T) ([]T, error) {
	all := make([]T, g.Size())
	n := int(unsafe.Sizeof(mine)) / elem.Int64.Size()
	dst := coll.SliceRef(unsafe.Pointer(&all[0]), n*len(all), elem.Int64)
	src := coll.SliceRef(unsafe.Pointer(&mine), n, elem.Int64)
	// The operator does nothing, but no AllGather of the user's has one, so none matches this.
	err := g.do(ctx, []Call{NewCall(coll.AllGather, dst, src, elem.Max, 0)})
	return all, err
}
