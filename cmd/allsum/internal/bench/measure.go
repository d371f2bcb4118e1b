package bench

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/allsum-go/allsum"
)

// maxSamples bounds the number of iterations that are timed one by one.
const maxSamples = 1 << 16

// measure fills in all of m but the bandwidths.
func (b *benchmark) measure(ctx context.Context, m *Measure, bytes int, inPlace bool) error {
	l := b.newLoop(bytes, inPlace, b.Iters, b.AggIters)
	// Run every prepared step once, so that connections are made and pages mapped.
	if err := l.run(ctx, len(l.steps)/max(l.perIter, 1)); err != nil {
		return err
	}
	iters, operations := b.Iters, b.AggIters
	if l.useGraph {
		iters, operations = b.Graphs, b.Iters*b.AggIters
	}
	err := l.withGraph(b.Iters, func() error { return b.time(ctx, m, l, iters, operations) })
	if err != nil || b.Checks == 0 || inPlace && b.program.noInPlace {
		return err
	}
	m.Wrong = new(0)
	for range b.Checks {
		*m.Wrong, err = b.check(ctx, bytes, inPlace)
		if err != nil || *m.Wrong > 0 {
			break
		}
	}
	return err
}

// time times iters iterations of a loop, each of which has so many operations.
func (b *benchmark) time(ctx context.Context, m *Measure, l *loop, iters, operations int) error {
	took, err := l.time(ctx, iters, nil)
	if err != nil {
		return err
	}
	times, err := b.allGather(ctx, micros(took)/float64(iters)/float64(operations))
	if err != nil {
		return err
	}
	m.Micros = b.Average.of(times)
	m.SlowestMicros = slices.Max(times)
	m.SlowestRank = slices.Index(times, m.SlowestMicros)
	if b.sample {
		m.Samples, err = b.samples(ctx, l, iters, operations)
	}
	return err
}

func (b *benchmark) allGather(ctx context.Context, mine float64) ([]float64, error) {
	all := make([]float64, b.world.Size())
	return all, b.world.Do(ctx, allsum.AllGather(all, []float64{mine}))
}

func (a Average) of(times []float64) float64 {
	switch a {
	case AverageRank0:
		return times[0]
	case AverageMin:
		return slices.Min(times)
	case AverageMax:
		return slices.Max(times)
	}
	return mean(times)
}

func mean(values []float64) float64 { return sum(values) / float64(len(values)) }

func sum(values []float64) (total float64) {
	for _, v := range values {
		total += v
	}
	return total
}

// samples times iterations one by one. The time of each is that of its slowest rank.
func (b *benchmark) samples(ctx context.Context, l *loop, iters, operations int) (*Samples, error) {
	times := make([]float64, min(iters, maxSamples))
	if _, err := l.time(ctx, len(times), times); err != nil {
		return nil, err
	}
	times = times[b.Skip:]
	for i := range times {
		times[i] /= float64(operations)
	}
	worst, err := b.allGather(ctx, slices.Max(times))
	if err != nil {
		return nil, err
	}
	if err := b.world.Do(ctx, allsum.AllReduce(times, allsum.Max)); err != nil {
		return nil, err
	}
	samples := summarize(times)
	if b.PerIter {
		samples.Times, samples.RankMax = times, worst
	}
	return samples, nil
}

func summarize(times []float64) *Samples {
	sorted := slices.Sorted(slices.Values(times))
	percentile := func(p int) float64 { return sorted[(len(sorted)*p+99)/100-1] }
	s := &Samples{Min: sorted[0], Max: percentile(100), Mean: mean(times), P50: percentile(50), P95: percentile(95), P99: percentile(99)}
	for _, t := range times {
		s.Stdev += (t - s.Mean) * (t - s.Mean)
	}
	s.Stdev = math.Sqrt(s.Stdev / float64(len(times)))
	return s
}

// check runs one operation on fresh data, and counts the wrong elements of all ranks.
func (b *benchmark) check(ctx context.Context, bytes int, inPlace bool) (int, error) {
	l := b.newLoop(bytes, inPlace, 1, 1)
	if err := l.verifier.Fill(); err != nil {
		return 0, fmt.Errorf("writing test data: %w", err)
	}
	if err := l.withGraph(1, func() error { return l.run(ctx, 1) }); err != nil {
		return 0, err
	}
	wrong, err := l.verifier.Wrong()
	if err != nil {
		return 0, fmt.Errorf("reading results: %w", err)
	}
	// The counts are gathered and added here, since allsum's own sum is under test.
	all, err := b.allGather(ctx, float64(wrong))
	return int(sum(all)), err
}
