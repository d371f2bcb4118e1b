package bench

import (
	"cmp"
	"context"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/conformance"
)

// A loop runs iterations whose calls were prepared beforehand, so that the time
// measured is only that of Do, and of advancing an index.
type loop struct {
	world    *allsum.Group // all ranks, for barriers
	group    *allsum.Group
	stream   *gpu.Stream     // if not nil, the calls go to it
	graph    *gpu.Graph      // if not nil, an iteration is one launch of it
	steps    [][]allsum.Call // the arguments of each Do; after the last comes the first again
	perIter  int             // how many steps make an iteration
	next     int             // the index of the next step
	blocking Blocking
	useGraph bool
	verifier conformance.Verifier // of the last operation in steps
}

// run returns when so many iterations are done.
func (l *loop) run(ctx context.Context, iters int) error {
	if l.stream != nil {
		if err := l.enqueue(iters); err != nil {
			return err
		}
		return l.stream.Sync(ctx)
	}
	for range iters * l.perIter {
		if err := l.group.Do(ctx, l.nextStep()...); err != nil {
			return err
		}
	}
	return nil
}

func (l *loop) nextStep() []allsum.Call {
	step := l.steps[l.next]
	l.next++
	if l.next == len(l.steps) {
		l.next = 0
	}
	return step
}

// enqueue puts iterations on the stream.
func (l *loop) enqueue(iters int) error {
	if l.graph != nil {
		for range iters {
			if err := l.graph.Launch(); err != nil {
				return err
			}
		}
		return nil
	}
	for range iters * l.perIter {
		if err := l.stream.Enqueue(l.nextStep()...); err != nil {
			return err
		}
	}
	return nil
}

// withGraph calls f. If the loop uses a graph, it first captures iters iterations in one.
// While f runs, one iteration of the loop is then one launch of that graph.
func (l *loop) withGraph(iters int, f func() error) (err error) {
	if !l.useGraph {
		return f()
	}
	l.graph, err = l.stream.Capture(func() error { return l.enqueue(iters) })
	if err != nil {
		return err
	}
	return cmp.Or(f(), l.graph.Close())
}

// time returns how long iterations take, once all ranks are ready. If samples is not nil, it
// gets the time of each. Without samples, and with nothing to do between iterations,
// the clock is read only twice.
func (l *loop) time(ctx context.Context, iters int, samples []float64) (time.Duration, error) {
	if err := l.world.Do(ctx, allsum.Barrier()); err != nil {
		return 0, err
	}
	backToBack := l.blocking == BackToBack || l.blocking == Wait && l.stream == nil
	began := time.Now()
	if samples == nil && backToBack {
		err := l.run(ctx, iters)
		return time.Since(began), err
	}
	var total, from time.Duration
	for i := range iters {
		err := l.run(ctx, 1)
		if err == nil && l.blocking == TimedBarrier {
			err = l.world.Do(ctx, allsum.Barrier())
		}
		to := time.Since(began)
		total += to - from
		if samples != nil {
			samples[i] = micros(to - from)
		}
		from = to
		if err == nil && l.blocking == UntimedBarrier {
			err = l.world.Do(ctx, allsum.Barrier())
			from = time.Since(began)
		}
		if err != nil {
			return 0, err
		}
	}
	return total, nil
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
