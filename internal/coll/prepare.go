package coll

import (
	"errors"
	"fmt"
	"math"
)

// MaxMessage is the most bytes that BroadcastBytes or AllGatherBytes deliver to a rank.
const MaxMessage = 1 << 32

// Prepare checks a call's arguments for the given rank of a group, drops the
// buffers that this rank does not use, and completes the Signature.
func (c *Call) Prepare(rank, size int) error {
	if c.Kind.Reduces() && !c.Op.Valid() {
		return fmt.Errorf("%v is no operator", c.Op)
	}
	if uint(c.Root) >= uint(size) && (c.Root != AnyRank || c.Kind != Recv) {
		if c.Root == AnyRank {
			return errors.New("only a recv can have AnyRank")
		}
		return fmt.Errorf("there is no rank %d in a group of %d", c.Root, size)
	}
	useDst, useSrc := true, true
	switch c.Kind {
	case 0:
		return errors.New("the zero Call is no call")
	case Barrier:
		return nil
	case BroadcastBytes, AllGatherBytes:
		if c.Message == nil && c.Messages == nil {
			return errors.New("the pointer is nil")
		}
		if _, src := c.memory(rank); src.Len > MaxMessage {
			return fmt.Errorf("a message of %d bytes is over the limit of %d", src.Len, MaxMessage)
		}
		return nil
	case Reduce, Gather, GatherV:
		useDst = rank == c.Root
	case Broadcast, Scatter, ScatterV:
		useSrc = rank == c.Root
	case Send:
		useDst = false
	case Recv:
		useSrc = false
	}
	if err := c.keepBuffers(useDst, useSrc); err != nil {
		return err
	}
	if c.Kind.Reduces() && !c.Op.Fits(c.Type) {
		return c.Op.Unfit(c.Type)
	}
	want, err := c.lengths(rank, size)
	switch {
	case err != nil:
		return err
	case useDst && c.Dst.Len != want.dst:
		return fmt.Errorf("dst has %d elements, and %d are needed on rank %d of %d", c.Dst.Len, want.dst, rank, size)
	case useSrc && c.Src.Len != want.src:
		return fmt.Errorf("src has %d elements, and %d are needed on rank %d of %d", c.Src.Len, want.src, rank, size)
	case !c.Dst.Overlaps(&c.Src):
		return nil
	case c.Kind == AllToAll || c.Kind == AllToAllV:
		return errors.New("dst and src overlap, and this call cannot work in place")
	case c.Src.Addr()-c.Dst.Addr() != uintptr(want.shift*c.Type.Size()):
		return errors.New("dst and src overlap in part; in place means the same buffer, or this rank's part of the larger one")
	}
	c.InPlace = true
	return nil
}

// keepBuffers clears the buffers not in use, and takes the type and the place
// of the data from the others.
func (c *Call) keepBuffers(useDst, useSrc bool) error {
	first := &c.Dst
	if !useDst {
		c.Dst = Buf{}
		first = &c.Src
	}
	if !useSrc {
		c.Src = Buf{}
	}
	c.Type = first.Type
	c.OnGPU = first.OnGPU()
	switch {
	case c.Type == 0 || useSrc && c.Src.Type == 0:
		return errors.New("a buffer is a nil Array, a zero Raw, or a view out of range")
	case useSrc && c.Src.Type != c.Type:
		return fmt.Errorf("dst holds %v and src holds %v", c.Type, c.Src.Type)
	case useSrc && c.Src.OnGPU() != c.OnGPU:
		return errors.New("one buffer is on the GPU and the other is not")
	}
	return nil
}

// A shape is the lengths that a call needs its buffers to have, in elements.
type shape struct {
	dst, src int
	shift    int // from the start of dst to that of src, when in place
}

// lengths sets Count and CountsDigest, and returns what the buffers must then be.
func (c *Call) lengths(rank, size int) (shape, error) {
	switch c.Kind {
	case AllGather, Gather:
		c.Count = c.Src.Len
		return shape{c.Count * size, c.Count, c.Count * rank}, nil
	case ReduceScatter, Scatter:
		c.Count = c.Dst.Len
		return shape{c.Count, c.Count * size, -c.Count * rank}, nil
	case AllToAll:
		if c.Src.Len%size != 0 {
			return shape{}, fmt.Errorf("src has %d elements, which %d ranks cannot share equally", c.Src.Len, size)
		}
		c.Count = c.Src.Len / size
		return shape{dst: c.Src.Len, src: c.Src.Len}, nil
	case AllGatherV, GatherV, ScatterV, ReduceScatterV:
		return c.sharedCounts(rank, size)
	case AllToAllV:
		return c.pairCounts(rank, size)
	case Broadcast, Recv:
		c.Count = c.Dst.Len
	default:
		c.Count = c.Src.Len
	}
	return shape{dst: c.Count, src: c.Count}, nil
}

func (c *Call) sharedCounts(rank, size int) (shape, error) {
	total, err := sum("counts", c.Counts, size)
	if err != nil {
		return shape{}, err
	}
	c.Count = total
	c.CountsDigest = 0
	before := 0
	for r, n := range c.Counts {
		c.CountsDigest = Mix(c.CountsDigest, uint64(n))
		if r < rank {
			before += n
		}
	}
	if c.Kind == ScatterV || c.Kind == ReduceScatterV {
		return shape{c.Counts[rank], total, -before}, nil
	}
	return shape{total, c.Counts[rank], before}, nil
}

func (c *Call) pairCounts(rank, size int) (want shape, err error) {
	if want.dst, err = sum("dstCounts", c.Counts, size); err != nil {
		return want, err
	}
	if want.src, err = sum("srcCounts", c.SrcCounts, size); err != nil {
		return want, err
	}
	if in, out := c.Counts[rank], c.SrcCounts[rank]; in != out {
		return want, fmt.Errorf("rank %d sends itself %d elements and expects %d", rank, out, in)
	}
	return want, nil
}

func sum(name string, counts []int, size int) (int, error) {
	if len(counts) != size {
		return 0, fmt.Errorf("%s has %d entries for %d ranks", name, len(counts), size)
	}
	total := 0
	for r, n := range counts {
		if n < 0 || n > math.MaxInt-total {
			return 0, fmt.Errorf("%s[%d] is %d", name, r, n)
		}
		total += n
	}
	return total, nil
}
