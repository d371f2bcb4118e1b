package engine_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/allsumtest"
	"github.com/allsum-go/allsum/internal/engine"
)

// ways has each way to issue a receive and wait for it.
var ways = map[string]func(ctx context.Context, g *engine.Group, c []allsum.Call) error{
	"Do": func(ctx context.Context, g *engine.Group, c []allsum.Call) error { return g.Do(ctx, c) },
	"Do after Start": func(ctx context.Context, g *engine.Group, c []allsum.Call) error {
		g.Start(ctx, c)
		return g.Do(ctx, nil)
	},
	"Start": func(ctx context.Context, g *engine.Group, c []allsum.Call) error {
		return g.Await(ctx, g.Start(ctx, c))
	},
	"Post": func(ctx context.Context, g *engine.Group, c []allsum.Call) error {
		return g.Await(ctx, g.Post(ctx, c))
	},
}

// receiveWith has rank 0 wait for a message that rank 1 sends after two minutes, which is twice the group's timeout.
func receiveWith(t *testing.T, options engine.CallOptions, check func(t *testing.T, err error, took time.Duration)) {
	for name, wait := range ways {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				groups := allsumtest.Groups(t, 2)
				defer time.AfterFunc(2*time.Minute, func() { groups[1].Post(t.Context(), allsum.Send([]int{1}, 0)) }).Stop()
				began := time.Now()
				err := wait(engine.WithOptions(t.Context(), options), (*engine.Group)(groups[0]), []allsum.Call{allsum.Recv([]int{0}, 1)})
				check(t, err, time.Since(began))
			})
		})
	}
}

func blames(err, kind error, culprit int) bool {
	e, ok := errors.AsType[*allsum.Error](err)
	return ok && errors.Is(err, kind) && slices.Equal(e.Culprits, []int{culprit})
}

func TestTimeoutOfOneCall(t *testing.T) {
	receiveWith(t, engine.CallOptions{Timeout: 3 * time.Second}, func(t *testing.T, err error, took time.Duration) {
		if !blames(err, allsum.ErrTimeout, 1) || took < 3*time.Second || took > 4*time.Second {
			t.Errorf("after %v: %v", took, err)
		}
	})
	for _, longer := range []time.Duration{time.Hour, -1} {
		receiveWith(t, engine.CallOptions{Timeout: longer}, func(t *testing.T, err error, _ time.Duration) {
			if err != nil {
				t.Error(err)
			}
		})
	}
}

func TestInterrupt(t *testing.T) {
	interrupted, asked := errors.New("KeyboardInterrupt"), 0
	hook := func() error {
		asked++
		if asked%5 == 0 {
			return interrupted
		}
		return nil
	}
	receiveWith(t, engine.CallOptions{Interrupt: hook}, func(t *testing.T, err error, took time.Duration) {
		if !blames(err, allsum.ErrAborted, 0) || !errors.Is(err, interrupted) || took > time.Second {
			t.Errorf("after %v: %v", took, err)
		}
	})
}

func TestCallbackGetsTheResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		groups := allsumtest.Groups(t, 2)
		g, results := (*engine.Group)(groups[0]), make(chan error, 2)
		expect := func(want error) {
			t.Helper()
			synctest.Wait()
			if len(results) > 0 {
				t.Fatalf("the callback came too soon, with %v", <-results)
			}
			if want == nil {
				groups[1].Post(t.Context(), allsum.Send([]int{1}, 0), allsum.Send([]int{1}, 0))
			} else {
				groups[1].Abort(nil)
			}
			for range 2 {
				if err := <-results; !errors.Is(err, want) {
					t.Errorf("the callback got %v, want %v", err, want)
				}
			}
		}
		for _, want := range []error{nil, allsum.ErrAborted} {
			for _, issue := range []func(context.Context, []engine.Call) engine.Work{g.Start, g.Post} {
				w := issue(t.Context(), []engine.Call{allsum.Recv([]int{0}, 1)})
				w.OnDone(func(err error) { results <- err })
			}
			expect(want)
		}
	})
}

// lazyPair returns two ranks with Options.LazyStart.
func lazyPair(t *testing.T) (groups [2]*engine.Group) {
	options := engine.Options{InProcess: engine.NewInProcessJob(2), LazyStart: true}
	onBoth := func(f func(rank int)) {
		var ranks sync.WaitGroup
		ranks.Go(func() { f(1) })
		f(0)
		ranks.Wait()
	}
	onBoth(func(rank int) {
		var err error
		if groups[rank], err = engine.Join(t.Context(), engine.Config{Rank: rank, Size: 2, Addr: "localhost:1"}, options); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(func() { onBoth(func(rank int) { _ = groups[rank].Close() }) })
	return groups
}

func TestLazyCallsRunInOrderWhoeverRunsThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		groups, ctx := lazyPair(t), t.Context()
		random := rand.New(rand.NewPCG(1, 2))
		for range 200 {
			sums := [2][]int{{1}, {1}}
			var works [2][]engine.Work
			n := 1 + random.IntN(4)
			for range n {
				for rank, g := range groups {
					works[rank] = append(works[rank], g.Start(ctx, []allsum.Call{allsum.AllReduce(sums[rank], allsum.Sum)}))
				}
			}
			// Nobody waits on the other rank, so its worker must run the calls.
			rank := random.IntN(2)
			if err := errors.Join(groups[rank].Await(ctx, works[rank][random.IntN(n)]), works[0][n-1].Wait(), works[1][n-1].Wait()); err != nil {
				t.Fatal(err)
			}
			if want := 1 << n; sums[0][0] != want || sums[1][0] != want {
				t.Fatalf("%d sums gave %v, want %d", n, sums, want)
			}
			time.Sleep(time.Duration(random.IntN(20_000)) * time.Microsecond)
		}
	})
}

func TestAwaitRunsALazyCallWithoutDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		groups, ctx := lazyPair(t), t.Context()
		began := time.Now()
		var ranks sync.WaitGroup
		for _, g := range groups {
			ranks.Go(func() {
				for range 100 {
					if err := g.Await(ctx, g.Start(ctx, []allsum.Call{allsum.Barrier()})); err != nil {
						t.Error(err)
					}
				}
			})
		}
		ranks.Wait()
		if took := time.Since(began); took >= 50*time.Millisecond {
			t.Errorf("on the fake clock, the calls took %v: they have waited for the worker", took)
		}
	})
}

func TestDeadlineOfAwaitNamesTheLateRank(t *testing.T) {
	for _, issue := range []func(*engine.Group, context.Context, []engine.Call) engine.Work{(*engine.Group).Start, (*engine.Group).Post} {
		synctest.Test(t, func(t *testing.T) {
			g := lazyPair(t)[0]
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
			defer cancel()
			w := issue(g, engine.WithOptions(t.Context(), engine.CallOptions{Site: "train.py:7"}), []allsum.Call{allsum.Recv([]int{0}, 1)})
			if err := g.Await(ctx, w); !blames(err, allsum.ErrTimeout, 1) || !w.Finished() || !strings.Contains(err.Error(), "train.py:7") {
				t.Error(err)
			}
		})
	}
}
