package engine

import (
	"unsafe"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// A Call is an operation as its caller gave it, not yet checked. It has nine
// words, which is the most that Go returns in registers.
type Call struct {
	head              int64 // from the lowest byte: the kind, the operator, and the root or peer
	dst, src          coll.Ref
	counts, srcCounts ints
}

// ints is a slice without its capacity.
type ints struct {
	first *int
	n     int
}

func intsOf(s []int) ints { return ints{unsafe.SliceData(s), len(s)} }

func (s ints) slice() []int { return unsafe.Slice(s.first, s.n) }

func packHead(kind coll.Kind, op elem.Op, root int) int64 {
	// Clamping, unlike cutting off bits, leaves a root that is out of range out of range.
	const limit = 1<<47 - 1
	return int64(min(max(root, -limit), limit))<<16 | int64(op)<<8 | int64(kind)
}

// NewCall returns a call without counts. For a Send or a Recv, root is the peer.
func NewCall(kind coll.Kind, dst, src coll.Ref, op elem.Op, root int) Call {
	return Call{head: packHead(kind, op, root), dst: dst, src: src}
}

// NewCallV returns a call with a count for each rank. Only AllToAllV has srcCounts.
func NewCallV(kind coll.Kind, dst, src coll.Ref, counts, srcCounts []int, root int) Call {
	return Call{packHead(kind, 0, root), dst, src, intsOf(counts), intsOf(srcCounts)}
}

// Barrier returns a barrier.
func Barrier() Call { return Call{head: packHead(coll.Barrier, 0, 0)} }

// BroadcastBytes returns a broadcast of a message whose length only the root knows.
func BroadcastBytes(msg *[]byte, root int) Call {
	return NewCall(coll.BroadcastBytes, pointerRef(msg), coll.Ref{}, 0, root)
}

// AllGatherBytes returns an all-gather of messages of any lengths.
func AllGatherBytes(dst *[][]byte, src []byte) Call {
	message := coll.SliceRef(unsafe.Pointer(unsafe.SliceData(src)), len(src), elem.Uint8)
	return NewCall(coll.AllGatherBytes, pointerRef(dst), message, 0, 0)
}

// pointerRef carries the pointer of a Bytes call in the place of its dst.
func pointerRef[T []byte | [][]byte](p *T) coll.Ref {
	return coll.SliceRef(unsafe.Pointer(p), 0, elem.Uint8)
}

// unpack describes the call in a zero coll.Call.
func (c *Call) unpack(to *coll.Call) {
	to.Kind = coll.Kind(c.head)
	to.Op = elem.Op(c.head >> 8)
	to.Root = int(c.head >> 16)
	c.src.Load(&to.Src)
	switch to.Kind {
	case coll.BroadcastBytes:
		to.Message = (*[]byte)(c.dst.Buf().Ptr)
	case coll.AllGatherBytes:
		to.Messages = (*[][]byte)(c.dst.Buf().Ptr)
	case coll.AllGatherV, coll.GatherV, coll.ScatterV, coll.AllToAllV:
		to.Counts = c.counts.slice()
		to.SrcCounts = c.srcCounts.slice()
		c.dst.Load(&to.Dst)
	default:
		c.dst.Load(&to.Dst)
	}
}
