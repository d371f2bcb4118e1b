package engine

import (
	"cmp"
	"context"
	"slices"
	"unsafe"

	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/lists"
)

// Split returns the group of the ranks that give this color, or nil for a negative one.
func (g *Group) Split(ctx context.Context, color, key int) (*Group, error) {
	if err := g.lockIssuing(ctx); err != nil {
		return nil, err
	}
	defer g.issuing.Unlock()
	child := g.job.newGroup()
	if err := g.split(ctx, &child.communicator, color, key, coll.Device.Connect); err != nil || color < 0 {
		return nil, err
	}
	child.setLocalRank()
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

	mine := splitInfo{color: color, key: key}
	all, err := g.allGatherSplit(ctx, mine)
	if err != nil {
		return err
	}
	if color < 0 {
		_, err := g.allGatherSplit(ctx, mine)
		return err
	}
	ranks := slices.DeleteFunc(lists.UpTo(len(all)), func(rank int) bool { return all[rank].color != color })
	slices.SortStableFunc(ranks, func(a, b int) int { return cmp.Compare(all[a].key, all[b].key) })
	g.initChild(child, coll.Mix(coll.Mix(g.id, g.splits), uint64(color)), ranks)
	if mine.region, err = child.reserveRegion(); err != nil {
		return g.fail(ctx, err)
	}
	if all, err = g.allGatherSplit(ctx, mine); err != nil {
		return err
	}
	first := child.peersIn(child.heaps)[0]
	if err := child.connect(ctx, "split", all[ranks[first]].region, connectGPU); err != nil {
		return err
	}
	g.job.addChild(child)
	return nil
}

// initChild makes child the communicator of some of this group's ranks.
func (g *Group) initChild(child *communicator, id uint64, ranks []int) {
	members := make([]int, len(ranks))
	for i, rank := range ranks {
		members[i] = g.members[rank]
	}
	const notJoined = 1 << 63
	child.init(g.job, id|notJoined, members)
}

// reserveRegion reserves a new communicator's shared memory, if this is the first of
// several ranks that share it. Otherwise it returns 0.
func (c *communicator) reserveRegion() (uint64, error) {
	peers := c.peersIn(c.heaps)
	if len(peers) == 1 || peers[0] != c.rank {
		return 0, nil
	}
	return c.job.heap.Reserve(shm.RegionSize(len(peers)))
}

func (g *Group) setLocalRank() { g.localRank = slices.Index(g.peersIn(g.hosts), g.rank) }

// A splitInfo is what the ranks of a split tell each other. It travels as 64-bit integers.
type splitInfo struct {
	color, key int
	region     uint64 // in the second exchange, from the rank that reserved it
}

func (g *Group) allGatherSplit(ctx context.Context, mine splitInfo) ([]splitInfo, error) {
	all := make([]splitInfo, g.Size())
	n := int(unsafe.Sizeof(mine)) / elem.Int64.Size()
	dst := coll.SliceRef(unsafe.Pointer(&all[0]), n*len(all), elem.Int64)
	src := coll.SliceRef(unsafe.Pointer(&mine), n, elem.Int64)
	// The operator does nothing, but no AllGather of the user's has one, so none matches this.
	err := g.do(ctx, []Call{NewCall(coll.AllGather, dst, src, elem.Max, 0)})
	return all, err
}
