package gpu_test

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/testenv/gputest"
)

// checkSurvivor checks a survivor's verdict, and that its GPU still works, for memory
// and for a new communicator.
func checkSurvivor(t *testing.T, g *allsum.Group, cfg allsum.Config, err, kind error, culprit int) {
	t.Helper()
	if e, ok := errors.AsType[*allsum.Error](err); !ok || !errors.Is(err, kind) || !slices.Equal(e.Culprits, []int{culprit}) {
		t.Errorf("got %v, want %v blamed on rank %d", err, kind, culprit)
	}
	if closed := g.Close(); !errors.Is(closed, kind) {
		t.Errorf("Close = %v, want the verdict", closed)
	}
	alone := join(t, allsum.Config{Size: 1, Device: cfg.Device})
	in, out := array[int32](t, alone, 7), array[int32](t, alone, 0)
	must(t, alone.Do(t.Context(), allsum.AllReduceInto(out, in, allsum.Sum)))
	expect(t, out, 7)
	must(t, in.Free(), alone.Close(), gpu.Close(cfg.Device))
}

// longCallBytes returns the bytes of a call that keeps the GPU busy for a while.
func longCallBytes() int {
	if gputest.IsDouble() {
		return 1 << 20
	}
	return 16 << 20
}

// signalSoon signals this process once its peers are deep in NCCL.
func signalSoon(signal syscall.Signal) {
	time.AfterFunc(300*time.Millisecond, func() { _ = syscall.Kill(syscall.Getpid(), signal) })
}

func TestLostRank(t *testing.T) {
	for _, test := range []struct {
		name    string
		signal  syscall.Signal
		culprit int
	}{
		{"killed", syscall.SIGKILL, 1},
		{"root killed", syscall.SIGKILL, 0},
		{"stopped", syscall.SIGSTOP, 2},
		{"root stopped", syscall.SIGSTOP, 0},
	} {
		t.Run(test.name, func(t *testing.T) {
			job{size: 3, culprits: []int{test.culprit}}.runWithNCCLAndIPC(t, func(t *testing.T) {
				cfg := config(t)
				cfg.Silence = 2 * time.Second
				g := join(t, cfg)
				in := array(t, g, slices.Repeat([]int32{1}, longCallBytes()/4)...)
				out, err := allsum.Alloc[int32](g, in.Len())
				must(t, err)
				call := allsum.AllReduceInto(out, in, allsum.Sum)
				must(t, g.Do(t.Context(), call))
				if g.Rank() == test.culprit {
					signalSoon(test.signal)
				}
				for {
					must(t, out.Slice(out.Len()-1, out.Len()).CopyFrom([]int32{0}))
					began := time.Now()
					if err := g.Do(t.Context(), call); err != nil {
						fmt.Printf("%v into the call: %v\n", time.Since(began).Round(time.Millisecond), err)
						must(t, in.Free()) // which a root that is stopped still maps
						checkSurvivor(t, g, cfg, err, allsum.ErrPeerLost, test.culprit)
						return
					}
					expect(t, out.Slice(out.Len()-1, out.Len()), 3)
				}
			})
		})
	}
}

// Two communicators are stuck on each GPU, and the survivors exit as soon as
// they have the verdict, while NCCL is still cleaning up.
func TestRankLostInTwoGroups(t *testing.T) {
	job{size: 3, culprits: []int{2}}.runWithNCCLAndIPC(t, func(t *testing.T) {
		g := join(t, config(t))
		other, err := g.Split(t.Context(), 0, 0)
		must(t, err)
		first := allsum.AllReduce(array[int32](t, g, 1), allsum.Max)
		second := allsum.AllReduce(array[int32](t, g, 1), allsum.Max)
		must(t, g.Do(t.Context(), first), other.Do(t.Context(), second))
		if g.Rank() == 2 {
			signalSoon(syscall.SIGKILL)
			time.Sleep(time.Hour)
		}
		began := time.Now()
		for _, work := range []allsum.Work{g.Start(t.Context(), first), other.Start(t.Context(), second)} {
			if e, ok := errors.AsType[*allsum.Error](work.Wait()); !ok || !slices.Equal(e.Culprits, []int{2}) {
				t.Errorf("got %v, want rank 2 blamed", e)
			}
		}
		fmt.Println("both calls ended after", time.Since(began).Round(time.Millisecond))
	})
}

// A first send blocks inside NCCL until the receiver connects.
func TestRankLostWhileConnecting(t *testing.T) {
	job{size: 2, culprits: []int{1}}.runWithNCCLAndIPC(t, func(t *testing.T) {
		cfg := config(t)
		cfg.Silence = 2 * time.Second
		g := join(t, cfg)
		if g.Rank() == 1 {
			signalSoon(syscall.SIGSTOP)
			time.Sleep(time.Hour)
		}
		err := g.Do(t.Context(), allsum.Send(array[int32](t, g, 1), 1))
		fmt.Println(err)
		checkSurvivor(t, g, cfg, err, allsum.ErrPeerLost, 1)
	})
}

func TestMismatch(t *testing.T) {
	for _, name := range []string{"first call", "connected"} {
		t.Run(name, func(t *testing.T) {
			job{size: 3}.runWithNCCLAndIPC(t, func(t *testing.T) {
				cfg := config(t)
				g := join(t, cfg)
				data := array(t, g, make([]float32, 1<<20)...)
				calls := []allsum.Call{allsum.AllReduce(data, allsum.Sum), allsum.AllReduce(data.Slice(0, 100), allsum.Sum)}
				if name == "connected" { // so that the differing calls are launched
					must(t, g.Do(t.Context(), calls...))
				}
				err := g.Do(t.Context(), calls[g.Rank()%2])
				fmt.Println(err)
				checkSurvivor(t, g, cfg, err, allsum.ErrMismatch, 1)
			})
		})
	}
}
