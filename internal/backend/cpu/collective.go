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
		return b.onGPU(c)
	case c.Kind == coll.BroadcastBytes:
		err = b.broadcastBytes(c)
	case c.Kind == coll.AllGatherBytes:
		err = b.allGatherBytes(c)
	default:
		err = b.execute(c)
	}
	if err == nil && c.Confirm {
		err = b.part(c, 1, coll.Call{Signature: coll.Signature{Kind: coll.Barrier}})
	}
	return err
}

// part runs the n-th of the inner calls that make up c.
func (b *Backend) part(c *coll.Call, n uint64, inner coll.Call) error {
	b.inner = inner
	defer func() { b.inner = coll.Call{} }()
	if err := b.inner.Prepare(b.Rank, len(b.peers)); err != nil {
		return err
	}
	b.inner.Digest = coll.Mix(c.Digest, n)
	return b.execute(&b.inner)
}

func checkMessage(length int) error {
	if length < 0 || length > coll.MaxMessage {
		return fmt.Errorf("%w: a message of %d bytes is over the limit of %d", coll.ErrMismatch, uint(length), coll.MaxMessage)
	}
	return nil
}

func (b *Backend) broadcastBytes(c *coll.Call) error {
	b.lengths = append(b.lengths[:0], len(*c.Message))
	broadcast := func(n uint64, buf coll.Buf) error {
		return b.part(c, n, coll.Call{Signature: coll.Signature{Kind: coll.Broadcast, Root: c.Root}, Dst: buf, Src: buf})
	}
	if err := broadcast(2, coll.BufOf(b.lengths, elem.Int64)); err != nil {
		return err
	}
	length := b.lengths[0]
	if err := checkMessage(length); err != nil {
		return err
	}
	if b.Rank != c.Root {
		*c.Message = slices.Grow((*c.Message)[:0], length)[:length]
	}
	return broadcast(3, coll.BufOf(*c.Message, elem.Uint8))
}

func (b *Backend) allGatherBytes(c *coll.Call) error {
	size := len(b.peers)
	b.lengths = slices.Grow(b.lengths[:0], size)[:size]
	b.lengths[b.Rank] = c.Src.Len
	lengths := coll.BufOf(b.lengths, elem.Int64)
	err := b.part(c, 2, coll.Call{Signature: coll.Signature{Kind: coll.AllGather}, Dst: lengths, Src: lengths.Slice(b.Rank, b.Rank+1)})
	if err != nil {
		return err
	}
	total := 0
	for _, length := range b.lengths {
		total += length
		if err := cmp.Or(checkMessage(length), checkMessage(total)); err != nil {
			return err
		}
	}
	all := make([]byte, total)
	err = b.part(c, 3, coll.Call{Signature: coll.Signature{Kind: coll.AllGatherV}, Dst: coll.BufOf(all, elem.Uint8), Src: c.Src, Counts: b.lengths})
	if err != nil {
		return err
	}
	messages := make([][]byte, size)
	for r, length := range b.lengths {
		messages[r], all = all[:length:length], all[length:]
	}
	*c.Messages = messages
	return nil
}
