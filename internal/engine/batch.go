package engine

import (
	"errors"
	"fmt"
	"slices"

	"github.com/allsum-go/allsum/internal/coll"
)

// A batch is the calls that were issued together, checked. Its memory is reused
// for later ones.
type batch struct {
	calls  []coll.Call
	counts []int // copies of the calls' counts, so that they stay as they were checked

	checker coll.BatchChecker
	posted  bool  // it holds calls of Post
	sources []int // see communicator.source
}

// source returns where the sender of the first receive will be found, or nil if there is no receive.
// A Work can be asked for that at any later time, so the memory is never reused. It is
// allocated for many at once.
func (c *communicator) source(b *batch) *int {
	for i := range b.calls {
		switch call := &b.calls[i]; {
		case call.Kind != coll.Recv:
		case call.Root != coll.AnyRank:
			return &c.ranks[call.Root]
		default:
			if len(b.sources) == cap(b.sources) {
				b.sources = make([]int, 0, min(2*cap(b.sources)+1, 1024))
			}
			b.sources = b.sources[:len(b.sources)+1]
			call.Source = &b.sources[len(b.sources)-1]
			return call.Source
		}
	}
	return nil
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
	independent := true // no call can disturb another, or needs one
	for i := range calls {
		call := &b.calls[i]
		calls[i].unpack(call)
		err := call.Prepare(c.rank, len(c.members))
		if err == nil && c.job.torchPeers {
			err = checkForTorch(call)
		}
		if err == nil && (b.posted || call.OnGPU) {
			err = c.checkMessage(call, b.posted)
		}
		if err == nil && call.HasArrays() {
			err = c.checkAndRetain(call)
		}
		if err != nil {
			err = c.job.argumentError(calls[i].explain(err))
			*call = coll.Call{}
			release(b.calls[:i])
			return err
		}
		alone := len(calls) == 1 && call.Root != c.rank
		independent = independent && (alone || !call.Kind.PointToPoint()) && call.Counts == nil
	}
	if independent {
		return nil
	}
	if err := c.checkTogether(b); err != nil {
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

// checkMessage refuses what Post cannot do, and what NCCL cannot.
func (c *communicator) checkMessage(call *coll.Call, posted bool) error {
	switch {
	case !call.Kind.PointToPoint():
		if posted {
			return errors.New("only sends and receives can be posted; Start runs a collective without waiting")
		}
	case c.travelsByNCCL(call) && (posted || call.Tag != 0 || call.Root == coll.AnyRank):
		return errors.New("its Array would travel by NCCL, which only matches messages in order, and so " +
			"has no Post, tags or AnyRank; those work for slices, and for the Arrays of a group that shares one GPU")
	}
	return nil
}

func (c *communicator) travelsByNCCL(call *coll.Call) bool {
	return call.OnGPU && (c.job.torchPeers || c.messages.Mover() == nil)
}

// checkTogether checks what no call shows by itself.
func (c *communicator) checkTogether(b *batch) error {
	if len(b.calls) > 1 || b.calls[0].Counts != nil {
		if err := b.checker.CheckMemory(b.calls, c.rank); err != nil {
			return err
		}
	}
	var own, ownByNCCL, wildcard bool
	for i := range b.calls {
		call := &b.calls[i]
		if call.Kind.PointToPoint() && call.Root == c.rank {
			own = true
			ownByNCCL = ownByNCCL || c.travelsByNCCL(call)
		}
		wildcard = wildcard || call.Root == coll.AnyRank
	}
	if !own {
		return nil
	}
	// The other half of a message to this rank itself may be posted, or have been refused for the verdict.
	elsewhere := b.posted || wildcard || c.messages.HasPosted() || c.job.monitor.Verdict() != nil
	if elsewhere && !ownByNCCL {
		return nil
	}
	return b.checker.CheckOwnMessages(b.calls, c.rank)
}

// checkAndRetain retains a call's Arrays, if this communicator can use them.
func (c *communicator) checkAndRetain(call *coll.Call) error {
	dst, src := call.Dst.Block, call.Src.Block
	if call.OnGPU {
		if c.onOtherGPU(dst) || c.onOtherGPU(src) {
			return errors.New("the Array is on a GPU that is not this group's")
		}
		if !c.allowStreamMemory && (forStreams(dst) || forStreams(src)) {
			return errors.New("memory from gpu.Wrap or gpu.AllocRegistered serves only a gpu.Stream")
		}
		if call.Kind.Reduces() && c.travelsByNCCL(call) && !call.Op.InNCCL(call.Type) {
			return fmt.Errorf("NCCL cannot compute the %v of %v: copy the Array to a slice, and reduce that", call.Op, call.Type)
		}
	}
	return retain(call)
}

// retain keeps a call's Arrays from being freed, until releaseArrays.
func retain(call *coll.Call) error {
	dst, src := call.Dst.Block, call.Src.Block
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

func releaseArrays(call *coll.Call) {
	if call.Dst.Block != nil {
		call.Dst.Block.Release()
	}
	if call.Src.Block != nil && call.Src.Block != call.Dst.Block {
		call.Src.Block.Release()
	}
}

// release undoes prepare, and leaves the calls zero.
func release(calls []coll.Call) {
	for i := range calls {
		releaseArrays(&calls[i])
		calls[i] = coll.Call{}
	}
}
