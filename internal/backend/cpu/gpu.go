package cpu

import (
	"slices"
	"unsafe"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// This file is the CPU backend's part in calls on a GPU. It never touches their data. It
// compares the ranks' calls, and if they share one GPU, it tells them where the buffers are.

const locationsSize = int(unsafe.Sizeof(coll.Locations{}))

// sharedGPU is the state of a group whose ranks share a GPU.
type sharedGPU struct {
	mover     coll.Mover       // nil in any other group
	locations []coll.Locations // by rank
	counts    []int            // all ranks' SrcCounts of an AllToAllV
	doneByte  [1]byte          // rank 0 broadcasts it when the data has been moved
}

func locationBytes(first *coll.Locations, n int) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(first)), n*locationsSize)
}

// SetMovers hands the work of calls on the GPU to movers. All ranks must share memory.
func (b *Backend) SetMovers(m coll.Mover, messages coll.MessageMover) {
	b.Messages.SetMover(messages)
	b.sharedGPU = sharedGPU{mover: m, locations: make([]coll.Locations, len(b.peers))}
}

// gpuCollective makes sure that all ranks issued the same collective. If there
// is a mover, rank 0 then has it move the data of all ranks.
func (b *Backend) gpuCollective(c *coll.Call) error {
	if c.Kind == coll.AllToAllV {
		// Elements of no type have no bytes, so this only compares the counts.
		b.inner = coll.Call{Signature: coll.Signature{Kind: c.Kind}, Counts: c.Counts, SrcCounts: c.SrcCounts, Digest: c.Digest}
		if err := b.execute(&b.inner); err != nil {
			return err
		}
	}
	if b.mover == nil {
		return b.runPhase(c, coll.Call{Signature: coll.Signature{Kind: coll.Barrier}})
	}
	counts, err := b.gatherLocations(c)
	if err != nil {
		return err
	}
	if b.Rank == 0 {
		if err := b.mover.Collective(b.watchdog, c, b.locations, counts); err != nil {
			return err
		}
		// A rank that has failed has left its call, and may have changed its buffers while they were read.
		for rank := 1; rank < len(b.peers); rank++ {
			if b.peer(rank).shm.Failed() {
				return withPeer(rank, errSenderFailed)
			}
		}
	}
	done := coll.BufOf(b.doneByte[:], elem.Uint8)
	return b.runPhase(c, phase(coll.Broadcast, 0, done, done))
}

// gatherLocations gives rank 0 the locations of all ranks' buffers, and AllToAllV's counts.
func (b *Backend) gatherLocations(c *coll.Call) (counts []int, err error) {
	size := len(b.peers)
	gather := func(dst, src coll.Buf) error { return b.runPhase(c, phase(coll.Gather, 0, dst, src)) }
	if c.Kind == coll.AllToAllV {
		b.counts = slices.Grow(b.counts[:0], size*size)
		counts = b.counts[:size*size]
		if err := gather(coll.BufOf(counts, elem.Int64), coll.BufOf(c.SrcCounts, elem.Int64)); err != nil {
			return nil, err
		}
	}
	b.locations[b.Rank] = b.mover.Locate(c)
	all, mine := locationBytes(&b.locations[0], size), locationBytes(&b.locations[b.Rank], 1)
	return counts, gather(coll.BufOf(all, elem.Uint8), coll.BufOf(mine, elem.Uint8))
}
