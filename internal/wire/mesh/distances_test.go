package mesh

import (
	"math/bits"
	"slices"
	"testing"
)

func TestDistances(t *testing.T) {
	for size, want := range map[int][]int{1: nil, 2: {1}, 9: {1, 2, 4, 8}, 17: {1, 2, 3, 5}, 2048: {1, 8, 64, 512}, 16384: {1, 8, 64, 512, 4096}} {
		if got := NeighborDistances(size); !slices.Equal(got, want) {
			t.Errorf("NeighborDistances(%d) = %v, want %v", size, got, want)
		}
	}
	for size := 2; size <= 16384; size++ {
		d := NeighborDistances(size)
		longest := d[len(d)-1]
		if d[0] != 1 || longest >= size || 4*longest < size || len(d) > bits.Len(uint(size-1)) {
			t.Fatalf("NeighborDistances(%d) = %v", size, d)
		}
		for i := range d[1:] {
			if d[i+1] <= d[i] || d[i+1] > 8*d[i]+4 { // rounding adds to it
				t.Fatalf("NeighborDistances(%d) = %v", size, d)
			}
		}
	}
}

// Whichever way ranks are placed on hosts, a lost host leaves the others connected.
func TestLinksOutliveAHost(t *testing.T) {
	for _, size := range []int{24, 64, 200, 2048} {
		for name, lost := range map[string]func(rank int) bool{
			"one rank": func(rank int) bool { return rank == 0 },
			"a block":  func(rank int) bool { return rank < 8 },
			"a half":   func(rank int) bool { return rank < size/2 },
			"a stride": func(rank int) bool { return rank%(size/8) == 0 },
		} {
			reached := map[int]bool{size - 1: true}
			for queue := []int{size - 1}; len(queue) > 0; queue = queue[1:] {
				for _, d := range NeighborDistances(size) {
					for _, peer := range []int{(queue[0] + d) % size, (queue[0] + size - d) % size} {
						if !lost(peer) && !reached[peer] {
							reached[peer] = true
							queue = append(queue, peer)
						}
					}
				}
			}
			missing := 0
			for rank := range size {
				if !lost(rank) && !reached[rank] {
					missing++
				}
			}
			if missing > 0 {
				t.Errorf("without %s of %d ranks, %d more are cut off", name, size, missing)
			}
		}
	}
}
