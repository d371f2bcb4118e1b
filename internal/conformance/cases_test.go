package conformance

import (
	"testing"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

func TestReductionThatAGPULacksGetsItsOwnBatch(t *testing.T) {
	const typ = elem.Float8E4M3 // allsum's kernels lack it
	move, reduce := Case{Kind: coll.Broadcast, Type: typ}, Case{Kind: coll.Reduce, Type: typ, Op: elem.Sum}
	if move.needsCPU() || !reduce.needsCPU() || batchLength([]Case{move, move, reduce}, 2) != 2 {
		t.Errorf("%v and %v are not told apart", move, reduce)
	}
	for _, op := range []elem.Op{elem.Sum, elem.Prod, elem.Min, elem.Max, elem.Avg} {
		if c := (Case{Kind: coll.AllReduce, Type: elem.BFloat16, Op: op}); c.needsCPU() {
			t.Errorf("%v would never be tested on a GPU", c)
		}
	}
}
