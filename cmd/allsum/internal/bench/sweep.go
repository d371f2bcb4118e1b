package bench

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"slices"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/conformance"
	"github.com/allsum-go/allsum/internal/elem"
)

// A sweeper is one rank that measures. All ranks get the same rows.
type sweeper struct {
	Plan
	program      *program
	sample       bool
	world, group *allsum.Group // the second differs under a Split
	stream       *gpu.Stream   // the group's, if its calls go through NCCL
	shown        int           // ranks in the group of rank 0, which the rows describe
	roots        int           // ranks in the smallest group
	row          func(Row)

	// The sweep in progress.
	arena arena
	half  int // its elements for each of dst and src
	typ   elem.Type
	op    elem.Op
	root  int
	salt  uint64
}

// depth returns how many buffers of the largest size each half of the arena has.
// Sends and receives that are issued together cannot share one, nor can any calls on a stream.
func (p *Plan) depth() int {
	if find(p.Program).pairwise() || p.Backend == NCCL {
		return p.AggIters
	}
	return 1
}

func (s *sweeper) run(ctx context.Context) error {
	for _, s.typ = range s.Types {
		const line = 64 // elements, so at least a cache line
		s.half = (s.MaxBytes*s.depth()/s.typ.Size()+s.Unalign)/line*line + line
		var err error
		if s.arena, err = allocators[s.typ](s, 2*s.half); err != nil {
			return err
		}
		if err := s.sweeps(ctx); err != nil {
			return err
		}
		err, s.arena = s.arena.Free(), nil
		if err != nil {
			return err
		}
		runtime.GC() // before the next type's memory is taken
	}
	return nil
}

func (s *sweeper) sweeps(ctx context.Context) error {
	ops, first, last := s.Ops[:1], -1, -1
	if s.program.kind.Reduces() {
		ops = s.Ops
	}
	if rooted := s.program.kind.Rooted(); rooted && s.Root == EachRoot {
		first, last = 0, s.roots-1
	} else if rooted {
		first, last = s.Root, s.Root
	}
	for _, s.op = range ops {
		for s.root = first; s.root <= last; s.root++ {
			if err := s.sweep(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *sweeper) sweep(ctx context.Context) error {
	for bytes := range sizes(s.MinBytes, s.MaxBytes, 0, 2) {
		if err := s.loop(bytes, false, 1, 1).run(ctx, s.Warmups); err != nil {
			return err
		}
	}
	for cycle := 0; cycle < s.Cycles || s.Cycles == 0; cycle++ {
		for bytes := range s.sizes() {
			shape := s.program.shape(bytes, s.typ, s.shown, s.Spread)
			row := Row{Size: shape.total * s.typ.Size(), Count: shape.count, Type: typeName(s.typ), Op: s.program.redop(s.op), Root: s.root}
			for i, m := range row.measures() {
				if err := s.measure(ctx, m, bytes, i == 1); err != nil {
					return err
				}
				m.AlgBW, m.BusBW = s.program.bandwidths(row.Size, s.shown, m.Micros)
			}
			s.row(row)
		}
	}
	return nil
}

// trial returns one operation, with data of its own.
func (s *sweeper) trial(bytes int, inPlace bool) (conformance.Trial, shape) {
	shape := s.program.shape(bytes, s.typ, s.group.Size(), s.Spread)
	c := conformance.Case{Kind: s.program.kind, Type: s.typ, Root: max(s.root, 0), N: shape.count, InPlace: inPlace && !s.program.apart}
	if c.Kind.Reduces() {
		c.Op = s.op
	}
	s.salt++
	return conformance.NewTrial(c, s.group.Rank(), shape.ranks, coll.Mix(0, s.salt), shape.between, s.arena), shape
}

// steps places an operation so many elements into the arena's halves, and returns
// its calls: those of each Do that it takes.
func (s *sweeper) steps(t conformance.Trial, shape shape, inPlace bool, off int) [][]allsum.Call {
	dst, src := s.Unalign+off, s.half+s.Unalign+off
	if t.Place(dst, src); s.program.name != hypercube {
		return [][]allsum.Call{t.Calls()}
	}
	rank := s.group.Rank()
	shares := func(of, n int) allsum.Raw { return s.arena.View(dst+of/n*n*shape.count, n*shape.count) }
	var steps [][]allsum.Call
	if !inPlace {
		steps = append(steps, []allsum.Call{allsum.Send(s.arena.View(src, shape.count), rank), allsum.Recv(shares(rank, 1), rank)})
	}
	for n := 1; n < shape.ranks; n *= 2 {
		steps = append(steps, []allsum.Call{allsum.Send(shares(rank, n), rank^n), allsum.Recv(shares(rank^n, n), rank^n)})
	}
	return steps
}

// mostSlots bounds the places that operations move through, and so the calls
// that are kept, which would otherwise crowd the cache themselves.
const mostSlots = 256

// loop prepares iterations of agg operations. Successive operations move through
// the arena, as in nccl-tests, so that they do not find their data in a cache.
func (s *sweeper) loop(bytes int, inPlace bool, iters, agg int) *loop {
	t, shape := s.trial(bytes, inPlace)
	// All ranks count slots by the size asked for, so that their rings are alike.
	slots := max(min(s.MaxBytes*s.depth()/max(bytes, 1), max(mostSlots, agg)), 1)
	l := &loop{group: s.group, stream: s.stream, blocking: s.Blocking, barrier: s.barrier}
	for iter := range min(iters, max(slots/agg, 1)) {
		var together [][]allsum.Call
		for i := range agg {
			steps := s.steps(t, shape, inPlace, (iter*agg+i)%slots*shape.total)
			if l.perIter = len(steps); i == 0 {
				together = steps
				continue
			}
			for step, calls := range steps {
				together[step] = append(together[step], calls...)
			}
		}
		l.ring = append(l.ring, together...)
	}
	return l
}

func (s *sweeper) barrier(ctx context.Context) error { return s.world.Do(ctx, allsum.Barrier()) }

// MostSamples bounds the iterations that are timed one by one.
const MostSamples = 1 << 16

// measure fills in all of m but the bandwidths.
func (s *sweeper) measure(ctx context.Context, m *Measure, bytes int, inPlace bool) error {
	l := s.loop(bytes, inPlace, s.Iters, s.AggIters)
	// Once through the ring, so that connections are made and pages mapped.
	if err := l.run(ctx, len(l.ring)/max(l.perIter, 1)); err != nil {
		return err
	}
	var err error
	if s.Graphs > 0 {
		err = l.inGraph(s.Iters, func() error { return s.time(ctx, m, l, s.Graphs, s.Iters*s.AggIters) })
	} else {
		err = s.time(ctx, m, l, s.Iters, s.AggIters)
	}
	if err != nil {
		return err
	}
	if s.Checks > 0 && (!inPlace || !s.program.apart) {
		m.Wrong = new(0)
	}
	for i := 0; m.Wrong != nil && i < s.Checks && *m.Wrong == 0; i++ {
		if *m.Wrong, err = s.check(ctx, bytes, inPlace); err != nil {
			return err
		}
	}
	return nil
}

// time times iterations of so many operations each.
func (s *sweeper) time(ctx context.Context, m *Measure, l *loop, iters, each int) error {
	took, err := l.time(ctx, iters, nil)
	if err != nil {
		return err
	}
	times, err := s.gather(ctx, micros(took)/float64(iters)/float64(each))
	if err != nil {
		return err
	}
	m.Micros, m.SlowestMicros = s.Average.of(times), slices.Max(times)
	m.SlowestRank = slices.Index(times, m.SlowestMicros)
	if s.sample {
		m.Samples, err = s.samples(ctx, l, iters, each)
	}
	return err
}

func (s *sweeper) gather(ctx context.Context, mine float64) ([]float64, error) {
	all := make([]float64, s.world.Size())
	return all, s.world.Do(ctx, allsum.AllGather(all, []float64{mine}))
}

func (a Average) of(times []float64) float64 {
	switch a {
	case OfRank0:
		return times[0]
	case Least:
		return slices.Min(times)
	case Most:
		return slices.Max(times)
	}
	return mean(times)
}

func mean(values []float64) float64 {
	sum := 0.0
	for _, v := range values {
		sum += v
	}
	return sum / float64(len(values))
}

// samples times iterations one by one. Each counts as on its slowest rank.
func (s *sweeper) samples(ctx context.Context, l *loop, iters, each int) (*Samples, error) {
	times := make([]float64, min(iters, MostSamples))
	if _, err := l.time(ctx, len(times), times); err != nil {
		return nil, err
	}
	times = times[s.Skip:]
	for i := range times {
		times[i] /= float64(each)
	}
	worst, err := s.gather(ctx, slices.Max(times))
	if err != nil {
		return nil, err
	}
	if err := s.world.Do(ctx, allsum.AllReduce(times, allsum.Max)); err != nil {
		return nil, err
	}
	samples := summarize(times)
	if s.PerIter {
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

// check runs one operation on fresh data, and counts wrong elements on all ranks.
func (s *sweeper) check(ctx context.Context, bytes int, inPlace bool) (int, error) {
	t, shape := s.trial(bytes, inPlace)
	steps := s.steps(t, shape, inPlace, 0)
	if err := t.Load(); err != nil {
		return 0, fmt.Errorf("writing test data: %w", err)
	}
	l := &loop{group: s.group, stream: s.stream, ring: steps, perIter: len(steps)}
	var err error
	if run := func() error { return l.run(ctx, 1) }; s.Graphs > 0 {
		err = l.inGraph(1, run)
	} else {
		err = run()
	}
	if err != nil {
		return 0, err
	}
	wrong, err := t.Wrong()
	if err != nil {
		return 0, fmt.Errorf("reading results: %w", err)
	}
	// Gathered and not summed, since a sum is among the things under test.
	all, err := s.gather(ctx, float64(wrong))
	wrong = 0
	for _, n := range all {
		wrong += int(n)
	}
	return wrong, err
}
