package gpu

import "github.com/allsum-go/allsum/internal/coll"

// Collectives that are fused into one NCCL group cost only one launch. But nothing in
// a group is ordered, and NCCL hangs or mixes up data unless all ranks make the same
// groups. Only a rank itself knows which of its buffers overlap, and which calls it
// was given together. So the ranks agree on every launch: each proposes how many calls
// it could fuse, and all take the minimum.
//
// The agreement is an all-reduce in the CPU backend with the first call's digest, so
// it also compares that call. A rank that proposes 1 knows the result, and launches
// without waiting for it.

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

// proposeFusing adds to hostCalls the agreement on a launch that begins with c, in
// which this rank could fuse n calls. After runHost, fuseCount holds the result.
func (b *ncclBackend) proposeFusing(c *coll.Call, n int) {
	b.fuseCount[0] = n
	b.hostCalls = append(b.hostCalls, allReduceMin(b.fuseCount[:], c.Digest))
	if c.Kind == coll.AllToAllV { // the digest cannot cover counts that differ from rank to rank
		b.hostCalls = append(b.hostCalls, *c)
	}
}
