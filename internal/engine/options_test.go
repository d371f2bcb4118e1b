package engine_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/allsumtest"
	"github.com/allsum-go/allsum/internal/engine"
)

// ways has each way to issue a receive and wait for it.
var ways = map[string]func(ctx context.Context, g *engine.Group, c []allsum.Call, interrupt func() error) error{
	"Do": func(ctx context.Context, g *engine.Group, c []allsum.Call, _ func() error) error { return g.Do(ctx, c) },
	"Do after Start": func(ctx context.Context, g *engine.Group, c []allsum.Call, _ func() error) error {
		g.Start(ctx, c)
		return g.Do(ctx, nil)
	},
	"Start": func(ctx context.Context, g *engine.Group, c []allsum.Call, interrupt func() error) error {
		return g.WaitInterruptibly(g.Start(ctx, c), interrupt)
	},
	"Post": func(ctx context.Context, g *engine.Group, c []allsum.Call, interrupt func() error) error {
		return g.WaitInterruptibly(g.Post(ctx, c), interrupt)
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
				err := wait(engine.WithOptions(t.Context(), options), (*engine.Group)(groups[0]), []allsum.Call{allsum.Recv([]int{0}, 1)}, options.Interrupt)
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
