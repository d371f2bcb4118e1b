package engine

import (
	"context"
	"fmt"
	"slices"
	"unsafe"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/job/blame"
)

// Subgroup returns the group of these ranks, which alone call it.
//
// Each member works out the group's id by itself, from the list. Members with different lists
// get different ids, and so never exchange a message. They wait, until the monitor sees
// the two lists in their flight records.
func (g *Group) Subgroup(ctx context.Context, ranks []int) (*Group, error) {
	if err := g.lockIssuing(ctx); err != nil {
		return nil, err
	}
	defer g.issuing.Unlock()
	if err := g.checkSubgroup(ranks); err != nil {
		return nil, g.job.argumentError(blame.SubgroupPhase, err)
	}
	if err := g.Err(); err != nil {
		return nil, err
	}
	child := g.job.newGroup()
	g.initChild(&child.communicator, g.subgroupID(ranks), ranks)
	child.recorder.SetCallSite(g.callSite)
	child.watchdog.interrupt = interrupter{hook: interruptOf(ctx)}
	defer func() { child.watchdog.interrupt = interrupter{} }()
	region, err := g.shareRegion(ctx, &child.communicator, ranks)
	if err != nil {
		return nil, child.fail(ctx, err)
	}
	if err := child.connect(ctx, blame.SubgroupPhase, region, coll.Device.Connect); err != nil {
		return nil, err
	}
	g.job.addChild(&child.communicator)
	child.setLocalRank()
	return child, nil
}

func (g *Group) checkSubgroup(ranks []int) error {
	if g.job.torchPeers {
		return errNeedsAllsum
	}
	sorted := slices.Sorted(slices.Values(ranks))
	for i, rank := range sorted {
		if rank < 0 || rank >= g.Size() {
			return fmt.Errorf("there is no rank %d in a group of %d", rank, g.Size())
		}
		if i > 0 && rank == sorted[i-1] {
			return fmt.Errorf("rank %d is listed twice", rank)
		}
	}
	if !slices.Contains(ranks, g.rank) {
		return fmt.Errorf("only its members call it, and this group's rank %d is not in the list %.200s", g.rank, fmt.Sprint(ranks))
	}
	return nil
}

// subgroupID returns the id of the next subgroup with this list. All members have made
// equally many of those, whatever other groups they have made.
func (g *Group) subgroupID(ranks []int) uint64 {
	list := ^g.id // unlike the start of a split's id
	for _, rank := range ranks {
		list = coll.Mix(list, uint64(rank))
	}
	list = coll.Mix(list, uint64(len(ranks)))
	if g.subgroups == nil {
		g.subgroups = map[uint64]uint64{}
	}
	g.subgroups[list]++
	return coll.Mix(list, g.subgroups[list])
}

// shareRegion returns where the child's shared memory is. The member that reserves it tells
// the others on its host. The messages are posted, so that no started call holds them up.
//
// They are recorded and timed as the child's first call. So a timeout names all
// members that have not come, and not only the sender.
func (g *Group) shareRegion(ctx context.Context, child *communicator, ranks []int) (uint64, error) {
	child.watchdog.ctx = ctx
	if err := child.watchdog.Err(); err != nil {
		return 0, lateIfExpired(err)
	}
	child.recorder.SetPhase(blame.SubgroupPhase, false)
	child.recorder.Begin([]coll.Call{{Signature: blame.SubgroupExchange(g.id)}}, g.job.timeoutOf(ctx))
	region, err := child.reserveRegion()
	if err != nil {
		return 0, err
	}
	message := coll.SliceRef(unsafe.Pointer(&region), 1, elem.Uint64)
	tag := -1 - int(child.id%coll.MaxTag)
	var calls []Call
	if peers := child.peersIn(child.heaps); peers[0] != child.rank {
		calls = append(calls, NewCall(coll.Recv, message, coll.Ref{}, 0, ranks[peers[0]]).withTag(tag))
	} else {
		for _, peer := range peers[1:] {
			calls = append(calls, NewCall(coll.Send, coll.Ref{}, message, 0, ranks[peer]).withTag(tag))
		}
	}
	work := g.Post(WithOptions(background, CallOptions{Timeout: -1}), calls)
	if err := work.waitWith(&child.watchdog); err != nil {
		return 0, err
	}
	child.recorder.End()
	return region, nil
}
