// Package costmodel predicts how long a collective takes, for tests and benchmarks. It
// does so for the real schedules of package schedule, and for the textbook's algorithms.
//
// The model is LogGP with a shared NIC. Each rank has a core of its own, which pays for
// every message that it sends or receives, and for every byte that it copies or reduces.
// A host has one full-duplex link, and the switch is never the limit. TCP's congestion
// control, lost packets and the limits of a host's memory bandwidth are left out.
//
// All times are in seconds.
package costmodel

import (
	"slices"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// A Network connects the hosts.
type Network struct {
	Latency float64 // one way
	Gbit    float64 // the rate of each host's link, in Gbit/s
}

func (n Network) perByte() float64 { return 8 / (n.Gbit * 1e9) }

// What a host takes. These are round figures, near those in docs/performance.md.
const (
	perSocketCall = 2e-6   // to send or to receive a message over TCP
	perSlot       = 50e-9  // the same in shared memory
	sharedLatency = 100e-9 // from one core to another
	perByteRead   = 0.1e-9 // by a copy or a reduction
	perBlock      = 10e-9  // to schedule and start a copy
)

// A Case is one collective on float32. Its root is the last rank, which seldom leads a tier group.
type Case struct {
	Kind    coll.Kind
	Ranks   int
	PerHost int // consecutive ranks share a host, and the last host may have fewer
	Bytes   int // of the larger buffer; every rank's part has at least one element
}

const elemSize = 4

func (c Case) hosts() int { return (c.Ranks + c.PerHost - 1) / c.PerHost }

// call returns the call, and the exact size of its larger buffer.
func (c Case) call() (call coll.Call, bytes int) {
	call.Signature = coll.Signature{Kind: c.Kind, Type: elem.Float32}
	if c.Kind.Rooted() {
		call.Root = c.Ranks - 1
	}
	part := max(1, c.Bytes/elemSize/c.Ranks)
	switch c.Kind {
	case coll.Barrier:
		call.Type = 0
		return call, 0
	case coll.AllReduce, coll.Reduce, coll.Broadcast:
		call.Count = c.Bytes / elemSize
		call.InPlace = c.Kind == coll.Broadcast
		return call, call.Count * elemSize
	case coll.AllGatherV, coll.ReduceScatterV, coll.GatherV, coll.ScatterV:
		call.Count = part * c.Ranks
		call.Counts = slices.Repeat([]int{part}, c.Ranks)
	default:
		call.Count = part
	}
	return call, part * c.Ranks * elemSize
}
