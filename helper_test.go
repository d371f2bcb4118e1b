package allsum_test

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
)

func TestMain(m *testing.M) {
	jobtest.Serve(map[string]jobtest.Program{
		"allocations": jobtest.Joined(countAllocations), "huge": jobtest.Joined(sumHuge),
		"rejoin": rejoin, "overhead": jobtest.Joined(measureOverhead), "links": jobtest.Joined(sumOverLinks),
		"subgroups": jobtest.Joined(randomSubgroups), "timeSubgroups": jobtest.Joined(timeSubgroups), "differentLists": jobtest.Joined(differentLists),
	})
	goleak.VerifyTestMain(m)
}

// onRealLinks runs a program as n goroutines, over each real transport.
func onRealLinks(t *testing.T, n int, program func(t *testing.T, g *allsum.Group) error) {
	for _, transport := range []string{"auto", "tcp"} {
		t.Run(transport, func(t *testing.T) {
			addr := jobtest.FreeAddr(t)
			var all sync.WaitGroup
			for rank := range n {
				all.Go(func() {
					g, err := allsum.Join(t.Context(), allsum.Config{Rank: rank, Size: n, Addr: addr, Transport: transport, Timeout: time.Minute})
					if err == nil {
						if err = program(t, g); err != nil {
							g.Abort(err)
						}
						err = errors.Join(err, g.Close())
					}
					if err != nil {
						t.Errorf("on rank %d: %v", rank, err)
					}
				})
			}
			all.Wait()
		})
	}
}

func expect[T comparable](got []T, want ...T) error {
	if !slices.Equal(got, want) {
		return fmt.Errorf("got %v, want %v", got[:min(len(got), 20)], want[:min(len(want), 20)])
	}
	return nil
}

func alloc[T allsum.Elem](t testing.TB, g *allsum.Group, n int) *allsum.Array[T] {
	a, err := allsum.Alloc[T](g, n)
	if err != nil {
		t.Error(err)
	}
	return a
}
