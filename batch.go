package allsum

import (
	"errors"
	"slices"

	"github.com/allsum-go/allsum/internal/coll"
)

// A batch is the calls of one Do or Start, checked. Its memory serves again for later ones.
type batch struct {
	calls  []coll.Call
	counts []int // copies of the calls' counts, so that they stay as they were checked
}

func (b *batch) keep(counts []int) []int {
	if counts == nil {
		return nil
	}
	b.counts = append(b.counts, counts...)
	return b.counts[len(b.counts)-len(counts):]
}

// prepare fills a batch. If it succeeds, the calls' Arrays cannot be freed until
// run has ended.
func (g *Group) prepare(b *batch, calls []Call) error {
	b.calls = slices.Grow(b.calls[:0], len(calls))[:len(calls)]
	plain := true
	for i := range calls {
		c := &b.calls[i]
		calls[i].unpack(c)
		err := c.Prepare(g.rank, len(g.members))
		if err == nil && g.job.torch {
			err = checkForTorch(c)
		}
		if err == nil && (c.Dst.Block != nil || c.Src.Block != nil) {
			err = g.hold(c)
		}
		if err != nil {
			err = argumentError(g.job.Rank, c.Kind.String(), err)
			*c = coll.Call{}
			release(b.calls[:i])
			return err
		}
		plain = plain && !c.Kind.PointToPoint() && c.Counts == nil
	}
	if plain {
		return nil
	}
	if err := coll.CheckTogether(b.calls, g.rank); err != nil {
		release(b.calls)
		return argumentError(g.job.Rank, "", err)
	}
	b.counts = b.counts[:0]
	for i := range b.calls {
		c := &b.calls[i]
		c.Counts, c.SrcCounts = b.keep(c.Counts), b.keep(c.SrcCounts)
	}
	return nil
}

func (g *Group) hold(c *coll.Call) error {
	dst, src := c.Dst.Block, c.Src.Block
	if c.OnGPU && (dst != nil && dst.Device != g.job.device || src != nil && src.Device != g.job.device) {
		return errors.New("the Array is on a GPU that is not this group's")
	}
	if c.OnGPU && g.backlog == nil && (dst != nil && dst.ForStreams || src != nil && src.ForStreams) {
		return errors.New("memory from gpu.Wrap or gpu.AllocRegistered serves only a gpu.Stream")
	}
	if dst != nil && !dst.Retain() {
		return errFreed
	}
	if src != nil && src != dst && !src.Retain() {
		if dst != nil {
			dst.Release()
		}
		return errFreed
	}
	return nil
}

// release lets go of the memory of prepared calls, and leaves them zero.
func release(batch []coll.Call) {
	for i := range batch {
		c := &batch[i]
		if c.Dst.Block != nil {
			c.Dst.Block.Release()
		}
		if c.Src.Block != nil && c.Src.Block != c.Dst.Block {
			c.Src.Block.Release()
		}
		*c = coll.Call{}
	}
}
