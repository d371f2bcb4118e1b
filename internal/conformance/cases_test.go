package conformance

import (
	"slices"
	"testing"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

func TestReductionThatNCCLLacksGetsItsOwnBatch(t *testing.T) {
	move, reduce := Case{Kind: coll.Broadcast, Type: elem.Int16}, Case{Kind: coll.Reduce, Type: elem.Int16, Op: elem.Sum}
	if move.beyondNCCL() || !reduce.beyondNCCL() || batchLength([]Case{move, move, reduce}, 2) != 2 {
		t.Errorf("%v and %v are not told apart", move, reduce)
	}
	for typ, ops := range map[elem.Type][]elem.Op{
		elem.BFloat16: {elem.Sum, elem.Prod, elem.Min, elem.Max, elem.Avg}, elem.Bool: {elem.And, elem.Or}, elem.Complex128: {elem.Sum, elem.Avg},
	} {
		for _, op := range ops {
			if c := (Case{Kind: coll.AllReduce, Type: typ, Op: op}); c.beyondNCCL() {
				t.Errorf("%v might never be tested through NCCL", c)
			}
		}
	}
}

func TestQuickLeavesOutNoCollectiveOrKernel(t *testing.T) {
	for _, size := range []int{4, 64} {
		cases := Quick(size, 1000)
		for _, kind := range kinds {
			if !slices.ContainsFunc(cases, func(c Case) bool { return c.Kind == kind && c.N > 1 }) {
				t.Errorf("on %d ranks, no case is a %v", size, kind)
			}
		}
		for _, typ := range elem.Types {
			for _, op := range typ.Ops() {
				sameKernel := func(c Case) bool { return c.Op == op && op.KernelType(c.Type) == op.KernelType(typ) && c.N > 64 }
				if !slices.ContainsFunc(cases, sameKernel) {
					t.Errorf("on %d ranks, no case runs the kernel for the %v of %v", size, op, typ)
				}
			}
		}
	}
}
