package gpu_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/engine"
)

// These tests are about streams whose ranks do not all see the same sizes, peers or
// number of calls. They time nothing: a wait that should not be there is a deadlock.

// joinWithoutTimer is joinWithStream, but no call is compared only because time has passed.
func joinWithoutTimer(t *testing.T) (*allsum.Group, *gpu.Stream) {
	t.Helper()
	engine.CompareAfter = time.Hour // a rank is a process of its own
	_, g, s := joinWithStream(t)
	return g, s
}

// barrier fails the test if a peer is stuck in Enqueue.
func barrier(t *testing.T, g *allsum.Group) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
	defer cancel()
	must(t, g.Do(ctx, allsum.Barrier()))
}

// An exchange is a call in which each rank sends each other rank a number of elements.
type exchange struct {
	calls []allsum.Call
	dst   *allsum.Array[int32]
	want  []int32
}

// newExchange returns an exchange of one kind. Rank 0 is the root, if the kind has one.
func newExchange(t *testing.T, g *allsum.Group, kind string, count func(from, to int) int) exchange {
	t.Helper()
	part := func(from, to int) []int32 {
		if kind == "gatherv" && to != 0 || kind == "scatterv" && from != 0 {
			return nil
		}
		return slices.Repeat([]int32{int32(1 + 10*from + to)}, count(from, to))
	}
	var x exchange
	var mine []int32
	var in, out, toRoot, fromRoot []int
	for r := range g.Size() {
		x.want = append(x.want, part(r, g.Rank())...)
		mine = append(mine, part(g.Rank(), r)...)
		in = append(in, count(r, g.Rank()))
		out = append(out, count(g.Rank(), r))
		toRoot = append(toRoot, count(r, 0))
		fromRoot = append(fromRoot, count(0, r))
	}
	src := array(t, g, mine...)
	x.dst = zeros[int32](t, g, len(x.want))
	switch kind {
	case "alltoallv":
		x.calls = []allsum.Call{allsum.AllToAllV(x.dst, src, in, out)}
	case "gatherv":
		x.calls = []allsum.Call{allsum.GatherV(x.dst, src, toRoot, 0)}
	case "scatterv":
		x.calls = []allsum.Call{allsum.ScatterV(x.dst, src, fromRoot, 0)}
	case "messages":
		var received, sent int
		for r := range g.Size() {
			x.calls = append(x.calls, allsum.Recv(x.dst.Slice(received, received+in[r]), r), allsum.Send(src.Slice(sent, sent+out[r]), r))
			received += in[r]
			sent += out[r]
		}
	}
	return x
}

// After the first call, one rank enqueues all the others before its peers enqueue any. Counts that
// all ranks know are compared by all at once, so for those it is enough that no timer is needed.
func TestNewCountsDoNotWaitForPeers(t *testing.T) {
	for _, kind := range []string{"alltoallv", "gatherv", "scatterv", "messages"} {
		t.Run(kind, func(t *testing.T) {
			job{size: 3}.run(t, func(t *testing.T) {
				g, s := joinWithoutTimer(t)
				exchanges := make([]exchange, 12)
				for step := range exchanges {
					exchanges[step] = newExchange(t, g, kind, func(from, to int) int {
						switch {
						case from != 1 && to != 1:
							return 2
						case kind == "messages": // whose first use of a peer does wait
							return 1 + step
						}
						return step % 2 * step // so rank 1 is left out of the first call
					})
				}
				must(t, s.Enqueue(exchanges[0].calls...))
				runsAhead := g.Rank() == 0 || kind == "gatherv" || kind == "scatterv"
				if !runsAhead {
					barrier(t, g)
				}
				for _, x := range exchanges[1:] {
					must(t, s.Enqueue(x.calls...))
				}
				if runsAhead {
					barrier(t, g)
				}
				must(t, s.Sync(t.Context()))
				for _, x := range exchanges {
					expect(t, x.dst, x.want...)
				}
				must(t, g.Close())
			})
		})
	}
}

// In each step, only ranks 0 and 1 see a new size or a new peer.
func TestNewCountsInGraphs(t *testing.T) {
	job{size: 3}.run(t, func(t *testing.T) {
		g, s := joinWithoutTimer(t)
		for step := range 4 {
			x := newExchange(t, g, "alltoallv", func(from, to int) int {
				if from == 0 && to == 1 {
					return step
				}
				return 1
			})
			launch := func() error { return s.Enqueue(x.calls...) }
			if step != 2 {
				graph, err := s.Capture(launch)
				must(t, err)
				launch = graph.Launch
			}
			must(t, launch())
			barrier(t, g)
			must(t, s.Sync(t.Context()))
			expect(t, x.dst, x.want...)
		}
		must(t, g.Close())
	})
}

// A graph launches as Enqueue would, also if its call was the first of its kind and has empty parts.
func TestGraphMeetsEnqueue(t *testing.T) {
	job{size: 3}.run(t, func(t *testing.T) {
		g, s := joinWithoutTimer(t)
		toNext := newExchange(t, g, "alltoallv", func(from, to int) int { return []int{0, 5, 0}[(to-from+3)%3] })
		toAll := newExchange(t, g, "alltoallv", func(int, int) int { return 2 })
		launch := func() error { return s.Enqueue(toNext.calls...) }
		graph, err := s.Capture(launch)
		must(t, err)
		if g.Rank() == 0 {
			launch = graph.Launch
		}
		must(t, launch())
		barrier(t, g)
		must(t, s.Enqueue(toAll.calls...), s.Sync(t.Context()))
		expect(t, toNext.dst, toNext.want...)
		expect(t, toAll.dst, toAll.want...)
		must(t, g.Close())
	})
}

// If rank 1's part reached NCCL, that would fail on the root.
func TestNewSizeIsComparedBeforeItsLaunch(t *testing.T) {
	job{size: 3}.run(t, func(t *testing.T) {
		cfg, g, s := joinWithStream(t)
		dst, src := zeros[int32](t, g, 600), zeros[int32](t, g, 400)
		right := allsum.Gather(dst, src.Slice(0, 200), 0)
		must(t, s.Enqueue(right), s.Sync(t.Context()))
		barrier(t, g)
		var err error
		if g.Rank() == 1 {
			time.Sleep(100 * time.Millisecond) // so that the verdict has all three calls
			err = s.Enqueue(allsum.Gather(dst, src, 0))
		} else {
			_ = s.Enqueue(right) // the verdict may come at any time
			err = s.Sync(t.Context())
		}
		checkSurvivor(t, g, cfg, err, allsum.ErrMismatch, 1)
	})
}

// Rank 2 compares the new collective before it launches it. The others cannot, as they have messages to launch.
func TestNewCollectiveBesideMessages(t *testing.T) {
	job{size: 3}.run(t, func(t *testing.T) {
		g, s := joinWithoutTimer(t)
		sum, message := array[int32](t, g, 1), array(t, g, int32(g.Rank()))
		messages := [][]allsum.Call{{allsum.Send(message, 1)}, {allsum.Recv(message, 0)}, nil}[g.Rank()]
		must(t, s.Enqueue(append(messages, allsum.AllReduce(sum, allsum.Sum))...))
		barrier(t, g)
		must(t, s.Sync(t.Context()))
		expect(t, sum, 3)
		expect(t, message, []int32{0, 0, 2}[g.Rank()])
		must(t, g.Close())
	})
}

// The ranks keep in step, but a message has made the backlogs of two of them longer.
func TestBacklogsThatFillAtDifferentCalls(t *testing.T) {
	for _, name := range []string{"calls", "graph"} {
		t.Run(name, func(t *testing.T) {
			job{size: 3}.run(t, func(t *testing.T) {
				g, s := joinWithoutTimer(t)
				nothing := zeros[int32](t, g, 0)
				launch := func() error { return s.Enqueue(allsum.Broadcast(nothing, 0)) }
				if name == "graph" {
					graph, err := s.Capture(launch)
					must(t, err)
					launch = graph.Launch
				}
				must(t, s.Enqueue([][]allsum.Call{{allsum.Send(nothing, 1)}, {allsum.Recv(nothing, 0)}, nil}[g.Rank()]...))
				for range 20_000 { // more than a rank may be ahead
					must(t, launch())
					barrier(t, g)
				}
				must(t, s.Sync(t.Context()), g.Close())
			})
		})
	}
}

func TestRankCannotRunAheadWithoutBound(t *testing.T) {
	job{size: 2}.run(t, func(t *testing.T) {
		_, g, s := joinWithStream(t)
		call := allsum.Broadcast(zeros[int32](t, g, 0), 0)
		if g.Rank() == 1 {
			time.Sleep(time.Second)
			g.Abort(errors.New("enough"))
			return
		}
		calls := 0
		for s.Enqueue(call) == nil {
			calls++
		}
		if calls > 2*16384 {
			t.Errorf("rank 0 got %d calls ahead", calls)
		}
	})
}

// Rank 1 has wrong counts in one of many calls, which is launched before it is compared.
func TestStreamBlamesWrongCounts(t *testing.T) {
	for name, wrong := range map[string][]int{"more": {300, 200, 300}, "fewer": {100, 200, 100}, "none": {0, 200, 0}, "same total": {201, 200, 199}} {
		t.Run(name, func(t *testing.T) {
			job{size: 3}.run(t, func(t *testing.T) {
				cfg, g, s := joinWithStream(t)
				dst, src, right := zeros[int32](t, g, 600), zeros[int32](t, g, 800), []int{200, 200, 200}
				enqueue := func(out []int) error {
					return s.Enqueue(allsum.AllToAllV(dst, src.Slice(0, out[0]+out[1]+out[2]), right, out))
				}
				must(t, enqueue(right), s.Sync(t.Context()))
				barrier(t, g)
				for call := 2; call < 20; call++ {
					out := right
					if call == 4 && g.Rank() == 1 {
						out = wrong
					}
					_ = enqueue(out) // the verdict may come at any time
					if call > 4 {
						time.Sleep(2 * time.Millisecond) // so that NCCL can fail before the comparison does
					}
				}
				err := s.Sync(t.Context())
				fmt.Println(err)
				if e, ok := errors.AsType[*allsum.Error](err); !ok || e.Seq != 4 {
					t.Errorf("got %v, want an error in call 4", err)
				}
				checkSurvivor(t, g, cfg, err, allsum.ErrMismatch, 1)
			})
		})
	}
}
