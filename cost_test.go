package allsum_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
)

func countAllocations(ctx context.Context, g *allsum.Group, _ []string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	size, next, prev := g.Size(), (g.Rank()+1)%g.Size(), (g.Rank()+g.Size()-1)%g.Size()
	for _, n := range []int{1, 70_000} {
		x, y, counts := make([]float32, n*size), make([]float32, n*size), []int{n, n, n}
		a, err := allsum.Alloc[allsum.BFloat16](g, n)
		if err != nil {
			return err
		}
		for i, call := range []func() error{
			func() error { return g.Do(ctx, allsum.AllReduce(x, allsum.Sum)) },
			func() error { return g.Do(ctx, allsum.AllReduce(a, allsum.Avg)) },
			func() error { return g.Do(ctx, allsum.Broadcast(x, 1), allsum.Reduce(y, allsum.Max, 2)) },
			func() error { return g.Do(ctx, allsum.AllGather(x, y[:n]), allsum.ReduceScatter(x[:n], y, allsum.Sum)) },
			func() error { return g.Do(ctx, allsum.Gather(x, y[:n], 0), allsum.ScatterV(x[:n], y, counts, 1)) },
			func() error { return g.Do(ctx, allsum.ReduceScatterV(x[:n], y, counts, allsum.Sum)) },
			func() error { return g.Do(ctx, allsum.AllToAllV(x, y, counts, counts), allsum.Barrier()) },
			func() error { return g.Do(ctx, allsum.Send(x, next), allsum.Recv(y, prev)) },
			func() error { return g.Start(ctx, allsum.AllToAll(x, y)).Wait() },
			func() error {
				w := g.Post(ctx, allsum.Recv(y, allsum.AnyRank).Tagged(1))
				return errors.Join(g.Post(ctx, allsum.Send(x, next).Tagged(1)).Wait(), w.Wait())
			},
			func() error { // the first message comes before it is wanted
				w := g.Post(ctx, allsum.Send(x, next).Tagged(2), allsum.Send(x, next).Tagged(3))
				return errors.Join(g.Do(ctx, allsum.Recv(y, prev).Tagged(3)), g.Do(ctx, allsum.Recv(y, prev).Tagged(2)), w.Wait())
			},
		} {
			// The monitor allocates beside the calls, and much if one stalls on a busy machine.
			// So the lowest of several averages counts, and each is rounded down.
			allocations := math.Inf(1)
			for range 4 {
				allocations = min(allocations, testing.AllocsPerRun(30, func() { err = errors.Join(err, call()) }))
			}
			if err != nil {
				return err
			}
			if allocations > 0 {
				return fmt.Errorf("call %d on %d elements allocates %v times", i, n, allocations)
			}
		}
	}
	return nil
}

// AllocsPerRun also sets GOMAXPROCS to 1, which so is shown to work.
func TestSteadyCallsAllocateNothing(t *testing.T) {
	if testing.Short() {
		t.Skip("-short leaves it out, since the race detector allocates")
	}
	for _, transport := range []string{"auto", "tcp"} {
		(&jobtest.Job{Program: "allocations", Size: 3, Env: []string{"ALLSUM_TRANSPORT=" + transport}}).Run(t)
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only on bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// measureOverhead says what share of a core rank 0 takes once it has waited for 10 ms,
// and the longest that its process takes to collect garbage while it reduces.
func measureOverhead(ctx context.Context, g *allsum.Group, _ []string) error {
	if g.Rank() == 1 {
		time.Sleep(1200 * time.Millisecond)
	}
	w := g.Start(ctx, allsum.Barrier())
	if g.Rank() == 0 {
		time.Sleep(10 * time.Millisecond)
		before := cpuTime()
		time.Sleep(time.Second)
		jobtest.Notify(fmt.Sprint("core ", (cpuTime() - before).Seconds()))
	}
	calls := []allsum.Call{allsum.AllReduce(make([]float32, 64<<20), allsum.Sum)}
	if err := errors.Join(w.Wait(), g.Do(ctx, calls...)); err != nil {
		return err
	}
	w = g.Start(ctx, calls[0], calls[0], calls[0], calls[0], calls[0], calls[0])
	var longest time.Duration
	for i := 0; i < 5 && g.Rank() == 0; i++ {
		began := time.Now()
		runtime.GC()
		longest = max(longest, time.Since(began))
	}
	jobtest.Notify(fmt.Sprint("gc ", longest.Seconds()))
	return w.Wait()
}

func said(b *testing.B, r *jobtest.Rank, word string) float64 {
	x, err := strconv.ParseFloat(r.Await(word+" "), 64)
	if err != nil {
		b.Fatal(err)
	}
	return x
}

func BenchmarkProcessOverhead(b *testing.B) {
	for _, transport := range []string{"auto", "tcp"} {
		b.Run(transport, func(b *testing.B) {
			var core, gc float64
			for b.Loop() {
				ranks := (&jobtest.Job{Program: "overhead", Size: 2, Env: []string{"ALLSUM_TRANSPORT=" + transport}}).StartAll(b)
				core, gc = max(core, said(b, ranks[0], "core")), max(gc, said(b, ranks[0], "gc"))
				ranks[0].Succeeds()
				ranks[1].Succeeds()
			}
			b.ReportMetric(100*core, "%core-waiting")
			b.ReportMetric(1000*gc, "ms-longest-GC")
		})
	}
}
