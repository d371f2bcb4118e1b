package allsum

import (
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/engine"
)

// A Call is an operation, ready for [Group.Do], [Group.Start] or [Group.Post]. It refers
// to its buffers and counts without copying them, and can be run again and again.
// Counts are read when it is issued, so no call issued with it may write them.
//
// Where a call has a dst and a src, they must not overlap unless the call is in
// place: they are the same, or the smaller is this rank's part of the larger.
// Parts lie end to end in rank order.
//
// A Call has one method:
//
//	func (c Call) Tagged(tag int) Call
//
// It returns a [Send] or a [Recv] with a tag from 0, the default, to 2³¹-1. A Recv
// takes only a message with its own tag. A collective with a tag is [ErrArgument].
type Call = engine.Call

func newCall[B Buffer](kind coll.Kind, dst, src B, op Op, root int) (c Call) {
	engine.InitCall(&c, kind, erase(dst), erase(src), elem.Op(op), root)
	return c
}

func newCallV[B Buffer](kind coll.Kind, dst, src B, counts, srcCounts []int, op Op, root int) Call {
	return engine.NewCallV(kind, erase(dst), erase(src), counts, srcCounts, elem.Op(op), root)
}

// AllReduce combines all ranks' buf, element by element, into every rank's buf.
func AllReduce[B Buffer](buf B, op Op) Call { return newCall(coll.AllReduce, buf, buf, op, 0) }

// AllReduceInto is [AllReduce] from src into dst.
func AllReduceInto[B Buffer](dst, src B, op Op) Call { return newCall(coll.AllReduce, dst, src, op, 0) }

// Reduce combines all ranks' buf into the root's. The others' stay as they are.
func Reduce[B Buffer](buf B, op Op, root int) Call { return newCall(coll.Reduce, buf, buf, op, root) }

// ReduceInto is [Reduce] from src into dst. Only the root uses dst.
func ReduceInto[B Buffer](dst, src B, op Op, root int) Call {
	return newCall(coll.Reduce, dst, src, op, root)
}

// Broadcast copies the root's buf into every other rank's.
func Broadcast[B Buffer](buf B, root int) Call { return newCall(coll.Broadcast, buf, buf, 0, root) }

// BroadcastInto copies the root's src into every rank's dst, the root's too.
// Only the root uses src.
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

// Gather makes each rank's src its part of the root's dst. Only the root
// uses dst.
func Gather[B Buffer](dst, src B, root int) Call { return newCall(coll.Gather, dst, src, 0, root) }

// Scatter gives each rank its part of the root's src in dst. Only the root
// uses src.
func Scatter[B Buffer](dst, src B, root int) Call { return newCall(coll.Scatter, dst, src, 0, root) }

// AllGatherV is [AllGather] with counts[i] elements in the part of rank i.
// All ranks give the same counts.
func AllGatherV[B Buffer](dst, src B, counts []int) Call {
	return newCallV(coll.AllGatherV, dst, src, counts, nil, 0, 0)
}

// GatherV is [Gather] with counts[i] elements in the part of rank i.
// All ranks give the same counts.
func GatherV[B Buffer](dst, src B, counts []int, root int) Call {
	return newCallV(coll.GatherV, dst, src, counts, nil, 0, root)
}

// ScatterV is [Scatter] with counts[i] elements in the part of rank i.
// All ranks give the same counts.
func ScatterV[B Buffer](dst, src B, counts []int, root int) Call {
	return newCallV(coll.ScatterV, dst, src, counts, nil, 0, root)
}

// ReduceScatterV is [ReduceScatter] with counts[i] elements in the part of rank i.
// All ranks give the same counts. If those are equal, the result has ReduceScatter's bits.
func ReduceScatterV[B Buffer](dst, src B, counts []int, op Op) Call {
	return newCallV(coll.ReduceScatterV, dst, src, counts, nil, op, 0)
}

// AllToAllV is [AllToAll] in which this rank sends srcCounts[i] elements to
// rank i, and receives dstCounts[i] from it. All ranks call AllToAllV, even
// one whose counts are all equal: it never matches another rank's AllToAll.
func AllToAllV[B Buffer](dst, src B, dstCounts, srcCounts []int) Call {
	return newCallV(coll.AllToAllV, dst, src, dstCounts, srcCounts, 0, 0)
}

// Send sends src to one rank, whose [Recv] has the same tag, type and length.
// Messages from one rank to another with one tag are received in the order sent.
//
// A Send may wait for its Recv. So ranks that send to each other either issue both
// halves in one Do, or first issue one by [Group.Post]. So does a rank that sends to itself.
func Send[B Buffer](src B, to int) Call {
	return engine.NewCall(coll.Send, coll.Ref{}, erase(src), 0, to)
}

// AnyRank makes a [Recv] take the message of whichever rank sends one first.
// [Work.Source] then tells which rank that was.
const AnyRank = coll.AnyRank

// Recv receives into dst the next [Send] with its tag from one rank, or from [AnyRank].
// If several receives fit a message, the one that began first gets it.
func Recv[B Buffer](dst B, from int) Call {
	return engine.NewCall(coll.Recv, erase(dst), coll.Ref{}, 0, from)
}

// Barrier ends on no rank before all have reached it.
func Barrier() Call { return engine.NewCall(coll.Barrier, coll.Ref{}, coll.Ref{}, 0, 0) }

// BroadcastBytes makes every rank's *msg equal to the root's, whose length they
// need not know. It reuses the capacity of *msg. The limit is 4 GiB.
func BroadcastBytes(msg *[]byte, root int) Call { return engine.BroadcastBytes(msg, root) }

// AllGatherBytes sets *dst to a new list of all ranks' src, whose lengths they
// need not know. The limit is 4 GiB in all.
func AllGatherBytes(dst *[][]byte, src []byte) Call { return engine.AllGatherBytes(dst, src) }
