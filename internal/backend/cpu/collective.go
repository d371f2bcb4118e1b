package cpu

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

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
		err = b.runPhase(c, coll.Call{Signature: coll.Signature{Kind: coll.Barrier}})
	}
	return err
}

// runPhase runs inner, one of the simpler collectives that c is made of. The phases of
// a call differ in kind or type. Both go into the digest, so their messages cannot be confused.
func (b *Backend) runPhase(c *coll.Call, inner coll.Call) error {
	b.inner = inner
	defer func() { b.inner = coll.Call{} }()
	if err := b.inner.Prepare(b.Rank, len(b.peers)); err != nil {
		return err
	}
	b.inner.Digest = coll.Mix(c.Digest, uint64(b.inner.Kind)<<8|uint64(b.inner.Type))
	return b.execute(&b.inner)
}

func phase(kind coll.Kind, root int, dst, src coll.Buf) coll.Call {
	return coll.Call{Signature: coll.Signature{Kind: kind, Root: root}, Dst: dst, Src: src}
}

func checkLength(length int) error {
	if length < 0 || length > coll.MaxMessage {
		return fmt.Errorf("%w: a message of %d bytes is over the limit of %d", coll.ErrMismatch, uint(length), coll.MaxMessage)
	}
	return nil
}

func (b *Backend) broadcastBytes(c *coll.Call) error {
	b.lengths = append(b.lengths[:0], len(*c.Message))
	buf := coll.BufOf(b.lengths, elem.Int64)
	if err := b.runPhase(c, phase(coll.Broadcast, c.Root, buf, buf)); err != nil {
		return err
	}
	length := b.lengths[0]
	if err := checkLength(length); err != nil {
		return err
	}
	if b.Rank != c.Root {
		if cap(*c.Message) < length {
			*c.Message = make([]byte, length) // unlike slices.Grow, the runtime can preempt this
		}
		*c.Message = (*c.Message)[:length]
	}
	buf = coll.BufOf(*c.Message, elem.Uint8)
	return b.runPhase(c, phase(coll.Broadcast, c.Root, buf, buf))
}

func (b *Backend) allGatherBytes(c *coll.Call) error {
	size := len(b.peers)
	b.lengths = slices.Grow(b.lengths[:0], size)[:size]
	b.lengths[b.Rank] = c.Src.Len
	lengths := coll.BufOf(b.lengths, elem.Int64)
	if err := b.runPhase(c, phase(coll.AllGather, 0, lengths, lengths.Slice(b.Rank, b.Rank+1))); err != nil {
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
	gather := phase(coll.AllGatherV, 0, coll.BufOf(all, elem.Uint8), c.Src)
	gather.Counts = b.lengths
	if err := b.runPhase(c, gather); err != nil {
		return err
	}
	*c.Messages = make([][]byte, size)
	for rank, length := range b.lengths {
		(*c.Messages)[rank], all = all[:length:length], all[length:]
	}
	return nil
}
