package engine

import (
	"errors"
	"slices"

	"github.com/allsum-go/allsum/internal/coll"
)

// A batch is the calls that were issued together, checked. Its memory is reused
// for later ones.
type batch struct {
	calls  []coll.Call
	counts []int // copies of the calls' counts, so that they stay as they were checked
}

func (b *batch) copyCounts(counts []int) []int {
	if counts == nil {
		return nil
	}
	b.counts = append(b.counts, counts...)
	return b.counts[len(b.counts)-len(counts):]
}

// prepare checks calls, and fills a batch with them. If it succeeds, their Arrays
// cannot be freed until release.
func (c *communicator) prepare(b *batch, calls []Call) error {
	b.calls = slices.Grow(b.calls[:0], len(calls))[:len(calls)]
	independent := true // no call can disturb another
	for i := range calls {
		call := &b.calls[i]
		calls[i].unpack(call)
		err := call.Prepare(c.rank, len(c.members))
		if err == nil && c.job.torchPeers {
			err = checkForTorch(call)
		}
		if err == nil && (call.Dst.Block != nil || call.Src.Block != nil) {
			err = c.retain(call)
		}
		if err != nil {
			err = c.job.argumentError(call.Kind.String(), err)
			*call = coll.Call{}
			release(b.calls[:i])
			return err
		}
		independent = independent && !call.Kind.PointToPoint() && call.Counts == nil
	}
	if independent {
		return nil
	}
	if err := coll.CheckTogether(b.calls, c.rank); err != nil {
		release(b.calls)
		return c.job.argumentError("", err)
	}
	b.counts = b.counts[:0]
	for i := range b.calls {
		call := &b.calls[i]
		call.Counts = b.copyCounts(call.Counts)
		call.SrcCounts = b.copyCounts(call.SrcCounts)
	}
	return nil
}

// retain keeps a call's Arrays from being freed, if this communicator can use them.
func (c *communicator) retain(call *coll.Call) error {
	dst, src := call.Dst.Block, call.Src.Block
	if call.OnGPU {
		if c.onOtherGPU(dst) || c.onOtherGPU(src) {
			return errors.New("the Array is on a GPU that is not this group's")
		}
		if !c.allowStreamMemory && (forStreams(dst) || forStreams(src)) {
			return errors.New("memory from gpu.Wrap or gpu.AllocRegistered serves only a gpu.Stream")
		}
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

func (c *communicator) onOtherGPU(b *coll.Block) bool { return b != nil && b.Device != c.job.device }

func forStreams(b *coll.Block) bool { return b != nil && b.ForStreams }

// release undoes retain for prepared calls, and leaves them zero.
func release(calls []coll.Call) {
	for i := range calls {
		call := &calls[i]
		if call.Dst.Block != nil {
			call.Dst.Block.Release()
		}
		if call.Src.Block != nil && call.Src.Block != call.Dst.Block {
			call.Src.Block.Release()
		}
		*call = coll.Call{}
	}
}
