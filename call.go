package allsum

import (
	"unsafe"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// A Call is an operation, ready for [Group.Do] or [Group.Start]. It refers to
// its buffers and counts without copying them, and can be run again and again.
// Counts are read when it is issued, so no call issued with it may write them.
//
// Where a call has a dst and a src, they must not overlap unless the call is in
// place: they are the same, or the smaller is this rank's part of the larger.
// Parts lie end to end in rank order.
type Call struct {
	// Nine words, so that a Call is returned in registers.
	head              int64 // the root or peer, the operator and the kind
	dst, src          coll.Ref
	counts, srcCounts ints
}

type ints struct {
	first *int
	n     int
}

func intsOf(s []int) ints { return ints{unsafe.SliceData(s), len(s)} }

func head(kind coll.Kind, op Op, root int) int64 {
	const most = 1<<47 - 1 // so that no root out of range becomes one in range
	return int64(min(max(root, -most), most))<<16 | int64(op)<<8 | int64(kind)
}

func newCall[B Buffer](kind coll.Kind, dst, src B, op Op, root int) Call {
	return Call{head: head(kind, op, root), dst: erase(dst), src: erase(src)}
}

func newCallV[B Buffer](kind coll.Kind, dst, src B, counts, srcCounts []int, root int) Call {
	return Call{head(kind, 0, root), erase(dst), erase(src), intsOf(counts), intsOf(srcCounts)}
}

// unpack describes the call in a zero coll.Call.
func (c *Call) unpack(to *coll.Call) {
	to.Kind, to.Op, to.Root = coll.Kind(c.head), elem.Op(c.head>>8), int(c.head>>16)
	c.src.Load(&to.Src)
	switch to.Kind {
	case coll.BroadcastBytes:
		to.Message = (*[]byte)(c.dst.Buf().Ptr)
	case coll.AllGatherBytes:
		to.Messages = (*[][]byte)(c.dst.Buf().Ptr)
	case coll.AllGatherV, coll.GatherV, coll.ScatterV, coll.AllToAllV:
		to.Counts, to.SrcCounts = unsafe.Slice(c.counts.first, c.counts.n), unsafe.Slice(c.srcCounts.first, c.srcCounts.n)
		fallthrough
	default:
		c.dst.Load(&to.Dst)
	}
}

// messageRef carries the pointer of a Bytes call in the place of its dst.
func messageRef[T []byte | [][]byte](p *T) coll.Ref {
	return coll.SliceRef(unsafe.Pointer(p), 0, elem.Uint8)
}

// AllReduce combines all ranks' buf, element by element, into every rank's buf.
func AllReduce[B Buffer](buf B, op Op) Call { return newCall(coll.AllReduce, buf, buf, op, 0) }

// AllReduceInto is [AllReduce] from src into dst.
func AllReduceInto[B Buffer](dst, src B, op Op) Call { return newCall(coll.AllReduce, dst, src, op, 0) }

// Reduce combines all ranks' buf into the root's. The others' stay as they are.
func Reduce[B Buffer](buf B, op Op, root int) Call { return newCall(coll.Reduce, buf, buf, op, root) }

// ReduceInto is [Reduce] from src into dst, which is ignored off the root.
func ReduceInto[B Buffer](dst, src B, op Op, root int) Call {
	return newCall(coll.Reduce, dst, src, op, root)
}

// Broadcast copies the root's buf into every other rank's.
func Broadcast[B Buffer](buf B, root int) Call { return newCall(coll.Broadcast, buf, buf, 0, root) }

// BroadcastInto copies the root's src into every rank's dst, the root's too.
// Src is ignored off the root.
func BroadcastInto[B Buffer](dst, src B, root int) Call {
	return newCall(coll.Broadcast, dst, src, 0, root)
}

// AllGather makes each rank's src its part of every rank's dst.
func AllGather[B Buffer](dst, src B) Call { return newCall(coll.AllGather, dst, src, 0, 0) }

// ReduceScatter combines all ranks' src, and gives each rank its part in dst.
func ReduceScatter[B Buffer](dst, src B, op Op) Call {
	return newCall(coll.ReduceScatter, dst, src, op, 0)
}

// AllToAll makes part j of rank i's src part i of rank j's dst. It cannot work
// in place.
func AllToAll[B Buffer](dst, src B) Call { return newCall(coll.AllToAll, dst, src, 0, 0) }

// Gather makes each rank's src its part of the root's dst. Dst is ignored off
// the root.
func Gather[B Buffer](dst, src B, root int) Call { return newCall(coll.Gather, dst, src, 0, root) }

// Scatter gives each rank its part of the root's src in dst. Src is ignored off
// the root.
func Scatter[B Buffer](dst, src B, root int) Call { return newCall(coll.Scatter, dst, src, 0, root) }

// AllGatherV is [AllGather] with counts[i] elements in the part of rank i.
// All ranks give the same counts.
func AllGatherV[B Buffer](dst, src B, counts []int) Call {
	return newCallV(coll.AllGatherV, dst, src, counts, nil, 0)
}

// GatherV is [Gather] with counts[i] elements in the part of rank i.
// All ranks give the same counts.
func GatherV[B Buffer](dst, src B, counts []int, root int) Call {
	return newCallV(coll.GatherV, dst, src, counts, nil, root)
}

// ScatterV is [Scatter] with counts[i] elements in the part of rank i.
// All ranks give the same counts.
func ScatterV[B Buffer](dst, src B, counts []int, root int) Call {
	return newCallV(coll.ScatterV, dst, src, counts, nil, root)
}

// AllToAllV is [AllToAll] in which this rank sends srcCounts[i] elements to
// rank i, and receives dstCounts[i] from it.
func AllToAllV[B Buffer](dst, src B, dstCounts, srcCounts []int) Call {
	return newCallV(coll.AllToAllV, dst, src, dstCounts, srcCounts, 0)
}

// Send sends src to one rank, whose [Recv] has the same type and length.
// Messages from one rank to another are received in the order sent.
//
// A Send may wait for its Recv, so ranks that send to each other issue both
// halves in one Do. So does a rank that sends to itself.
func Send[B Buffer](src B, to int) Call {
	return Call{head: head(coll.Send, 0, to), src: erase(src)}
}

// Recv receives the next [Send] from one rank into dst.
func Recv[B Buffer](dst B, from int) Call {
	return Call{head: head(coll.Recv, 0, from), dst: erase(dst)}
}

// Barrier ends on no rank before all have reached it.
func Barrier() Call { return Call{head: head(coll.Barrier, 0, 0)} }

// BroadcastBytes makes every rank's *msg equal to the root's, whose length they
// need not know. It reuses the capacity of *msg. The limit is 4 GiB.
func BroadcastBytes(msg *[]byte, root int) Call {
	return Call{head: head(coll.BroadcastBytes, 0, root), dst: messageRef(msg)}
}

// AllGatherBytes sets *dst to a new list of all ranks' src, whose lengths they
// need not know. The limit is 4 GiB in all.
func AllGatherBytes(dst *[][]byte, src []byte) Call {
	return Call{head: head(coll.AllGatherBytes, 0, 0), dst: messageRef(dst), src: erase(src)}
}
