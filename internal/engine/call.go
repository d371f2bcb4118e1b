package engine

import (
	"fmt"
	"unsafe"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// A Call is an operation as its caller gave it, not yet checked. It has nine
// words, which is the most that Go returns in registers.
type Call struct {
	head              int64 // from the lowest byte: the kind, the operator, and the root or peer
	dst, src          coll.Ref
	counts, srcCounts ints // a send or a receive has none, and keeps its tag in counts.n
}

// Kinds that only say what is wrong with a Call. Tagged cannot return an error.
const (
	taggedCollective coll.Kind = 0xff - iota
	badTag
)

// Tagged returns a send or a receive with a tag, from 0 to 2³¹-1. A receive takes only
// a message with its own tag.
func (c Call) Tagged(tag int) Call {
	switch {
	case !coll.Kind(c.head).PointToPoint():
		c = Call{head: int64(taggedCollective)}
	case tag < 0 || tag > coll.MaxTag:
		c = Call{head: int64(badTag)}
	}
	return c.withTag(tag)
}

// withTag is Tagged without its checks, for the engine's own tags. Those are negative.
func (c Call) withTag(tag int) Call {
	c.counts.n = tag
	return c
}

// explain replaces Prepare's error by the reason why Tagged has spoilt the call, if it has.
func (c *Call) explain(err error) (call string, _ error) {
	switch kind := coll.Kind(c.head); kind {
	case taggedCollective:
		return "", fmt.Errorf("tag %d is given to a call that is no send or recv", c.counts.n)
	case badTag:
		return "", fmt.Errorf("tag %d is not from 0 to %d", c.counts.n, coll.MaxTag)
	default:
		return kind.String(), err
	}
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
func NewCall(kind coll.Kind, dst, src coll.Ref, op elem.Op, root int) (c Call) {
	InitCall(&c, kind, dst, src, op, root)
	return c
}

// InitCall is NewCall into a zero Call. That spares a function which returns the call one copy of it.
func InitCall(c *Call, kind coll.Kind, dst, src coll.Ref, op elem.Op, root int) {
	c.head = packHead(kind, op, root)
	c.dst = dst
	c.src = src
}

// NewCallV returns a call with a count for each rank. Only AllToAllV has srcCounts.
func NewCallV(kind coll.Kind, dst, src coll.Ref, counts, srcCounts []int, op elem.Op, root int) Call {
	return Call{packHead(kind, op, root), dst, src, intsOf(counts), intsOf(srcCounts)}
}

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
	case coll.AllGatherV, coll.GatherV, coll.ScatterV, coll.ReduceScatterV, coll.AllToAllV:
		to.Counts = c.counts.slice()
		to.SrcCounts = c.srcCounts.slice()
		c.dst.Load(&to.Dst)
	case coll.Send, coll.Recv:
		to.Tag = c.counts.n
		c.dst.Load(&to.Dst)
	default:
		c.dst.Load(&to.Dst)
	}
}
