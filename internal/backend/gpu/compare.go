package gpu

import (
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// compareLaunched has the CPU backend compare calls that are already on a stream with
// those of the other ranks.
//
// To compare each call would cost a round trip, which is more than a short call takes
// on the GPU. But a call's digest covers all collectives before it. So the ranks find
// the latest collective that all have issued, and compare only its digest.
func compareLaunched(w coll.Watchdog, host coll.Backend, calls []coll.Call) (err error) {
	for err == nil && len(calls) > 0 {
		n := 1
		switch first := &calls[0]; {
		case isP2P(first):
			n = countLeading(calls, isP2P)
			err = host.Run(w, calls[:n])
		case digestSuffices(first):
			w.Next(first.Digest)
			n, err = compareCommon(w, host, calls[:countLeading(calls, digestSuffices)])
		default:
			w.Next(first.Digest)
			err = host.Run(w, calls[:1])
		}
		calls = calls[n:]
	}
	return err
}

// digestSuffices reports whether the CPU backend needs only to compare a call's digest.
// That of an AllToAllV cannot cover its counts, which differ from rank to rank.
func digestSuffices(c *coll.Call) bool {
	return c.OnGPU && !isP2P(c) && c.Kind != coll.AllToAllV
}

// countLeading returns how many calls at the start of a list match.
func countLeading(calls []coll.Call, match func(*coll.Call) bool) int {
	for n := range calls {
		if !match(&calls[n]) {
			return n
		}
	}
	return len(calls)
}

// compareCommon compares the first n calls, where n is as many as every rank has.
func compareCommon(w coll.Watchdog, host coll.Backend, calls []coll.Call) (n int, err error) {
	count := []int{len(calls)}
	err = host.Run(w, []coll.Call{allReduceMin(count, calls[0].Digest)})
	n = count[0]
	if err != nil || n == 1 {
		return 1, err
	}
	// The minimum of the complements is the complement of the maximum.
	last := int(calls[n-1].Digest)
	bounds := []int{last, ^last}
	err = host.Run(w, []coll.Call{allReduceMin(bounds, coll.Mix(calls[0].Digest, 1))})
	if err != nil || bounds[0] == ^bounds[1] {
		return n, err
	}
	// The digests differ. Compared one by one, the calls fail at the first difference,
	// where the flight recorders show which rank differs.
	w.Next(calls[1].Digest)
	return n, host.Run(w, calls[1:n])
}

// allReduceMin returns a call for the CPU backend that replaces each value with the
// minimum over all ranks. Like every call, it also compares the ranks' digests.
func allReduceMin(values []int, digest uint64) coll.Call {
	buf := coll.BufOf(values, elem.Int64)
	return coll.Call{
		Signature: coll.Signature{Kind: coll.AllReduce, Type: elem.Int64, Op: elem.Min, Count: len(values)},
		Dst:       buf,
		Src:       buf,
		InPlace:   true,
		Digest:    digest,
	}
}
