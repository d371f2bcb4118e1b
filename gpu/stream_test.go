package gpu_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/allsumtest"
	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/testenv/gputest"
)

// joinWithStream joins a job, and returns a stream for its group.
func joinWithStream(t *testing.T) (allsum.Config, *allsum.Group, *gpu.Stream) {
	t.Helper()
	cfg := config(t)
	g := join(t, cfg)
	s, err := gpu.NewStream(t.Context(), g)
	must(t, err)
	return cfg, g, s
}

func event(t *testing.T, dev *allsum.Device) *gpu.Event {
	t.Helper()
	e, err := gpu.NewEvent(dev)
	must(t, err)
	return e
}

func TestStreamRunsCallsInOrder(t *testing.T) {
	job{size: 3}.runWithNCCLAndIPC(t, func(t *testing.T) {
		cfg, g, s := joinWithStream(t)
		me, ones := int32(g.Rank()), []int{1, 1, 1}
		sum, most := array(t, g, me), array(t, g, me)
		all, swapped, passed := zeros[int32](t, g, 3), zeros[int32](t, g, 3), zeros[int32](t, g, 3)
		for range 4 {
			must(t, s.Enqueue(allsum.AllReduce(sum, allsum.Sum)))
		}
		must(t, s.Enqueue(allsum.AllGather(all, most)), s.Enqueue(allsum.AllToAllV(swapped, all, ones, ones), allsum.AllReduce(most, allsum.Max)))
		must(t, s.Enqueue(allsum.Send(swapped, (g.Rank()+1)%3), allsum.Recv(passed, (g.Rank()+2)%3)), s.Sync(t.Context()))
		expect(t, sum, 81)
		expect(t, most, 2)
		expect(t, passed, slices.Repeat([]int32{(me + 2) % 3}, 3)...)
		if got := s.Transports(); !strings.HasPrefix(got[len(got)-1], "nccl/") {
			t.Errorf("Transports = %q", got)
		}
		must(t, g.Do(t.Context(), allsum.AllReduce(most, allsum.Sum)))
		expect(t, most, 6)
		must(t, g.Close(), s.Close(), gpu.Close(cfg.Device))
	})
}

func TestEnqueueDoesNotWaitForPeers(t *testing.T) {
	job{size: 2}.run(t, func(t *testing.T) {
		cfg, g, s := joinWithStream(t)
		data, scratch := array[int32](t, g, 1), array[int32](t, g, 1)
		before, after := event(t, cfg.Device), event(t, cfg.Device)
		sum := allsum.AllReduce(data, allsum.Sum)
		must(t, s.Enqueue(sum), s.Sync(t.Context()))
		if g.Rank() == 1 {
			must(t, g.Do(t.Context(), allsum.Barrier()))
		}
		must(t, s.Record(before), s.Enqueue(sum), s.Enqueue(allsum.AllReduce(scratch, allsum.Sum)), s.Record(after), scratch.Free())
		if g.Rank() == 0 {
			time.Sleep(100 * time.Millisecond)
			if reached, err := after.Reached(); reached || err != nil {
				t.Errorf("before the peer's call, Reached = %v, %v", reached, err)
			}
			must(t, g.Do(t.Context(), allsum.Barrier()))
		}
		must(t, s.Sync(t.Context()))
		expect(t, data, 4)
		if took, err := after.Since(before); took <= 0 || err != nil {
			t.Errorf("Since = %v, %v", took, err)
		}
		must(t, s.Close(), g.Close(), gpu.Close(cfg.Device))
	})
}

// More calls than a rank may run ahead, in backlogs that differ from rank to rank.
func TestLongBacklog(t *testing.T) {
	job{size: 2}.run(t, func(t *testing.T) {
		_, g, s := joinWithStream(t)
		nothing, data := zeros[int32](t, g, 0), array[int32](t, g, 1)
		for i := range 5000 {
			must(t, s.Enqueue(allsum.Broadcast(nothing, i%2)))
			if i%[]int{701, 2000}[g.Rank()] == 0 {
				time.Sleep(30 * time.Millisecond)
			}
		}
		must(t, s.Enqueue(allsum.AllReduce(data, allsum.Sum)), s.Close())
		expect(t, data, 2)
		must(t, g.Close())
	})
}

func TestEnqueueAllocatesNothing(t *testing.T) {
	job{size: 1}.run(t, func(t *testing.T) {
		_, g, s := joinWithStream(t)
		sum := allsum.AllReduce(array[int32](t, g, 1), allsum.Sum)
		if allocs := testing.AllocsPerRun(5000, func() { _ = s.Enqueue(sum) }); allocs > 0 {
			t.Errorf("%v allocations for each call", allocs)
		}
		must(t, s.Sync(t.Context()), g.Close())
	})
}

func TestAttachedStreamAndForeignMemory(t *testing.T) {
	job{size: 2}.run(t, func(t *testing.T) {
		cfg, g, owner := joinWithStream(t)
		s, err := gpu.AttachStream(t.Context(), g, owner.Handle())
		must(t, err)
		data := array[float32](t, g, 1, 2, 3)
		middle, err := gpu.Wrap[float32](cfg.Device, gpu.Address(data)+4, 1)
		must(t, err)
		done := event(t, cfg.Device)
		must(t, s.Enqueue(allsum.AllReduce(middle, allsum.Sum)), s.Record(done), owner.Await(done), owner.Sync(t.Context()))
		expect(t, data, 1, 4, 3)

		wantArgumentError(t, g.Do(t.Context(), allsum.AllReduce(middle, allsum.Sum)), "only a gpu.Stream")
		_, err = gpu.Wrap[float32](cfg.Device, 4096, 1)
		wantArgumentError(t, err, "not all in a GPU's memory")
		_, err = gpu.Wrap[float32](cfg.Device, gpu.Address(data)+1, 1)
		wantArgumentError(t, err, "there cannot be")
		must(t, s.Close(), owner.Enqueue(allsum.AllReduce(data, allsum.Sum)), owner.Close()) // the stream has outlived s
		expect(t, data, 2, 8, 6)
		must(t, g.Close())
	})
}

func TestGraph(t *testing.T) {
	job{size: 2}.run(t, func(t *testing.T) {
		cfg, g, s := joinWithStream(t)
		data := array[int32](t, g, 1)
		sum := allsum.AllReduce(data, allsum.Sum)
		twice := func() error {
			wantArgumentError(t, s.Sync(t.Context()), "being captured")
			return errors.Join(s.Enqueue(sum), s.Enqueue(sum))
		}
		graph, err := s.Capture(twice)
		must(t, err, s.Sync(t.Context()))
		expect(t, data, 1)
		must(t, graph.Launch(), s.Enqueue(sum), graph.Launch(), s.Sync(t.Context()))
		expect(t, data, 32)
		wantArgumentError(t, data.Free(), "still using")
		must(t, graph.Close(), graph.Close())
		wantArgumentError(t, graph.Launch(), "closed")

		if _, err := s.Capture(func() error { return errors.Join(twice(), context.Canceled) }); !errors.Is(err, context.Canceled) {
			t.Errorf("Capture = %v, want record's error", err)
		}
		_, err = s.Capture(twice) // left for Close
		must(t, err, s.Close(), data.Free(), g.Close(), gpu.Close(cfg.Device))
	})
}

func TestKernelsOnAStream(t *testing.T) {
	job{size: 1, hardware: true}.run(t, func(t *testing.T) {
		cfg, g, s := joinWithStream(t)
		fill, err := gpu.LoadKernel(cfg.Device, fillPTX, "fill")
		must(t, err)
		data, copied := zeros[int64](t, g, 1), zeros[int64](t, g, 2)
		args := func(base int64) []gpu.Arg {
			return []gpu.Arg{gpu.Scalar(uint8(0)), gpu.Pointer(data), gpu.Scalar(int32(1)), gpu.Scalar(base)}
		}
		graph, err := s.Capture(func() error {
			return errors.Join(s.Launch(fill, gpu.Cover(1), args(6)...), s.Enqueue(allsum.AllReduceInto(copied.Slice(1, 2), data, allsum.Sum)))
		})
		must(t, err, fill.Launch(gpu.Cover(1), args(5)...))
		must(t, s.Enqueue(allsum.AllReduceInto(copied.Slice(0, 1), data, allsum.Sum)), graph.Launch(), s.Sync(t.Context()))
		expect(t, copied, 5, 6)

		null, err := gpu.AttachStream(t.Context(), g, 0)
		must(t, err)
		must(t, null.Enqueue(allsum.AllReduceInto(copied.Slice(0, 1), data, allsum.Sum)), null.Sync(t.Context()))
		expect(t, copied, 6, 6)
		must(t, g.Close(), gpu.Close(cfg.Device))
	})
}

func TestRegisteredMemory(t *testing.T) {
	job{size: 2, ipc: true}.run(t, func(t *testing.T) {
		cfg, g, s := joinWithStream(t)
		var arrays [3]*allsum.Array[int32]
		for i := range arrays {
			var err error
			arrays[i], err = gpu.AllocRegistered[int32](s, 2)
			must(t, err, arrays[i].CopyFrom([]int32{1, 2}))
		}
		wantArgumentError(t, g.Do(t.Context(), allsum.AllReduce(arrays[0], allsum.Sum)), "only a gpu.Stream")
		must(t, s.Enqueue(allsum.AllReduceInto(arrays[1], arrays[0], allsum.Sum)), arrays[0].Free(), s.Close())
		expect(t, arrays[1], 2, 4)
		must(t, arrays[1].Free(), g.Close(), gpu.Close(cfg.Device))
	})
}

func TestOutOfMemoryMentionsPendingFrees(t *testing.T) {
	job{size: 1, double: true, env: []string{gputest.Memory + "=3000000"}}.run(t, func(t *testing.T) {
		_, g, s := joinWithStream(t)
		first := zeros[uint8](t, g, 2_000_000)
		must(t, s.Enqueue(allsum.AllReduce(first, allsum.Sum)), first.Free())
		if _, err := allsum.Alloc[uint8](g, 2_000_000); err == nil || !strings.Contains(err.Error(), "Streams have been synced") {
			t.Errorf("Alloc = %v, want a mention of the freed Array", err)
		}
		must(t, s.Sync(t.Context()))
		must(t, zeros[uint8](t, g, 2_000_000).Free())
	})
}

func TestStreamRefuses(t *testing.T) {
	_, err := gpu.NewStream(t.Context(), allsumtest.Groups(t, 1)[0])
	wantArgumentError(t, err, "no GPU")
	job{size: 1}.run(t, func(t *testing.T) {
		_, g, s := joinWithStream(t)
		data := array[int32](t, g, 1)
		wantArgumentError(t, s.Enqueue(allsum.AllReduce([]int32{1}, allsum.Sum)), "not on the GPU")
		wantArgumentError(t, s.Enqueue(allsum.Barrier()), "not on the GPU")
		wantArgumentError(t, s.Enqueue(allsum.AllReduce(data, allsum.Sum), allsum.Broadcast(data, 0)), "share a launch")
		wantArgumentError(t, s.Record(nil), "event")
		must(t, data.Free(), s.Close())
		if err := s.Enqueue(allsum.Barrier()); !errors.Is(err, allsum.ErrClosed) {
			t.Errorf("after Close, Enqueue = %v", err)
		}
		must(t, g.Close())
	})
}

// pollEvent waits for a stream as a C program would: in a way that no verdict interrupts.
func pollEvent(t *testing.T, e *gpu.Event) {
	t.Helper()
	for {
		reached, err := e.Reached()
		if reached {
			return
		}
		must(t, err)
		time.Sleep(time.Millisecond)
	}
}

func TestStreamMismatch(t *testing.T) {
	for _, name := range []string{"count", "grouping"} {
		t.Run(name, func(t *testing.T) {
			job{size: 3}.run(t, func(t *testing.T) {
				cfg, g, s := joinWithStream(t)
				data, end := zeros[float32](t, g, 300), event(t, cfg.Device)
				usual, odd := allsum.AllReduce(data.Slice(0, 200), allsum.Sum), allsum.AllReduce(data.Slice(200, 300), allsum.Sum)
				must(t, s.Enqueue(usual), s.Enqueue(odd), s.Enqueue(usual, odd), s.Sync(t.Context()), g.Do(t.Context(), allsum.Barrier()))
				calls := [][]allsum.Call{{usual}, {usual}, {usual}, {odd}, {usual}}
				if g.Rank() == 1 && name == "count" {
					calls[2] = []allsum.Call{odd}
				} else if g.Rank() == 1 {
					calls = [][]allsum.Call{{usual}, {usual}, {usual, odd}, {usual}}
				}
				for _, together := range calls {
					_ = s.Enqueue(together...) // the verdict may come at any time
				}
				_ = s.Record(end)
				pollEvent(t, end)
				err := s.Sync(t.Context())
				fmt.Println(err)
				if e, ok := errors.AsType[*allsum.Error](err); !ok || e.Seq != 7 {
					t.Errorf("got %v, want an error in call 7", err)
				}
				checkSurvivor(t, g, cfg, err, allsum.ErrMismatch, 1)
			})
		})
	}
}

func TestStreamLosesARank(t *testing.T) {
	for _, name := range []string{"calls", "graph", "full"} {
		t.Run(name, func(t *testing.T) {
			job{size: 3, culprits: []int{1}}.run(t, func(t *testing.T) {
				cfg, g, s := joinWithStream(t)
				sum, end := allsum.AllReduce(array[int32](t, g, 0), allsum.Sum), event(t, cfg.Device)
				launch := func() error { return s.Enqueue(sum) }
				if name == "graph" {
					graph, err := s.Capture(launch)
					must(t, err)
					launch = graph.Launch
				}
				must(t, launch(), s.Sync(t.Context()))
				if g.Rank() == 1 {
					signalSoon(syscall.SIGKILL)
					time.Sleep(time.Hour)
				}
				began := time.Now()
				must(t, launch(), s.Record(end))
				for more := name == "full"; more; { // until the driver or the backlog blocks it
					more = launch() == nil && s.Record(end) == nil
				}
				pollEvent(t, end)
				err := s.Sync(t.Context())
				fmt.Printf("after %v: %v\n", time.Since(began).Round(time.Millisecond), err)
				checkSurvivor(t, g, cfg, err, allsum.ErrPeerLost, 1)
			})
		})
	}
}

func TestSyncNamesALateRank(t *testing.T) {
	job{size: 2}.run(t, func(t *testing.T) {
		cfg, g, s := joinWithStream(t)
		sum := allsum.AllReduce(array[int32](t, g, 0), allsum.Sum)
		must(t, s.Enqueue(sum), s.Sync(t.Context()))
		if g.Rank() == 0 {
			must(t, s.Enqueue(sum))
			time.Sleep(100 * time.Millisecond) // so that the comparison is under way
			ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
			defer cancel()
			_ = s.Sync(ctx) // Err has it too
		}
		for g.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		checkSurvivor(t, g, cfg, g.Err(), allsum.ErrTimeout, 1)
	})
}
