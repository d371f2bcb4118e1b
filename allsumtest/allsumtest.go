// Package allsumtest runs several ranks inside one test.
//
// The ranks use the algorithms, checks and verdicts of a real job on one host,
// but over channels and Go memory. So they open no port, the race detector sees
// all their traffic, and under testing/synctest a timeout takes no time.
package allsumtest

import (
	"cmp"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/engine"
)

// Groups returns the joined group of each of n ranks, and closes them when the
// test ends. Each rank needs a goroutine of its own, or Start, for its calls.
//
// The timeout is a minute. The adjust functions can change it, or the Silence
// or Logger, of each rank before it joins.
func Groups(t testing.TB, n int, adjust ...func(*allsum.Config)) []*allsum.Group {
	t.Helper()
	if n < 1 {
		t.Fatalf("allsumtest: %d ranks make no group", n)
	}
	options := engine.Options{InProcess: engine.NewInProcessJob(n)}
	groups, errs := make([]*allsum.Group, n), make([]error, n)
	onEachRank(n, func(rank int) {
		cfg := allsum.Config{Rank: rank, Size: n, LocalRank: rank, LocalSize: n, Timeout: time.Minute}
		for _, f := range adjust {
			f(&cfg)
		}
		g, err := engine.Join(t.Context(), engine.Config(cfg), options)
		groups[rank], errs[rank] = (*allsum.Group)(g), err
	})
	t.Cleanup(func() {
		onEachRank(n, func(rank int) {
			if groups[rank] != nil {
				_ = groups[rank].Close() // a test of failures expects a verdict
			}
		})
	})
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
	return groups
}

// Run calls program once for each of n ranks, all at the same time, and closes
// their groups. The test fails if any program or Close returns an error. A rank
// whose program fails aborts, so the others do not wait for it.
func Run(t testing.TB, n int, program func(g *allsum.Group) error, adjust ...func(*allsum.Config)) {
	t.Helper()
	groups := Groups(t, n, adjust...)
	errs := make([]error, n)
	onEachRank(n, func(rank int) {
		err := errors.New("the program ended its goroutine, as t.Fatal does")
		defer func() {
			if err != nil {
				groups[rank].Abort(err)
			}
			errs[rank] = cmp.Or(err, groups[rank].Close())
		}()
		err = program(groups[rank])
	})
	for rank, err := range errs {
		if err != nil {
			t.Errorf("on rank %d: %v", rank, err)
		}
	}
}

func onEachRank(n int, f func(rank int)) {
	var ranks sync.WaitGroup
	for rank := range n {
		ranks.Go(func() { f(rank) })
	}
	ranks.Wait()
}
