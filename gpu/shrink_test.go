package gpu_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/gpu"
)

// sumUntilVerdict has the culprit signal itself while all ranks repeat a long call.
func sumUntilVerdict(t *testing.T, g *allsum.Group, in *allsum.Array[int32], culprit int, signal syscall.Signal) {
	t.Helper()
	out := zeros[int32](t, g, in.Len())
	call := allsum.AllReduceInto(out, in, allsum.Sum)
	must(t, g.Do(t.Context(), call))
	expect(t, out.Slice(in.Len()-1, in.Len()), int32(g.Size()))
	if g.Rank() == culprit {
		signalSoon(signal)
	}
	var err error
	for err == nil {
		err = g.Do(t.Context(), call)
	}
	if !errors.Is(err, allsum.ErrPeerLost) {
		t.Fatal(err)
	}
	must(t, out.Free())
}

// shrinkTo shrinks a group to some of its ranks, and gathers their old numbers on the GPU.
func shrinkTo(t *testing.T, g *allsum.Group, want ...int) *allsum.Group {
	t.Helper()
	began := time.Now()
	rest, err := g.Shrink(t.Context())
	must(t, err)
	fmt.Println("Shrink took", time.Since(began).Round(time.Millisecond))
	if !slices.Equal(rest.OldRanks(), want) {
		t.Fatalf("the new group has ranks %v, want %v", rest.OldRanks(), want)
	}
	got := zeros[int](t, rest, len(want))
	must(t, rest.Do(t.Context(), allsum.AllGather(got, array(t, rest, g.Rank()))))
	expect(t, got, want...)
	usesIPC := slices.Contains(rest.Transports(), "cuda-ipc")
	if usesIPC != (os.Getenv(ipcEnv) != "" && len(want) > 1) {
		t.Errorf("Transports = %q", rest.Transports())
	}
	return rest
}

// The Array is from the first group, and is used in each.
func TestShrinkTwice(t *testing.T) {
	for name, signal := range map[string]syscall.Signal{"killed": syscall.SIGKILL, "stopped": syscall.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			job{size: 4, culprits: []int{0, 2}}.runWithNCCLAndIPC(t, func(t *testing.T) {
				cfg := config(t)
				cfg.Silence = 2 * time.Second
				g := join(t, cfg)
				ones := array(t, g, slices.Repeat([]int32{1}, longCallBytes()/4)...)
				sumUntilVerdict(t, g, ones, 2, signal)
				g = shrinkTo(t, g, 0, 1, 3)
				sumUntilVerdict(t, g, ones, 0, signal)
				g = shrinkTo(t, g, 1, 2)
				must(t, g.Do(t.Context(), allsum.AllReduce(ones, allsum.Sum)))
				expect(t, ones.Slice(0, 1), 2)
				must(t, ones.Free(), g.Close(), gpu.Close(cfg.Device))
			})
		})
	}
}

func TestShrinkToOneRank(t *testing.T) {
	job{size: 2, culprits: []int{0}}.runWithNCCLAndIPC(t, func(t *testing.T) {
		cfg := config(t)
		g := join(t, cfg)
		sumUntilVerdict(t, g, array[int32](t, g, 1), 0, syscall.SIGKILL)
		must(t, shrinkTo(t, g, 1).Close(), gpu.Close(cfg.Device))
	})
}

func TestShrinkAfterAMismatch(t *testing.T) {
	job{size: 3}.runWithNCCLAndIPC(t, func(t *testing.T) {
		cfg := config(t)
		g := join(t, cfg)
		_, err := g.Split(t.Context(), 0, 0) // Shrink must close this communicator too
		must(t, err)
		data := zeros[float32](t, g, 100+g.Rank()%2)
		if err := g.Do(t.Context(), allsum.AllReduce(data, allsum.Sum)); !errors.Is(err, allsum.ErrMismatch) {
			t.Fatalf("Do = %v", err)
		}
		if g.Rank() != 1 {
			must(t, shrinkTo(t, g, 0, 2).Close())
		} else if _, err := g.Shrink(t.Context()); !errors.Is(err, allsum.ErrMismatch) {
			t.Errorf("the culprit's Shrink = %v", err)
		}
		must(t, gpu.Close(cfg.Device))
	})
}
