package main

import (
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/store"
)

func TestFlatTellsALeakFromNoise(t *testing.T) {
	history := make([]sample, samples)
	for i := range history {
		history[i] = sample{1000 * min(i, 9), 9000 * (i % 3), 0, 0, 0, 20 + i/12, 0, i % 2}
	}
	if err := checkFlat(history); err == nil || !strings.HasPrefix(err.Error(), "descriptors grew") || strings.Contains(err.Error(), "\n") {
		t.Errorf("checkFlat = %v, want only the descriptors", err)
	}
}

func TestRoundsLeaveNoKeys(t *testing.T) {
	server, err := store.Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	var ranks sync.WaitGroup
	for rank := range 3 {
		ranks.Go(func() {
			w := &work{cfg: allsum.Config{Rank: rank, Size: 3, Addr: server.Addr().String(), ExternalStore: true}, rng: rand.New(rand.NewPCG(1, 0))}
			for range 8 {
				if err := w.rejoin(t.Context()); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	ranks.Wait()
	client, err := store.Dial(t.Context(), server.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if keys, err := client.ListKeys(t.Context()); len(keys) > 0 || err != nil {
		t.Errorf("the store still has %q (%v)", keys, err)
	}
}
