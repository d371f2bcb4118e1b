// Package coll holds what the engine and the backends share: the untyped
// call, its signature, and the contract of a backend.
package coll

import (
	"math"
	"strconv"

	"github.com/allsum-go/allsum/internal/elem"
)

// A Kind says which operation a call is. The zero Kind is none.
type Kind uint8

// The kinds of call. Their values travel between ranks, so a new one goes at the end.
const (
	Barrier Kind = iota + 1
	AllReduce
	Reduce
	Broadcast
	AllGather
	ReduceScatter
	AllToAll
	Gather
	Scatter
	AllGatherV
	GatherV
	ScatterV
	AllToAllV
	BroadcastBytes
	AllGatherBytes
	Send
	Recv
	ReduceScatterV
)

var kindNames = [...]string{
	Barrier: "barrier", AllReduce: "allreduce", Reduce: "reduce", Broadcast: "broadcast",
	AllGather: "allgather", ReduceScatter: "reducescatter", AllToAll: "alltoall",
	Gather: "gather", Scatter: "scatter", AllGatherV: "allgatherv", GatherV: "gatherv",
	ScatterV: "scatterv", AllToAllV: "alltoallv", BroadcastBytes: "broadcastbytes",
	AllGatherBytes: "allgatherbytes", Send: "send", Recv: "recv", ReduceScatterV: "reducescatterv",
}

func (k Kind) String() string {
	if k < Barrier || int(k) >= len(kindNames) {
		return "kind(" + strconv.Itoa(int(k)) + ")"
	}
	return kindNames[k]
}

// Rooted reports whether the kind has a root. Some rank can finish such a call
// without hearing from all the others; no rank can finish any other collective.
func (k Kind) Rooted() bool {
	const set = 1<<Reduce | 1<<Broadcast | 1<<Gather | 1<<Scatter | 1<<GatherV | 1<<ScatterV | 1<<BroadcastBytes
	return uint32(set)>>k&1 != 0
}

// Reduces reports whether the kind has an operator.
func (k Kind) Reduces() bool {
	const set = 1<<AllReduce | 1<<Reduce | 1<<ReduceScatter | 1<<ReduceScatterV
	return uint32(set)>>k&1 != 0
}

// PointToPoint reports whether the kind is between two ranks, and so no collective.
func (k Kind) PointToPoint() bool { return k == Send || k == Recv }

const (
	// AnyRank is the peer of a Recv that takes a message from any rank. It is not -1,
	// which is a common result of a mistake in arithmetic.
	AnyRank = math.MinInt32
	// MaxTag is the highest tag. Users' tags start at 0, and the engine's own are negative.
	MaxTag = math.MaxInt32
)

// A Call is one operation with its types erased.
//
// A backend sees it after Prepare. By then the lengths fit together, the
// Signature is complete, and a buffer that this rank does not use (Dst off the
// root of a Gather, say) is the zero Buf. Dst and Src are either apart or in
// place: the same buffer, or the smaller one is this rank's part of the larger.
type Call struct {
	Signature
	Dst, Src Buf

	// Counts has each rank's elements: in Dst for AllGatherV, GatherV and
	// AllToAllV, and in Src for ScatterV and ReduceScatterV. SrcCounts is
	// AllToAllV's other list. Parts lie end to end, in rank order.
	Counts, SrcCounts []int

	Message  *[]byte   // BroadcastBytes sends or fills it
	Messages *[][]byte // AllGatherBytes fills it
	Source   *int      // if not nil, a Recv stores its sender's rank here

	InPlace bool // Dst and Src share memory

	// Digest is a hash of this and all earlier collectives of the group, in
	// order. Every message of the call carries it.
	Digest uint64
	// Confirm asks for a barrier after the call, so that a rank that only
	// sends cannot run ahead without bound.
	Confirm bool
}

// HasArrays reports whether a buffer is part of a Block.
func (c *Call) HasArrays() bool { return c.Dst.Block != nil || c.Src.Block != nil }

// A Signature is what all ranks must agree on in a call.
type Signature struct {
	Kind  Kind
	Type  elem.Type `json:",omitempty"`
	Op    elem.Op   `json:",omitempty"`
	OnGPU bool      `json:",omitempty"`
	// Fused is how many collectives were enqueued on a stream together, if several.
	Fused int32 `json:",omitempty"`
	// Root is the root's rank, or the peer's for Send and Recv.
	Root int `json:",omitempty"`
	// Count is the elements in one rank's part, or in the whole buffer where
	// there are no parts. It is the sum of Counts where all ranks share
	// those, and 0 where ranks may differ: AllToAllV and the Bytes kinds.
	Count int `json:",omitempty"`
	// Tag is that of a Send or a Recv.
	Tag int `json:",omitempty"`
	// CountsDigest is a hash of the Counts that all ranks share.
	CountsDigest uint64 `json:",omitempty"`
}
