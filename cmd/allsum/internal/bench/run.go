package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"slices"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/procinfo"
	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
	"github.com/allsum-go/allsum/internal/wire"
)

// Run is one rank's part of a benchmark. Rank 0 emits the Setup, and each Row as soon as it
// is measured. All ranks that learn how the run ended return the same Ending.
func Run(ctx context.Context, cfg allsum.Config, opts Options, emit func(Event)) Ending {
	if cfg.Rank != 0 {
		emit = func(Event) {}
	}
	r := &runner{Options: opts, cfg: cfg, emit: emit}
	err := r.run(ctx)
	progressing := !r.pace.overdue(time.Now())
	for _, g := range slices.Backward(r.joined) {
		if _, allKnow := errors.AsType[sharedError](err); err != nil && !allKnow {
			g.Abort(err)
		}
		err = cmp.Or(err, g.Close())
	}
	if verdict, ok := errors.AsType[*fault.Fault](err); ok && verdict.Reason == fault.Canceled && r.Cycles == 0 && progressing {
		r.end.Stopped = true
		err = nil
	}
	return r.ending(err)
}

// A sharedError is one that every rank finds by itself, so that no rank needs to abort the job.
type sharedError struct{ error }

func (e sharedError) Unwrap() error { return e.error }

// A runner is one rank's state during Run.
type runner struct {
	Options
	cfg     allsum.Config
	emit    func(Event)
	joined  []*allsum.Group
	library string // nccl or rccl, if it is used

	end      Ending
	busSum   float64 // of the bus bandwidths of all measures
	measures int
	pace     pace
}

// A rankInfo is what a rank tells the others before they measure.
type rankInfo struct {
	Plan     string
	Sample   bool
	HasGPU   bool   // its host has one, whether or not it works
	Memory   int    // bytes that it can use
	GPU      string // the same for ranks that share one
	GPUError string // why it cannot open its GPU
	Library  string // NCCL's version
	Device   Device
}

func (r *runner) run(ctx context.Context) error {
	// The ranks join without GPUs first, so that they can agree on whether to use them.
	world, err := r.join(ctx, r.cfg)
	if err != nil {
		return err
	}
	mine := r.rankInfo(world)
	all, err := allGather(ctx, world, mine)
	if err != nil {
		return err
	}
	if _, ranks := lists.GroupIndexes(all, func(info rankInfo) string { return info.Plan }); len(ranks) > 1 {
		return sharedError{fmt.Errorf("%s and %s were given different flags or NCCL_TESTS variables", lists.Ranks(ranks[0]), lists.Ranks(ranks[1]))}
	}
	if r.needsNCCL() != "" {
		r.Backend = NCCL
	}
	anyGPU := slices.ContainsFunc(all, func(info rankInfo) bool { return info.HasGPU })
	if r.Backend == NCCL || r.Backend == Auto && r.Buffers != Slice && anyGPU {
		r.Buffers = Array
		world, all, err = r.moveToGPU(ctx, world, mine)
		if err != nil {
			return err
		}
	} else {
		r.Backend = CPU
		r.Buffers = cmp.Or(r.Buffers, Slice)
	}
	return r.measure(ctx, world, all)
}

func (r *runner) join(ctx context.Context, cfg allsum.Config) (*allsum.Group, error) {
	g, err := allsum.Join(ctx, cfg)
	if err == nil {
		r.joined = append(r.joined, g)
	}
	return g, err
}

// localRanks returns how many ranks this host has.
func localRanks(g *allsum.Group) (n int) {
	for rank := range g.Size() {
		if g.Host(rank) == g.Host(g.Rank()) {
			n++
		}
	}
	return n
}

func (r *runner) rankInfo(g *allsum.Group) rankInfo {
	info := rankInfo{
		Plan:   fmt.Sprint(r.Plan),
		Sample: r.Sample || r.PerIter,
		Memory: int(procinfo.Memory() / uint64(localRanks(g))),
		Device: Device{Rank: g.Rank(), Group: r.Split.color(g.Rank()), PID: os.Getpid(), Bus: CPU, Model: "CPU, " + elem.Kernels() + " kernels"},
	}
	info.HasGPU, _ = gpu.Hardware()
	info.Device.Host, _ = os.Hostname() // without one, the column is empty
	return info
}

// allGather returns every rank's value.
func allGather[T any](ctx context.Context, g *allsum.Group, mine T) ([]T, error) {
	return wire.AllGather(func(message []byte) (all [][]byte, err error) {
		err = g.Do(ctx, allsum.AllGatherBytes(&all, message))
		return all, err
	}, mine)
}

// memoryPerByte is the memory needed for each byte of the largest size: one for
// dst, one for src, and one for everything else.
const memoryPerByte = 3

// measure emits the Setup, and then runs the benchmark.
func (r *runner) measure(ctx context.Context, world *allsum.Group, all []rankInfo) (err error) {
	b := &benchmark{Plan: r.Plan, program: find(r.Program), world: world, group: world, emit: r.addRow, roots: len(all)}
	setup := &Setup{Program: r.Program, Backend: cmp.Or(r.library, r.Backend), Buffers: r.Buffers, StartedBy: r.StartedBy, Library: all[0].Library}
	for _, info := range all {
		setup.Devices = append(setup.Devices, info.Device)
		b.sample = b.sample || info.Sample
		b.MaxBytes = min(b.MaxBytes, info.Memory/memoryPerByte/r.depth())
	}
	setup.MaxBytes = b.MaxBytes
	_, groups := lists.GroupBy(lists.UpTo(len(all)), r.Split.color)
	b.shownSize = len(groups[0])
	for _, ranks := range groups {
		b.roots = min(b.roots, len(ranks))
		if r.Program == hypercube && bits.OnesCount(uint(len(ranks))) != 1 {
			r.end.Skipped = "hypercube needs groups whose size is a power of two"
		}
	}
	switch {
	case b.MaxBytes < b.MinBytes:
		return sharedError{fmt.Errorf("there is memory for sizes up to %d bytes, and the first is %d", b.MaxBytes, b.MinBytes)}
	case b.program.kind.Rooted() && r.Root >= b.roots:
		return sharedError{fmt.Errorf("%w: there is no root %d in a group of %d", allsum.ErrConfig, r.Root, b.roots)}
	}
	r.emit(Event{Setup: setup})
	if r.end.Skipped != "" {
		return nil
	}

	if len(groups) > 1 {
		b.group, err = world.Split(ctx, r.Split.color(world.Rank()), 0)
		if err != nil {
			return err
		}
	}
	transports := b.group.Transports
	if r.Backend == NCCL {
		b.stream, err = gpu.NewStream(ctx, b.group)
		if err != nil {
			return err
		}
		transports = b.stream.Transports
	}
	r.pace.lastRow = time.Now()
	if err := b.run(ctx); err != nil {
		r.end.Transports = transports() // only this rank's, since the job has ended
		return err
	}
	used, err := allGather(ctx, world, transports())
	r.end.Transports = lists.Distinct(slices.Concat(used...))
	if err == nil && len(groups) == 1 {
		r.end.RatedBusBW, err = r.ratedBusBW(ctx, world, b.program)
	}
	return err
}

func (r *runner) addRow(row Row) {
	r.pace.noteRow(time.Now())
	for _, m := range row.Measures() {
		r.busSum += m.BusBW
		r.measures++
		if m.wrong() > 0 {
			r.end.FailedChecks++
		}
	}
	r.emit(Event{Row: &row})
}

func (r *runner) ending(err error) Ending {
	e := r.end
	e.BusBW = r.busSum / float64(max(r.measures, 1))
	e.TooSlow = err == nil && r.isTooSlow(e.BusBW)
	if err != nil {
		e.Fault = &fault.Fault{Reason: fault.Failed, Code: fault.CodeOf(err), Text: err.Error()}
	}
	if verdict, ok := errors.AsType[*fault.Fault](err); ok {
		e.Fault.Reason = verdict.Reason
	}
	if callErr, ok := errors.AsType[*allsum.Error](err); ok {
		e.Fault.Culprits = callErr.Culprits
	}
	switch {
	case errors.Is(err, allsum.ErrConfig):
		e.Code = 64
	case e.FailedChecks > 0:
		e.Code = 3
	case errors.Is(err, gpu.ErrUnavailable):
		e.Code = 2
	case err != nil || e.TooSlow:
		e.Code = 1
	}
	return e
}
