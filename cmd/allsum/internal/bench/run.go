package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"slices"
	"strings"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

// Run is one rank's part. Rank 0 gives out the Setup and each Row as it has
// them. All ranks that learn how it ended return the same Ending.
func Run(ctx context.Context, cfg allsum.Config, opts Options, emit func(Event)) Ending {
	if cfg.Rank != 0 {
		emit = func(Event) {}
	}
	r := &run{Options: opts, cfg: cfg, emit: emit}
	err := r.run(ctx)
	for _, g := range slices.Backward(r.joined) {
		if _, known := errors.AsType[sharedError](err); err != nil && !known {
			g.Abort(err)
		}
		err = cmp.Or(err, g.Close())
	}
	return r.ending(err)
}

// A sharedError is one that all ranks have found together.
type sharedError struct{ error }

func (e sharedError) Unwrap() error { return e.error }

type run struct {
	Options
	cfg     allsum.Config
	emit    func(Event)
	joined  []*allsum.Group
	library string // nccl or rccl, if it is used

	end      Ending
	busSum   float64
	measures int
}

// facts are what ranks tell each other before they measure.
type facts struct {
	Plan     string
	Sample   bool
	Hardware bool
	Room     int    // bytes that this rank can use
	Trouble  string // why it has no GPU
	Library  string // NCCL's version
	Device   Device
}

func (r *run) run(ctx context.Context) error {
	// The ranks meet without GPUs first, so that they agree on whether to use them.
	world, err := r.join(ctx, r.cfg)
	if err != nil {
		return err
	}
	mine := r.facts(world)
	all, err := share(ctx, world, mine)
	if err != nil {
		return err
	}
	if plans, camps := fault.Camps(numbers(len(all)), func(i int) string { return all[i].Plan }); len(plans) > 1 {
		return sharedError{fmt.Errorf("%s and %s were given different flags or NCCL_TESTS variables", lists.Ranks(camps[0]), lists.Ranks(camps[1]))}
	}
	if r.NeedsNCCL() != "" {
		r.Backend = NCCL
	}
	if r.Backend == NCCL || r.Backend == Auto && r.Buffers != Slice && slices.ContainsFunc(all, func(f facts) bool { return f.Hardware }) {
		r.Buffers = Array
		if world, all, err = r.moveToGPU(ctx, world, mine); err != nil {
			return err
		}
	} else {
		r.Backend, r.Buffers = CPU, cmp.Or(r.Buffers, Slice)
	}
	return r.measure(ctx, world, all)
}

func (r *run) join(ctx context.Context, cfg allsum.Config) (*allsum.Group, error) {
	g, err := allsum.Join(ctx, cfg)
	if err == nil {
		r.joined = append(r.joined, g)
	}
	return g, err
}

func numbers(n int) []int {
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	return all
}

func (r *run) facts(g *allsum.Group) facts {
	neighbours := 0
	for rank := range g.Size() {
		if g.Host(rank) == g.Host(g.Rank()) {
			neighbours++
		}
	}
	f := facts{Plan: fmt.Sprint(r.Plan), Sample: r.Sample || r.PerIter, Room: int(shm.HostMemory() / uint64(neighbours))}
	f.Hardware, _ = gpu.Hardware()
	f.Device = Device{Rank: g.Rank(), Group: r.Split.color(g.Rank()), PID: os.Getpid(), Bus: CPU, Model: "CPU, " + elem.Kernels() + " kernels"}
	f.Device.Host, _ = os.Hostname() // without one, the column is empty
	return f
}

func share(ctx context.Context, g *allsum.Group, mine facts) ([]facts, error) {
	text, _ := json.Marshal(mine) // it holds nothing that JSON cannot
	var texts [][]byte
	if err := g.Do(ctx, allsum.AllGatherBytes(&texts, text)); err != nil {
		return nil, err
	}
	all := make([]facts, len(texts))
	for rank, text := range texts {
		if err := json.Unmarshal(text, &all[rank]); err != nil {
			return nil, fmt.Errorf("rank %d is no allsum bench of this version: %w", rank, err)
		}
	}
	return all, nil
}

// roomPerByte is the memory wanted for each byte of the largest size: dst, src,
// and as much again for everything else.
const roomPerByte = 3

func (r *run) measure(ctx context.Context, world *allsum.Group, all []facts) error {
	setup := &Setup{Program: r.Program, Backend: cmp.Or(r.library, r.Backend), Buffers: r.Buffers, StartedBy: r.StartedBy, Library: all[0].Library}
	s := &sweeper{Plan: r.Plan, program: find(r.Program), world: world, group: world, row: r.row, roots: len(all)}
	groups := map[int]int{} // their sizes, by color
	for rank, f := range all {
		setup.Devices = append(setup.Devices, f.Device)
		groups[r.Split.color(rank)]++
		s.sample, s.MaxBytes = s.sample || f.Sample, min(s.MaxBytes, f.Room/roomPerByte/r.depth())
	}
	for _, size := range groups {
		if s.roots = min(s.roots, size); r.Program == hypercube && bits.OnesCount(uint(size)) != 1 {
			r.end.Skipped = "hypercube needs groups whose size is a power of two"
		}
	}
	s.shown, setup.MaxBytes = groups[r.Split.color(0)], s.MaxBytes
	switch {
	case s.MaxBytes < s.MinBytes:
		return sharedError{fmt.Errorf("there is memory for sizes up to %d bytes, and the first is %d", s.MaxBytes, s.MinBytes)}
	case s.program.kind.Rooted() && r.Root >= s.roots:
		return sharedError{fmt.Errorf("%w: there is no root %d in a group of %d", allsum.ErrConfig, r.Root, s.roots)}
	}
	if r.emit(Event{Setup: setup}); r.end.Skipped != "" {
		return nil
	}
	if len(groups) > 1 {
		var err error
		if s.group, err = world.Split(ctx, r.Split.color(world.Rank()), 0); err != nil {
			return err
		}
	}
	transports := s.group.Transports
	if r.Backend == NCCL {
		var err error
		if s.stream, err = gpu.NewStream(ctx, s.group); err != nil {
			return err
		}
		transports = s.stream.Transports
	}
	if err := s.run(ctx); err != nil {
		return err
	}
	var used [][]byte
	if err := world.Do(ctx, allsum.AllGatherBytes(&used, []byte(strings.Join(transports(), " ")))); err != nil {
		return err
	}
	for _, names := range used {
		r.end.Transports = append(r.end.Transports, strings.Fields(string(names))...)
	}
	r.end.Transports = lists.Distinct(r.end.Transports)
	return nil
}

func (r *run) row(row Row) {
	for _, m := range row.measures() {
		if r.busSum, r.measures = r.busSum+m.BusBW, r.measures+1; m.Wrong != nil && *m.Wrong > 0 {
			r.end.FailedChecks++
		}
	}
	r.emit(Event{Row: &row})
}

func (r *run) ending(err error) Ending {
	e := r.end
	e.BusBW = r.busSum / float64(max(r.measures, 1))
	e.TooSlow = err == nil && e.BusBW < 0.9*r.MinBW
	if err != nil {
		e.Error = err.Error()
	}
	if verdict, ok := errors.AsType[*allsum.Error](err); ok {
		e.Culprits = verdict.Culprits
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
