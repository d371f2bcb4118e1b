package bench

import (
	"context"
	"time"

	"github.com/allsum-go/allsum"
)

// A loop is iterations whose calls were made beforehand, so that running them
// adds only an index to each Do.
type loop struct {
	group    *allsum.Group
	ring     [][]allsum.Call // the argument of each Do, gone through again and again
	perIter  int             // how many of those make an iteration
	at       int
	blocking Blocking
	barrier  func(context.Context) error
}

func (l *loop) run(ctx context.Context, iters int) error {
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

// time returns how long iterations take, once all ranks are ready. Unless there
// are barriers or samples to fill, it reads the clock only twice.
func (l *loop) time(ctx context.Context, iters int, samples []float64) (time.Duration, error) {
	if err := l.barrier(ctx); err != nil {
		return 0, err
	}
	began := time.Now()
	if samples == nil && (l.blocking == BackToBack || l.blocking == Wait) {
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
