package lists

import (
	"slices"
	"testing"
)

func FuzzUnfold(f *testing.F) {
	for _, list := range []string{"", "0-3,5", "7,...,2", "0-99999999999999999999", "-1,3-,4-2"} {
		f.Add(list)
	}
	f.Fuzz(func(t *testing.T, list string) {
		const limit = 100
		numbers := Unfold(list, limit)
		outOfRange := slices.ContainsFunc(numbers, func(n int) bool { return n < 0 || n > limit })
		if len(numbers) > limit || outOfRange || !slices.Equal(Unfold(Fold(numbers), limit), Distinct(numbers)) {
			t.Errorf("%q gives %v", list, numbers)
		}
	})
}

func TestRanks(t *testing.T) {
	for want, ranks := range map[string][]int{
		"no rank":            nil,
		"rank 12":            {12, 12},
		"ranks 1,2":          {2, 1},
		"ranks 0-3,5,7,8,10": {8, 0, 1, 2, 3, 5, 7, 10},
	} {
		if got := Ranks(ranks); got != want {
			t.Errorf("Ranks(%v) = %q, want %q", ranks, got, want)
		}
	}
}

func TestNames(t *testing.T) {
	got := Names([]string{"login", "gpu08", "gpu09", "gpu10", "n7", "gpu12", "login", "x99999999999999999999"})
	if want := "login, gpu[08-10,12], n7, x99999999999999999999"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
