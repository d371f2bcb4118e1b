package gpu_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/allsum-go/allsum"
	gpubackend "github.com/allsum-go/allsum/internal/backend/gpu"
	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/conformance"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
)

func TestMain(m *testing.M) {
	jobtest.Serve(map[string]jobtest.Program{"amd": onAMD})
	goleak.VerifyTestMain(m)
}

// A rank is one member of a job on fake GPUs.
type rank struct {
	*allsum.Group
	t   *testing.T
	cfg allsum.Config
	dev *gpubackend.Device
	gpu *fakeGPU
	lib *fakeNCCL
}

func newRanks(t *testing.T, size int) []*rank {
	t.Helper()
	ranks, links, addr := make([]*rank, size), new(sync.Map), jobtest.FreeAddr(t)
	for i := range ranks {
		r := &rank{t: t, gpu: newFakeGPU(t)}
		r.lib = &fakeNCCL{gpu: r.gpu, links: links, version: 22809}
		var err error
		if r.dev, err = gpubackend.Open(r.gpu, 0, r.lib); err != nil {
			t.Fatal(err)
		}
		r.cfg = allsum.Config{
			Rank: i, Size: size, Addr: addr, Timeout: time.Minute,
			Device: new(allsum.Device(coll.Hide(&coll.DeviceRef{Device: r.dev}))),
		}
		t.Cleanup(func() {
			if err := r.dev.Close(); err != nil {
				t.Errorf("closing rank %d's device: %v", i, err)
			}
		})
		ranks[i] = r
	}
	return ranks
}

// run joins the ranks, runs body on each, closes them, and returns each one's first error.
func run(ranks []*rank, body func(context.Context, *rank) error) []error {
	errs := make([]error, len(ranks))
	var all sync.WaitGroup
	for i, r := range ranks {
		all.Go(func() {
			if r.Group, errs[i] = allsum.Join(r.t.Context(), r.cfg); errs[i] != nil {
				return
			}
			errs[i] = body(r.t.Context(), r)
			if errs[i] != nil {
				r.Abort(errs[i])
			}
			if err := r.Close(); errs[i] == nil {
				errs[i] = err
			}
		})
	}
	all.Wait()
	return errs
}

func mustRun(t *testing.T, size int, body func(context.Context, *rank) error) {
	t.Helper()
	if err := errors.Join(run(newRanks(t, size), body)...); err != nil {
		t.Fatal(err)
	}
}

func (r *rank) array(values ...int32) *allsum.Array[int32] {
	a, err := allsum.Alloc[int32](r.Group, len(values))
	if err == nil {
		err = a.CopyFrom(values)
	}
	if err != nil {
		r.t.Error(err)
	}
	return a
}

func (r *rank) expect(a *allsum.Array[int32], want ...int32) {
	r.t.Helper()
	got := make([]int32, a.Len())
	if err := a.CopyTo(got); err != nil || !slices.Equal(got, want) {
		r.t.Errorf("rank %d has %v (%v), want %v", r.Rank(), got, err, want)
	}
}

func expectVerdict(t *testing.T, errs []error, kind error, culprits ...int) {
	t.Helper()
	for rank, err := range errs {
		e, ok := errors.AsType[*allsum.Error](err)
		if !ok || kind != nil && !errors.Is(err, kind) || !slices.Equal(e.Culprits, culprits) {
			t.Errorf("rank %d: got %v, want %v blamed on %v", rank, err, kind, culprits)
		}
	}
}

func TestConformance(t *testing.T) {
	for _, size := range []int{1, 2, 5} {
		mustRun(t, size, func(ctx context.Context, r *rank) error {
			cases := conformance.Quick(size, 10_000)
			var result conformance.Result
			err := result.Run(ctx, r.Group, conformance.Arrays, cases)
			if result.Elements > 0 {
				t.Errorf("rank %d of %d: %v", r.Rank(), size, result.Wrong)
			}
			if launches := int(r.lib.launches.Load()); launches > len(cases)/8 {
				t.Errorf("%d cases took %d launches", len(cases), launches)
			}
			return err
		})
	}
}

func TestIndependentCallsShareALaunch(t *testing.T) {
	mustRun(t, 3, func(ctx context.Context, r *rank) error {
		in, sum, most, all := r.array(int32(r.Rank())), r.array(0), r.array(0), r.array(0, 0, 0)
		for range 5 {
			err := r.Do(ctx, allsum.AllReduceInto(sum, in, allsum.Sum), allsum.AllReduceInto(most, in, allsum.Max), allsum.Gather(all, in, 1))
			if err != nil {
				return err
			}
		}
		r.expect(sum, 3)
		r.expect(most, 2)
		if launches, connects := r.lib.launches.Load(), r.lib.connects.Load(); launches != 5 || connects != 1 {
			t.Errorf("5 rounds took %d launches, %d of them off the caller's thread; want 5 and 1", launches, connects)
		}
		if got := r.Transports(); !slices.Contains(got, "nccl/fake") || len(got) < 2 {
			t.Errorf("Transports = %q, want the host's and NCCL's", got)
		}
		return nil
	})
}

func TestOverlapOnOneRankSplitsTheLaunchOnAll(t *testing.T) {
	mustRun(t, 3, func(ctx context.Context, r *rank) error {
		in, middle, out := r.array(1), r.array(0), r.array(0)
		// Only the root uses the middle buffer.
		if err := r.Do(ctx, allsum.ReduceInto(middle, in, allsum.Sum, 2), allsum.BroadcastInto(out, middle, 2)); err != nil {
			return err
		}
		r.expect(out, 3)
		return nil
	})
}

func TestRanksMayBatchCollectivesDifferently(t *testing.T) {
	mustRun(t, 4, func(ctx context.Context, r *rank) error {
		data, host := r.array(1, 2, 3, 4, 5, 6), []int32{1}
		var calls []allsum.Call
		for i := range data.Len() {
			calls = append(calls, allsum.AllReduce(data.Slice(i, i+1), allsum.Sum))
		}
		for batch := range slices.Chunk(append(calls, allsum.AllReduce(host, allsum.Sum)), []int{7, 2, 3, 5}[r.Rank()]) {
			if err := r.Do(ctx, batch...); err != nil {
				return err
			}
		}
		r.expect(data, 4, 8, 12, 16, 20, 24)
		if host[0] != 4 {
			t.Errorf("the slice holds %d, want 4", host[0])
		}
		return nil
	})
}

func TestSendsProgressTogether(t *testing.T) {
	mustRun(t, 3, func(ctx context.Context, r *rank) error {
		me, next, prev := r.Rank(), (r.Rank()+1)%3, (r.Rank()+2)%3
		out, in, own := r.array(int32(me)), r.array(-1), r.array(-1)
		sum, hostIn := r.array(1), []int32{0}
		err := r.Do(ctx,
			allsum.Recv(in, prev), allsum.Recv(hostIn, me), allsum.AllReduce(sum, allsum.Sum), allsum.Send([]int32{9}, me),
			allsum.Send(out, me), allsum.Recv(own, me), allsum.Send(out, next))
		r.expect(in, int32(prev))
		r.expect(own, int32(me))
		r.expect(sum, 3)
		return err
	})
}

func TestCallsWaitForKernels(t *testing.T) {
	mustRun(t, 2, func(ctx context.Context, r *rank) error {
		r.gpu.kernel = func(params []byte) { // stores the sum of its scalars
			dst := r.gpu.memory(uintptr(binary.LittleEndian.Uint64(params[8:])), 4)
			binary.LittleEndian.PutUint32(dst, uint32(params[0])+binary.LittleEndian.Uint32(params[16:]))
		}
		kernel, err := r.dev.Load("", "")
		if err != nil {
			return err
		}
		data := r.array(0, 0)
		second := gpubackend.Arg{Buf: coll.Opaque[coll.Ref](data.Slice(1, 2).Raw()).Value().Buf()}
		if err := r.dev.Launch(kernel, driver.Grid{}, []gpubackend.Arg{{Size: 1, Bits: [2]uint64{1}}, second, {Size: 4, Bits: [2]uint64{20}}}); err != nil {
			return err
		}
		if err := r.Do(ctx, allsum.AllReduce(data, allsum.Sum)); err != nil {
			return err
		}
		r.expect(data, 0, 42)

		if err := data.Free(); err != nil {
			return err
		}
		for want, args := range map[string][]gpubackend.Arg{
			"takes 3 arguments, not 1":  {{Size: 1}},
			"argument 0 has 4 bytes":    {{Size: 4}, second, {Size: 4}},
			"argument 1 is no Array on": {{Size: 1}, {}, {Size: 4}},
			"argument 1 has been freed": {{Size: 1}, second, {Size: 4}},
		} {
			if err := r.dev.Launch(kernel, driver.Grid{}, args); !errors.Is(err, allsum.ErrArgument) || !strings.Contains(err.Error(), want) {
				t.Errorf("Launch = %v, want %q", err, want)
			}
		}
		return nil
	})
}

func TestMemoryWorksBesideAWaitingCall(t *testing.T) {
	freed := make(chan struct{})
	mustRun(t, 2, func(ctx context.Context, r *rank) error {
		data := r.array(int32(r.Rank()))
		if r.Rank() == 1 {
			<-freed
			return r.Do(ctx, allsum.Send(data, 0))
		}
		work := r.Start(ctx, allsum.Recv(data, 1))
		for r.gpu.collectives.Load() == 0 {
			time.Sleep(time.Millisecond)
		}
		other := r.array(7)
		r.expect(other, 7)
		err := other.Free()
		close(freed)
		if err := errors.Join(err, work.Wait(), data.Free()); err != nil {
			return err
		}
		if n := r.gpu.allocated(); n != 0 {
			t.Errorf("%d blocks were never given back", n)
		}
		return nil
	})
}

func TestMismatchAbortsTheCommunicator(t *testing.T) {
	for _, warm := range []bool{false, true} {
		t.Run(fmt.Sprint("warm=", warm), func(t *testing.T) {
			ranks := newRanks(t, 3)
			errs := run(ranks, func(ctx context.Context, r *rank) error {
				data := r.array(1, 1)
				calls := []allsum.Call{allsum.AllReduce(data, allsum.Sum), allsum.AllReduce(data, allsum.Max)}
				if warm {
					if err := r.Do(ctx, calls...); err != nil {
						return err
					}
				}
				return r.Do(ctx, calls[r.Rank()/2])
			})
			expectVerdict(t, errs, allsum.ErrMismatch, 2)
			for _, r := range ranks {
				if err := r.dev.Close(); err != nil || r.lib.aborts.Load() != 1 {
					t.Errorf("Close = %v, after %d aborts", err, r.lib.aborts.Load())
				}
				if !warm && r.lib.connects.Load() > 0 {
					t.Error("NCCL was left to connect for calls that differ")
				}
			}
		})
	}
}

func TestStuckNCCLCanBeAborted(t *testing.T) {
	for name, makeStuck := range map[string]func(*fakeNCCL){
		"connecting": func(l *fakeNCCL) { l.stuckConnect.Store(true) },
		"running":    func(l *fakeNCCL) { l.stuckKernel.Store(true) },
	} {
		t.Run(name, func(t *testing.T) {
			errs := run(newRanks(t, 2), func(ctx context.Context, r *rank) error {
				makeStuck(r.lib)
				data := r.array(1)
				work := r.Start(ctx, allsum.AllReduce(data, allsum.Sum))
				if r.Rank() == 1 {
					for r.lib.connects.Load() == 0 {
						time.Sleep(time.Millisecond)
					}
					r.Abort(errors.New("enough"))
				}
				err := work.Wait()
				r.expect(r.array(5), 5)
				return errors.Join(err, data.Free())
			})
			expectVerdict(t, errs, nil, 1)
		})
	}
}

// NCCL frees an aborted communicator late. That waits for the new one's kernel, and holds up its launch.
func TestLaunchThatAnOldAbortHoldsUpCanBeAborted(t *testing.T) {
	ranks, abortsEnd := newRanks(t, 2), make(chan struct{})
	defer close(abortsEnd)
	for _, r := range ranks {
		r.lib.stuckAbort = abortsEnd
	}
	run(ranks, func(ctx context.Context, r *rank) error {
		return errors.Join(r.Do(ctx, allsum.AllReduce(r.array(1), allsum.Sum)), errors.New("as planned"))
	})
	errs := run(ranks, func(ctx context.Context, r *rank) error {
		call := allsum.AllReduce(r.array(1), allsum.Sum)
		if err := r.Do(ctx, call); err != nil {
			t.Error(err)
		}
		r.lib.stuckLaunch.Store(true)
		ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		defer cancel()
		return r.Do(ctx, call)
	})
	if errs[0] == nil || errs[1] == nil {
		t.Errorf("got %v", errs)
	}
}

func TestErrorAfterLaunchIsNoSuccess(t *testing.T) {
	errs := run(newRanks(t, 2), func(ctx context.Context, r *rank) error {
		if r.Rank() == 0 {
			r.lib.asyncErr.Store(new(errors.New("the NIC is on fire")))
		}
		if err := r.Do(ctx, allsum.AllReduce(r.array(1), allsum.Sum)); err != nil {
			return err
		}
		if r.Rank() == 0 {
			t.Error("the call succeeded on the rank whose NCCL failed")
		}
		return r.Do(ctx, allsum.Barrier())
	})
	expectVerdict(t, errs, nil, 0)
	if !strings.Contains(fmt.Sprint(errs[1]), "on fire") {
		t.Errorf("rank 1 was not told why: %v", errs[1])
	}
}

func TestStuckInitTimesOut(t *testing.T) {
	r := newRanks(t, 1)[0]
	r.cfg.Timeout = 300 * time.Millisecond
	r.lib.stuckInit = make(chan struct{})
	if errs := run([]*rank{r}, nil); !errors.Is(errs[0], allsum.ErrTimeout) {
		t.Errorf("Join = %v, want a timeout", errs[0])
	}
	close(r.lib.stuckInit)
	if err := r.dev.Close(); err != nil || r.lib.aborts.Load() != 1 {
		t.Errorf("Close = %v; the late communicator was aborted %d times", err, r.lib.aborts.Load())
	}
}

func TestMinorityVersionIsBlamed(t *testing.T) {
	ranks := newRanks(t, 3)
	ranks[0].lib.version = 22105
	errs := run(ranks, nil)
	expectVerdict(t, errs, nil, 0)
	if text := fmt.Sprint(errs[2]); !strings.Contains(text, "2.21.5") || !strings.Contains(text, "2.28.9") {
		t.Errorf("rank 2 was not told both versions: %s", text)
	}
}

func TestInterfaceReachesNCCL(t *testing.T) {
	for _, test := range []struct{ config, user, want string }{
		{"", "", "=lo"},
		{"", "eth7", "eth7"},
		{"lo", "eth7", "lo"},
	} {
		ranks := newRanks(t, 2)
		for _, r := range ranks {
			r.cfg.Interface = test.config
			r.lib.settings.Interface = test.user
		}
		err := errors.Join(run(ranks, func(context.Context, *rank) error { return nil })...)
		if got := ranks[1].lib.settings.Interface; err != nil || got != test.want {
			t.Errorf("%+v: NCCL got %q (%v)", test, got, err)
		}
	}
}

func TestDeviceOutlivesItsGroups(t *testing.T) {
	var kept *allsum.Array[int32]
	r := newRanks(t, 1)[0]
	errs := run([]*rank{r}, func(context.Context, *rank) (err error) {
		if err := r.dev.Close(); !errors.Is(err, allsum.ErrArgument) {
			t.Errorf("with an open group, Close = %v", err)
		}
		kept, err = allsum.Alloc[int32](r.Group, 1)
		return err
	})
	if errs[0] != nil {
		t.Fatal(errs[0])
	}
	r.expect(kept, 0)
	if err := r.dev.Close(); err != nil {
		t.Fatal(err)
	}
	if err := kept.CopyFrom([]int32{1}); !errors.Is(err, allsum.ErrArgument) {
		t.Errorf("on a closed device, CopyFrom = %v", err)
	}
	if err := kept.Free(); err != nil {
		t.Errorf("on a closed device, Free = %v", err)
	}
}

// The CPU backend sees such a Do in several runs, and an AllToAllV as two calls.
func TestMismatchLateInADoNamesItsCall(t *testing.T) {
	errs := run(newRanks(t, 3), func(ctx context.Context, r *rank) error {
		a, b, ones := r.array(1, 2, 3), r.array(0, 0, 0), []int{1, 1, 1}
		next, prev := (r.Rank()+1)%3, (r.Rank()+2)%3
		swap := allsum.AllToAllV(b, a, ones, ones)
		if err := r.Do(ctx, allsum.Send([]int{1}, next), allsum.Recv([]int{0}, prev), swap, swap, swap); err != nil {
			return err
		}
		return r.Do(ctx, swap, allsum.AllReduce(b, allsum.Sum), allsum.AllReduce(b, []allsum.Op{allsum.Sum, allsum.Max}[r.Rank()%2]))
	})
	expectVerdict(t, errs, allsum.ErrMismatch, 1)
	if e, ok := errors.AsType[*allsum.Error](errs[0]); !ok || e.Seq != 6 {
		t.Errorf("got %v, want an error in call 6", errs[0])
	}
}
