package bench

import (
	"cmp"
	"context"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/gpu"
)

// A loop is iterations whose calls were made beforehand, so that running them
// adds only an index to each Do.
type loop struct {
	group    *allsum.Group
	stream   *gpu.Stream     // if not nil, it takes the calls
	graph    *gpu.Graph      // if not nil, an iteration is a launch of it
	ring     [][]allsum.Call // the argument of each Do, gone through again and again
	perIter  int             // how many of those make an iteration
	at       int
	blocking Blocking
	barrier  func(context.Context) error
}

// run returns when so many iterations are done.
func (l *loop) run(ctx context.Context, iters int) error {
	if l.stream != nil {
		if err := l.enqueue(iters); err != nil {
			return err
		}
		return l.stream.Sync(ctx)
	}
	g, ring, at := l.group, l.ring, l.at
	for range iters * l.perIter {
		if err := g.Do(ctx, ring[at]...); err != nil {
			return err
		}
		if at++; at == len(ring) {
			at = 0
		}
	}
	l.at = at
	return nil
}

func (l *loop) enqueue(iters int) (err error) {
	for ; l.graph != nil && err == nil && iters > 0; iters-- {
		err = l.graph.Launch()
	}
	for i := 0; err == nil && i < iters*l.perIter; i++ {
		err = l.stream.Enqueue(l.ring[l.at]...)
		if l.at++; l.at == len(l.ring) {
			l.at = 0
		}
	}
	return err
}

// inGraph runs f while one iteration stands for so many, captured in a graph.
func (l *loop) inGraph(iters int, f func() error) (err error) {
	if l.graph, err = l.stream.Capture(func() error { return l.enqueue(iters) }); err != nil {
		return err
	}
	return cmp.Or(f(), l.graph.Close())
}

// time returns how long iterations take, once all ranks are ready. Unless there
// are barriers or samples to fill, it reads the clock only twice.
func (l *loop) time(ctx context.Context, iters int, samples []float64) (time.Duration, error) {
	if err := l.barrier(ctx); err != nil {
		return 0, err
	}
	began := time.Now()
	if samples == nil && (l.blocking == BackToBack || l.blocking == Wait && l.stream == nil) {
		err := l.run(ctx, iters)
		return time.Since(began), err
	}
	var total, from time.Duration
	for i := range iters {
		err := l.run(ctx, 1)
		if err == nil && l.blocking == TimedBarrier {
			err = l.barrier(ctx)
		}
		to := time.Since(began)
		if total += to - from; samples != nil {
			samples[i] = micros(to - from)
		}
		if from = to; err == nil && l.blocking == UntimedBarrier {
			err = l.barrier(ctx)
			from = time.Since(began)
		}
		if err != nil {
			return 0, err
		}
	}
	return total, nil
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
