package cpu

import (
	"slices"
	"unsafe"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// This file is the host's part in calls on a GPU, whose data it never touches.

const offerSize = int(unsafe.Sizeof(coll.Locations{}))

// moving is the state of a group whose ranks share a GPU.
type moving struct {
	mover  coll.Mover // nil in any other group
	offers []coll.Locations
	counts []int
	done   [1]byte
}

func offerBytes(first *coll.Locations, n int) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(first)), n*offerSize)
}

// SetMover hands the work of calls on the GPU to a mover. All ranks must share memory.
func (b *Backend) SetMover(m coll.Mover) {
	b.moving = moving{mover: m, offers: make([]coll.Locations, len(b.peers))}
}

// onGPU makes sure that all ranks issued the same collective, and has the mover,
// if there is one, carry it out.
func (b *Backend) onGPU(c *coll.Call) error {
	if c.Kind == coll.AllToAllV {
		// Elements of no type have no bytes, but their counts are compared.
		b.inner = coll.Call{Signature: coll.Signature{Kind: c.Kind}, Counts: c.Counts, SrcCounts: c.SrcCounts, Digest: c.Digest}
		if err := b.execute(&b.inner); err != nil {
			return err
		}
	}
	if b.mover == nil {
		return b.part(c, 1, coll.Call{Signature: coll.Signature{Kind: coll.Barrier}})
	}
	counts, err := b.gatherOffers(c)
	if err == nil && b.Rank == 0 {
		err = b.mover.Collective(b.watch, c, b.offers, counts)
		for rank := 1; err == nil && rank < len(b.peers); rank++ {
			err = blame(rank, b.stillOffers(rank))
		}
	}
	if err != nil {
		return err
	}
	done := coll.BufOf(b.done[:], elem.Uint8)
	return b.part(c, 6, coll.Call{Signature: coll.Signature{Kind: coll.Broadcast}, Dst: done, Src: done})
}

// gatherOffers gives rank 0 all offers, and AllToAllV's counts.
func (b *Backend) gatherOffers(c *coll.Call) (counts []int, err error) {
	size := len(b.peers)
	gather := func(n uint64, dst, src coll.Buf) error {
		return b.part(c, n, coll.Call{Signature: coll.Signature{Kind: coll.Gather}, Dst: dst, Src: src})
	}
	if c.Kind == coll.AllToAllV {
		b.counts = slices.Grow(b.counts[:0], size*size)
		counts = b.counts[:size*size]
		if err := gather(4, coll.BufOf(counts, elem.Int64), coll.BufOf(c.SrcCounts, elem.Int64)); err != nil {
			return nil, err
		}
	}
	b.offers[b.Rank] = b.mover.Locate(c)
	all, mine := offerBytes(&b.offers[0], size), offerBytes(&b.offers[b.Rank], 1)
	return counts, gather(5, coll.BufOf(all, elem.Uint8), coll.BufOf(mine, elem.Uint8))
}

// stillOffers fails if a rank has left its call, and so may have changed its
// buffers while they were read.
func (b *Backend) stillOffers(rank int) error {
	if b.peer(rank).shm.Failed() {
		return errRecalled
	}
	return nil
}

// sendBody returns what stands for a message on the GPU in a pipe.
func (b *Backend) sendBody(p *pair, c *coll.Call) []byte {
	if b.mover == nil {
		return nil
	}
	p.out.offer = b.mover.Locate(c)
	return offerBytes(&p.out.offer, 1)
}

// fetch has the mover, if there is one, finish a Recv on the GPU.
func (b *Backend) fetch(p *pair, c *coll.Call) (done bool, err error) {
	if b.mover == nil {
		return true, nil
	}
	n, err := p.Read(offerBytes(&p.in.offer, 1)[p.in.moved-tagSize:])
	if p.in.moved += n; p.in.moved < tagSize+offerSize {
		return false, err
	}
	if err = b.mover.Receive(b.watch, c, p.in.offer); err == nil {
		err = b.stillOffers(p.rank)
	}
	return err == nil, err
}
