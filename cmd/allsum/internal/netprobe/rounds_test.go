package netprobe

import (
	"math/bits"
	"testing"
)

func disjoint(t *testing.T, rounds [][]Pair) map[Pair]int {
	t.Helper()
	seen := map[Pair]int{}
	for _, round := range rounds {
		busy := map[int]bool{}
		for _, p := range round {
			if busy[p.From] || busy[p.To] || p.From == p.To {
				t.Fatalf("%v clashes in %v", p, round)
			}
			busy[p.From], busy[p.To] = true, true
			seen[p]++
		}
	}
	return seen
}

func TestRoundsCoverEveryPairOnce(t *testing.T) {
	for n := range 70 {
		rounds := Rounds(n, n > MaxAllPairs)
		seen := disjoint(t, rounds)
		if len(seen) != n*max(n-1, 0) || len(rounds) > 2*n {
			t.Errorf("%d hosts: %d pairs in %d rounds", n, len(seen), len(rounds))
		}
		for p, times := range seen {
			if times != 1 || min(p.From, p.To) < 0 || max(p.From, p.To) >= n {
				t.Fatalf("%d hosts: %v comes %d times", n, p, times)
			}
		}
	}
}

func TestSampleIsLogarithmicAndJoinsAllHosts(t *testing.T) {
	for _, n := range []int{33, 34, 48, 63, 64, 65, 100, 256, 1000, 1024} {
		rounds, log := Rounds(n, false), bits.Len(uint(n-1))
		neighbours := make([][]int, n)
		for p := range disjoint(t, rounds) {
			neighbours[p.From] = append(neighbours[p.From], p.To)
		}
		reached := map[int]bool{0: true}
		for queue := []int{0}; len(queue) > 0; queue = queue[1:] {
			if got := len(neighbours[queue[0]]); got < log-1 {
				t.Errorf("of %d hosts, %d meets only %d", n, queue[0], got)
			}
			for _, other := range neighbours[queue[0]] {
				if !reached[other] {
					reached[other], queue = true, append(queue, other)
				}
			}
		}
		if len(rounds) != 2*log || len(reached) != n {
			t.Errorf("%d hosts: %d rounds join %d", n, len(rounds), len(reached))
		}
	}
}

func TestPack(t *testing.T) {
	pairs := []Pair{{0, 1}, {0, 2}, {3, 4}, {1, 0}, {2, 3}}
	if rounds := Pack(pairs); len(disjoint(t, rounds)) != len(pairs) || len(rounds) != 3 {
		t.Errorf("got %v", rounds)
	}
}
