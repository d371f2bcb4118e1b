package gpu

import (
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// compareLaunched has the host's backend compare calls that are already on a stream.
//
// To compare each would cost a round trip, more than a short call takes the GPU.
// But a tag covers all collectives before it. So the ranks find the latest that all
// have issued, and compare its tag.
func compareLaunched(w coll.Watchdog, host coll.Backend, calls []coll.Call) (err error) {
	// The tag of an AllToAllV cannot cover counts that differ from pair to pair.
	apart := func(c *coll.Call) bool { return c.Kind.PointToPoint() || !c.OnGPU || c.Kind == coll.AllToAllV }
	for n := 0; err == nil && len(calls) > 0; calls = calls[n:] {
		if calls[0].Kind.PointToPoint() {
			n = leading(calls, func(c *coll.Call) bool { return !c.Kind.PointToPoint() })
			err = host.Run(w, calls[:n])
			continue
		}
		w.Next(calls[0].Digest)
		if n = leading(calls, apart); n == 0 {
			n, err = 1, host.Run(w, calls[:1])
		} else {
			n, err = compareCommon(w, host, calls[:n])
		}
	}
	return err
}

// leading counts the calls before the first that ends accepts.
func leading(calls []coll.Call, ends func(*coll.Call) bool) int {
	for n := range calls {
		if ends(&calls[n]) {
			return n
		}
	}
	return len(calls)
}

// compareCommon compares the first n calls, which is as many as all ranks have.
func compareCommon(w coll.Watchdog, host coll.Backend, calls []coll.Call) (n int, err error) {
	least := func(tag uint64, values ...int) ([]int, error) {
		buf := coll.BufOf(values, elem.Int64)
		return values, host.Run(w, []coll.Call{{
			Signature: coll.Signature{Kind: coll.AllReduce, Type: elem.Int64, Op: elem.Min, Count: len(values)},
			Dst:       buf, Src: buf, InPlace: true, Digest: tag,
		}})
	}
	common, err := least(calls[0].Digest, len(calls))
	if err != nil || common[0] == 1 {
		return 1, err
	}
	n = common[0]
	tag := int(calls[n-1].Digest)
	bounds, err := least(coll.Mix(calls[0].Digest, 1), tag, ^tag)
	if err != nil || bounds[0] == ^bounds[1] {
		return n, err
	}
	// One by one, they fail where the flight records tell who differs.
	w.Next(calls[1].Digest)
	return n, host.Run(w, calls[1:n])
}
