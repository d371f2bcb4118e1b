package gpu

import (
	"slices"
	"testing"

	"github.com/allsum-go/allsum/internal/backend/gpu/nccl"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// The real NCCL rounds a reduce and a reduce-scatter differently, which no double shows.
func TestEqualCountsMakeAReduceScatter(t *testing.T) {
	dst, src := coll.BufOf(make([]int, 2), elem.Int64), coll.BufOf(make([]int, 6), elem.Int64)
	ops := func(kind coll.Kind, counts []int) []nccl.Op {
		c := coll.Call{Signature: coll.Signature{Kind: kind, Op: elem.Sum}, Dst: dst, Src: src, Counts: counts}
		if err := c.Prepare(1, 3); err != nil {
			t.Fatal(err)
		}
		p := plan{rank: 1, size: 3}
		p.addCollective(&c)
		return p.ops
	}
	if got, want := ops(coll.ReduceScatterV, []int{2, 2, 2}), ops(coll.ReduceScatter, nil); !slices.Equal(got, want) {
		t.Errorf("NCCL is given %+v, want %+v", got, want)
	}
}
