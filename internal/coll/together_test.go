package coll

import (
	"math/rand/v2"
	"testing"

	"github.com/allsum-go/allsum/internal/elem"
)

// conflictByPairs is CheckMemory's second rule, as it reads.
func conflictByPairs(calls []Call) bool {
	for i := range calls {
		for j := range calls {
			c, o := &calls[i], &calls[j]
			if i != j && c.Kind.PointToPoint() && (c.Dst.Overlaps(&o.Dst) || c.Dst.Overlaps(&o.Src) || c.Src.Overlaps(&o.Dst)) {
				return true
			}
		}
	}
	return false
}

func TestCheckMemoryFindsWhatAllPairsWould(t *testing.T) {
	random, memory := rand.New(rand.NewPCG(1, 2)), make([]byte, 120)
	part := func() Buf { return BufOf(memory[random.IntN(100):][:random.IntN(20)], elem.Uint8) }
	var checker BatchChecker
	outcomes := map[bool]int{}
	for range 20_000 {
		calls := make([]Call, 1+random.IntN(6))
		for i := range calls {
			calls[i] = []Call{
				{Signature: Signature{Kind: Send}, Src: part()},
				{Signature: Signature{Kind: Recv}, Dst: part()},
				{Signature: Signature{Kind: AllReduce}, Dst: part(), Src: part()},
			}[random.IntN(3)]
		}
		want := conflictByPairs(calls)
		outcomes[want]++
		if err := checker.CheckMemory(calls, 0); (err != nil) != want {
			t.Fatalf("got %v for %+v", err, calls)
		}
	}
	if min(outcomes[true], outcomes[false]) < 2000 {
		t.Errorf("the cases are one-sided: %v", outcomes)
	}
}
