package gpu

import (
	"unsafe"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// Collectives that share an NCCL group cost one launch. But nothing in a group
// is ordered, and NCCL hangs or mixes up data unless all ranks group alike,
// while only a rank itself knows which of its buffers overlap and which calls
// it was given together. So the ranks vote on every launch: each offers how
// many calls it could merge, and the least offer wins.
//
// The vote is an all-reduce on the host under the first call's tag, so it also
// does that call's comparison of signatures. A rank that offers 1 knows the
// outcome, and launches without waiting for it.

// maxFusedInRun bounds the calls in a launch, and so the search for overlaps.
const maxFusedInRun = 256

// fusable returns how many of the first calls could share a launch:
// collectives on the GPU, of which none writes what another uses.
// Calls holds no sends or receives.
func fusable(calls []coll.Call) int {
	calls = calls[:min(len(calls), maxFusedInRun)]
	for n := range calls {
		c := &calls[n]
		if !c.OnGPU {
			return n
		}
		for i := range n {
			if conflict(c, &calls[i]) {
				return n
			}
		}
	}
	return len(calls)
}

// conflict reports whether one call writes what the other uses.
func conflict(a, b *coll.Call) bool {
	return a.Dst.Overlaps(&b.Dst) || a.Dst.Overlaps(&b.Src) || a.Src.Overlaps(&b.Dst)
}

// appendFuseAgreement appends the host's part of a collective that begins a launch.
// It replaces *offer with the least of all ranks' offers.
func appendFuseAgreement(host []coll.Call, c *coll.Call, offer *int32) []coll.Call {
	ballot := coll.Buf{Ptr: unsafe.Pointer(offer), Len: 1, Type: elem.Int32}
	host = append(host, coll.Call{
		Signature: coll.Signature{Kind: coll.AllReduce, Type: elem.Int32, Op: elem.Min, Count: 1},
		Dst:       ballot,
		Src:       ballot,
		InPlace:   true,
		Digest:    c.Digest,
	})
	if c.Kind == coll.AllToAllV { // the tag cannot cover counts that differ from pair to pair
		host = append(host, *c)
	}
	return host
}
