package gpu

import (
	"slices"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// compareLaunched has the CPU backend compare calls that are already on a stream with
// those of the other ranks.
//
// To compare each call would cost a round trip, which is more than a short call takes
// on the GPU. But a call's digest covers all collectives before it. So the ranks find
// the latest collective that all have issued, and compare only its digest.
func compareLaunched(w coll.Watchdog, host coll.Backend, rank int, calls []coll.Call) (err error) {
	for err == nil && len(calls) > 0 {
		n := countLeading(calls, isP2P)
		if n > 0 {
			err = host.Run(w, calls[:n])
		} else {
			w.Next(calls[0].Digest)
			n, err = compareCommon(w, host, rank, calls[:countLeading(calls, isCollective)])
		}
		calls = calls[n:]
	}
	return err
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
func compareCommon(w coll.Watchdog, host coll.Backend, rank int, calls []coll.Call) (n int, err error) {
	count := []int{len(calls)}
	if err := host.Run(w, []coll.Call{hostAllReduce(count, elem.Min, calls[0].Digest)}); err != nil {
		return 0, err
	}
	calls = calls[:count[0]]
	same, err := sameDigests(w, host, calls)
	if same {
		same, err = sameCounts(w, host, rank, calls)
	}
	if same || err != nil {
		return len(calls), err
	}
	// Compared one by one, the calls fail at the first difference, and show which rank differs.
	return len(calls), host.Run(w, calls)
}

// sameDigests reports whether all ranks made the same calls, given that the first is the same.
func sameDigests(w coll.Watchdog, host coll.Backend, calls []coll.Call) (bool, error) {
	if len(calls) == 1 {
		return true, nil
	}
	// The minimum of the complements is the complement of the maximum.
	last := int(calls[len(calls)-1].Digest)
	bounds := []int{last, ^last}
	err := host.Run(w, []coll.Call{hostAllReduce(bounds, elem.Min, coll.Mix(calls[0].Digest, 1))})
	return err == nil && bounds[0] == ^bounds[1], err
}

// sameCounts reports whether each rank expects what the others send it, in every AllToAllV
// among calls. A digest cannot cover those counts, since they differ from rank to rank.
//
// The sender of a message adds its hash to a sum, and the receiver subtracts the hash of
// what it expects. So the sum over all ranks is 0 if they agree.
func sameCounts(w coll.Watchdog, host coll.Backend, rank int, calls []coll.Call) (bool, error) {
	if !slices.ContainsFunc(calls, func(c coll.Call) bool { return c.Kind == coll.AllToAllV }) {
		return true, nil
	}
	sum := []int{0}
	for i := range calls {
		c := &calls[i]
		for peer := range c.SrcCounts {
			sum[0] += messageHash(c.Digest, c.SrcCounts[peer], rank, peer)
			sum[0] -= messageHash(c.Digest, c.Counts[peer], peer, rank)
		}
	}
	err := host.Run(w, []coll.Call{hostAllReduce(sum, elem.Sum, coll.Mix(calls[0].Digest, 2))})
	return err == nil && sum[0] == 0, err
}

// messageHash mixes the count in first. After only one Mix, two wrong counts could cancel out too easily.
func messageHash(digest uint64, count, from, to int) int {
	return int(coll.Mix(coll.Mix(coll.Mix(digest, uint64(count)), uint64(from)), uint64(to)))
}

// hostAllReduce returns a call for the CPU backend that reduces values in place.
// Like every call, it also compares the ranks' digests.
func hostAllReduce(values []int, op elem.Op, digest uint64) coll.Call {
	buf := coll.BufOf(values, elem.Int64)
	return coll.Call{
		Signature: coll.Signature{Kind: coll.AllReduce, Type: elem.Int64, Op: op, Count: len(values)},
		Dst:       buf,
		Src:       buf,
		InPlace:   true,
		Digest:    digest,
	}
}
