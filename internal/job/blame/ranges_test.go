package blame

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestRangesKeepRanksAndOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 500 {
		size := 1 + random.IntN(20)
		ranks := random.Perm(size)[:random.IntN(size+1)]
		if random.IntN(2) == 0 {
			slices.Sort(ranks)
		}
		if ranges := RangesOf(ranks); !ranges.Valid(size) || !slices.Equal(ranges.Ranks(), ranks) {
			t.Fatalf("%v of %d becomes %v", ranks, size, ranges)
		}
	}
	if ranges := RangesOf([]int{31, 23, 15, 7}); len(ranges) != 1 {
		t.Errorf("a stride becomes %v", ranges)
	}
}

func TestInvalidRanges(t *testing.T) {
	for _, rs := range []Ranges{
		{{-1, 1, 0}}, {{8, 1, 0}}, {{0, 0, 1}}, {{1, 8, 1}}, {{1, 3, -1}}, {{0, math.MaxInt, 0}}, {{0, 3, math.MinInt}}, {{0, 8, 1}, {0, 1, 0}},
	} {
		if rs.Valid(8) {
			t.Errorf("%v is valid for 8 ranks", rs)
		}
	}
}
