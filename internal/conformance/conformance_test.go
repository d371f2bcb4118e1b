package conformance_test

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/allsumtest"
	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/conformance"
	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/testenv/gputest"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/internal/testenv/need"
)

// sizes are those of the groups that have a transport.
var sizes = []int{2, 3, 5, 8}

func verify(ctx context.Context, g *allsum.Group, cases []conformance.Case, memories ...conformance.Memory) error {
	for _, memory := range memories {
		var result conformance.Result
		if err := result.Run(ctx, g, memory, cases); err != nil {
			return err
		}
		if result.Cases < len(cases) || result.Elements > 0 {
			return fmt.Errorf("on %v: ran %d cases, of at least %d; wrong: %v", memory, result.Cases, len(cases), result.Wrong)
		}
	}
	return nil
}

// onHost runs the suite, and then compares the transports of the whole group with args[0].
func onHost(ctx context.Context, g *allsum.Group, args []string) error {
	cases := conformance.Full(g.Size())
	if err := verify(ctx, g, cases, conformance.Slices); err != nil {
		return err
	}
	if !strings.Contains(args[0], "shm") { // only shared memory carries an Array otherwise than a slice
		cases = conformance.Quick(g.Size(), 100_000)
	}
	if err := verify(ctx, g, cases, conformance.Arrays); err != nil {
		return err
	}
	var lists [][]byte
	if err := g.Do(ctx, allsum.AllGatherBytes(&lists, []byte(strings.Join(g.Transports(), " ")))); err != nil {
		return err
	}
	var used []string
	for _, list := range lists {
		used = append(used, strings.Fields(string(list))...)
	}
	slices.Sort(used)
	if got := strings.Join(slices.Compact(used), " "); got != args[0] {
		return fmt.Errorf("used %q, want %q", got, args[0])
	}
	return nil
}

// onGPU runs the suite on the transport whose name begins with args[0].
func onGPU(ctx context.Context, cfg allsum.Config, args []string) error {
	count, err := gpu.Count()
	if err != nil {
		return err
	}
	if args[0] == "cuda-ipc" {
		cfg.Device, err = gpu.Open(0)
	} else {
		cfg.Device, err = gpu.Open(cfg.Rank%count, gpu.WithOnlyNCCL())
	}
	if err != nil {
		return err
	}
	err = jobtest.Joined(func(ctx context.Context, g *allsum.Group, _ []string) error {
		// The last is long enough to be written and verified by kernels.
		long := conformance.Case{Kind: coll.AllGather, Type: elem.Float16, N: 4<<20 + 1, InPlace: true, Unalign: 1}
		if err := verify(ctx, g, append(conformance.Full(g.Size()), long), conformance.Arrays); err != nil {
			return err
		}
		if g.Size() > 1 && !slices.ContainsFunc(g.Transports(), func(name string) bool { return strings.HasPrefix(name, args[0]) }) {
			return fmt.Errorf("used only %v", g.Transports())
		}
		return verify(ctx, g, conformance.Quick(g.Size(), 1000), conformance.Slices)
	})(ctx, cfg, args)
	return cmp.Or(err, gpu.Close(cfg.Device))
}

// largeGroup reaches the levels and algorithms that only large groups have.
func largeGroup(ctx context.Context, g *allsum.Group, _ []string) error {
	return verify(ctx, g, conformance.Quick(g.Size(), 300_000), conformance.Slices)
}

func TestMain(m *testing.M) {
	jobtest.Serve(map[string]jobtest.Program{
		"host": jobtest.Joined(onHost), "largeGroup": jobtest.Joined(largeGroup), "gpu": onGPU, "corrupted": corrupted,
		"randomPrograms": jobtest.Joined(randomPrograms),
	})
	os.Exit(m.Run())
}

func eachSize(t *testing.T, sizes []int, test func(t *testing.T, size int)) {
	for _, size := range sizes {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			if testing.Short() && size > 3 {
				t.Skip("-short leaves out the whole suite on more than 3 ranks")
			}
			test(t, size)
		})
	}
}

func TestOneRank(t *testing.T) {
	(&jobtest.Job{Program: "host", Size: 1, Args: []string{""}}).Run(t)
}

// Goroutines differ from processes only in how they map memory and wait, so one size will do.
func TestInProcess(t *testing.T) {
	allsumtest.Run(t, 4, func(g *allsum.Group) error { return onHost(t.Context(), g, []string{"shm"}) })
}

func TestSharedMemory(t *testing.T) {
	if runtime.GOOS != "linux" {
		need.Missing(t, "Linux")
	}
	eachSize(t, sizes, func(t *testing.T, size int) {
		(&jobtest.Job{Program: "host", Size: size, Args: []string{"shm"}}).Run(t)
	})
	t.Run("35", func(t *testing.T) { (&jobtest.Job{Program: "largeGroup", Size: 35}).Run(t) })
}

func TestTCP(t *testing.T) {
	env := []string{"ALLSUM_TRANSPORT=tcp"}
	eachSize(t, sizes, func(t *testing.T, size int) {
		(&jobtest.Job{Program: "host", Size: size, Args: []string{"tcp"}, Env: env}).Run(t)
	})
	t.Run("19", func(t *testing.T) { (&jobtest.Job{Program: "largeGroup", Size: 19, Env: env}).Run(t) })
}

func TestMixedHosts(t *testing.T) {
	for _, c := range []struct {
		transports string
		placement  []int
	}{
		{"tcp", []int{0, 1}},
		{"shm tcp", []int{0, 1, 1}},
		{"shm tcp", []int{0, 1, 0, 1, 0}},
		{"shm tcp", []int{0, 0, 0, 1, 1, 2, 2, 2}},
	} {
		t.Run(fmt.Sprint(len(c.placement)), func(t *testing.T) {
			(&jobtest.Job{Program: "host", Size: len(c.placement), Args: []string{c.transports}, Hosts: jobtest.PlaceRanks(t, c.placement...)}).Run(t)
		})
	}
}

func TestSplitGroups(t *testing.T) {
	allsumtest.Run(t, 7, func(g *allsum.Group) error {
		half, err := g.Split(t.Context(), g.Rank()%2, -g.Rank())
		if err != nil {
			return err
		}
		return verify(t.Context(), half, conformance.Quick(half.Size(), 100_000), conformance.Slices, conformance.Arrays)
	})
}

func TestNCCL(t *testing.T) {
	onGPUs(t, append([]int{1}, sizes...), "nccl/")
}

func TestSharedGPU(t *testing.T) { onGPUs(t, sizes, "cuda-ipc") }

func onGPUs(t *testing.T, sizes []int, transport string) {
	env := gputest.Any(t)
	if env != nil { // the double is slow
		if testing.Short() {
			t.Skip("-short leaves out the double")
		}
		sizes = slices.DeleteFunc(slices.Clone(sizes), func(size int) bool { return size != 1 && size != 3 })
	}
	eachSize(t, sizes, func(t *testing.T, size int) {
		(&jobtest.Job{Program: "gpu", Size: size, Args: []string{transport}, Env: env}).Run(t)
	})
}

// corrupted runs one case that is long enough to be verified by kernels.
func corrupted(ctx context.Context, cfg allsum.Config, _ []string) (err error) {
	if cfg.Device, err = gpu.Open(0, gpu.WithOnlyNCCL()); err != nil {
		return err
	}
	return jobtest.Joined(func(ctx context.Context, g *allsum.Group, _ []string) error {
		return verify(ctx, g, []conformance.Case{{Kind: coll.AllReduce, Type: elem.Int32, Op: elem.Sum, N: 1 << 20, Unalign: 1}}, conformance.Arrays)
	})(ctx, cfg, nil)
}

func TestKernelsFindOneWrongBit(t *testing.T) {
	for _, index := range []int{0, 777_777, 1 << 20} { // the last is just past the buffer
		job := &jobtest.Job{Program: "corrupted", Size: 2, Env: append(gputest.Double(t), fmt.Sprint(gputest.Corrupt, "=", 4*index))}
		ranks := job.StartAll(t)
		if text := ranks[0].Wait().Text; !strings.Contains(text, fmt.Sprintf("dst[%d] is ", index)) || !strings.Contains(text, "(1 wrong)") {
			t.Errorf("with element %d corrupted: %q", index, text)
		}
	}
}
