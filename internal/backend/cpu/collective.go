package cpu

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// collective carries out one collective, as one or more schedules.
func (b *Backend) collective(c *coll.Call) (err error) {
	switch {
	case c.OnGPU:
		return b.gpuCollective(c)
	case c.Kind == coll.BroadcastBytes:
		err = b.broadcastBytes(c)
	case c.Kind == coll.AllGatherBytes:
		err = b.allGatherBytes(c)
	default:
		err = b.execute(c)
	}
	if err == nil && c.Confirm {
		err = b.runPhase(c, phaseBarrier, coll.Call{Signature: coll.Signature{Kind: coll.Barrier}})
	}
	return err
}

// A phase is one of the simpler collectives that another is made of. Its number is
// mixed into the digest, so the messages of two phases cannot be confused.
type phase uint64

const (
	phaseBarrier phase = iota + 1
	phaseLengths
	phaseBytes
	phaseCounts
	phaseLocations
	phaseDone
)

// runPhase runs inner as a phase of c.
func (b *Backend) runPhase(c *coll.Call, p phase, inner coll.Call) error {
	b.inner = inner
	defer func() { b.inner = coll.Call{} }()
	if err := b.inner.Prepare(b.Rank, len(b.peers)); err != nil {
		return err
	}
	b.inner.Digest = coll.Mix(c.Digest, uint64(p))
	return b.execute(&b.inner)
}

func (b *Backend) broadcastPhase(c *coll.Call, p phase, buf coll.Buf, root int) error {
	return b.runPhase(c, p, coll.Call{Signature: coll.Signature{Kind: coll.Broadcast, Root: root}, Dst: buf, Src: buf})
}

func checkLength(length int) error {
	if length < 0 || length > coll.MaxMessage {
		return fmt.Errorf("%w: a message of %d bytes is over the limit of %d", coll.ErrMismatch, uint(length), coll.MaxMessage)
	}
	return nil
}

// broadcastBytes broadcasts the length, and then the bytes.
func (b *Backend) broadcastBytes(c *coll.Call) error {
	b.lengths = append(b.lengths[:0], len(*c.Message))
	if err := b.broadcastPhase(c, phaseLengths, coll.BufOf(b.lengths, elem.Int64), c.Root); err != nil {
		return err
	}
	length := b.lengths[0]
	if err := checkLength(length); err != nil {
		return err
	}
	if b.Rank != c.Root {
		*c.Message = slices.Grow((*c.Message)[:0], length)[:length]
	}
	return b.broadcastPhase(c, phaseBytes, coll.BufOf(*c.Message, elem.Uint8), c.Root)
}

// allGatherBytes gathers the lengths, and then the bytes.
func (b *Backend) allGatherBytes(c *coll.Call) error {
	size := len(b.peers)
	b.lengths = slices.Grow(b.lengths[:0], size)[:size]
	b.lengths[b.Rank] = c.Src.Len
	lengths := coll.BufOf(b.lengths, elem.Int64)
	err := b.runPhase(c, phaseLengths, coll.Call{
		Signature: coll.Signature{Kind: coll.AllGather}, Dst: lengths, Src: lengths.Slice(b.Rank, b.Rank+1),
	})
	if err != nil {
		return err
	}
	total := 0
	for _, length := range b.lengths {
		total += length
		if err := cmp.Or(checkLength(length), checkLength(total)); err != nil {
			return err
		}
	}
	all := make([]byte, total)
	err = b.runPhase(c, phaseBytes, coll.Call{
		Signature: coll.Signature{Kind: coll.AllGatherV}, Dst: coll.BufOf(all, elem.Uint8), Src: c.Src, Counts: b.lengths,
	})
	if err != nil {
		return err
	}
	messages := make([][]byte, size)
	for rank, length := range b.lengths {
		messages[rank], all = all[:length:length], all[length:]
	}
	*c.Messages = messages
	return nil
}
