package monitor

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestRunsKeepRanksAndOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 500 {
		size := 1 + random.IntN(20)
		ranks := random.Perm(size)[:random.IntN(size+1)]
		if random.IntN(2) == 0 {
			slices.Sort(ranks)
		}
		if folded := foldRuns(ranks); !folded.fit(size) || !slices.Equal(folded.ranks(), ranks) {
			t.Fatalf("%v of %d becomes %v", ranks, size, folded)
		}
	}
	if folded := foldRuns([]int{31, 23, 15, 7}); len(folded) != 1 {
		t.Errorf("a stride becomes %v", folded)
	}
}

func TestRunsThatDoNotFit(t *testing.T) {
	for _, rs := range []runs{
		{{-1, 1, 0}}, {{8, 1, 0}}, {{0, 0, 1}}, {{1, 8, 1}}, {{1, 3, -1}}, {{0, math.MaxInt, 0}}, {{0, 3, math.MinInt}}, {{0, 8, 1}, {0, 1, 0}},
	} {
		if rs.fit(8) {
			t.Errorf("%v fits 8 ranks", rs)
		}
	}
}
