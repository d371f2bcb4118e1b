package shm

import (
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

func TestBitmapGivesTheFirstRunThatFits(t *testing.T) {
	b, model := make(bitmap, 8), slices.Repeat([]byte{'0'}, 8*64)
	rng := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		n := 1 + rng.IntN(1<<rng.IntN(9))
		want := strings.Index(string(model), strings.Repeat("0", n))
		first, ok := b.claim(n)
		if ok != (want >= 0) || ok && first != want {
			t.Fatalf("claim(%d) = %d, %t, want %d in %s", n, first, ok, want, model)
		}
		if ok {
			copy(model[first:], strings.Repeat("1", n))
		} else {
			first = rng.IntN(len(model) - n + 1)
			b.clear(first, first+n)
			copy(model[first:], strings.Repeat("0", n))
		}
	}
}

func TestBitmapGivesABitToOneClaimAtATime(t *testing.T) {
	b := make(bitmap, 8)
	var owners [8 * 64]atomic.Int32
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			for range 20_000 {
				n := 1 + rand.IntN(150)
				first, ok := b.claim(n)
				if !ok {
					continue
				}
				for i := first; i < first+n; i++ {
					if owners[i].Add(1) != 1 {
						t.Errorf("bit %d was given out twice", i)
					}
				}
				for i := first; i < first+n; i++ {
					owners[i].Add(-1)
				}
				b.clear(first, first+n)
			}
		})
	}
	all.Wait()
	if bit := b.find(true, 0, len(owners)); bit != len(owners) {
		t.Errorf("bit %d is still set", bit)
	}
}
