// Package bench times collectives as nccl-tests does, on any backend, and
// writes its table and its JSON. The ranks measure through the public API, and
// emit Events. A Display shows those as they come, and collects them in a Report,
// which can be written in several forms.
package bench

import (
	"iter"

	"github.com/allsum-go/allsum/internal/elem"
)

// The backends, and the kinds of buffer.
const (
	Auto = "auto"
	CPU  = "cpu"
	NCCL = "nccl"

	Slice = "slice"
	Array = "array"
)

// Options say what one rank is to do.
type Options struct {
	Plan
	Library   string // NCCL's file
	Device    int    // the GPU's index; if negative, it follows from the local rank
	Sample    bool   // time each iteration too, in a pass of its own; all ranks do so if any is told to
	StartedBy string // what started the rank, for the report
}

// A Plan is the options on which all ranks must agree.
type Plan struct {
	Program string // a name from Programs
	Backend string
	Buffers string // empty: Array on a GPU, and otherwise Slice

	Sweep
	Types []elem.Type
	Ops   []elem.Op
	Root  int // a rank, or EachRoot

	Iters    int
	AggIters int // operations in each iteration, issued together
	Cycles   int // 0: for ever
	Blocking Blocking
	Average  Average
	Skip     int // leading iterations left out of the samples

	Split  Split
	Spread float64 // how uneven alltoallv is, from 0 to 1
}

// A Sweep is the part of a Plan that a report saves under "sweep".
type Sweep struct {
	Threads    int     `json:"nthreads"` // -t and -g, which only a launcher uses; a rank has 1 and 1
	GPUs       int     `json:"ngpus"`
	MinBytes   int     `json:"min_bytes"`
	MaxBytes   int     `json:"max_bytes"`
	StepBytes  int     `json:"step_bytes"`
	StepFactor int     `json:"step_factor"` // above 1, it replaces StepBytes
	Warmups    int     `json:"warmup_iterations"`
	Checks     int     `json:"checks"`
	Unalign    int     `json:"unalign"`                  // elements by which the buffers are shifted
	PerIter    bool    `json:"per_iter_timing"`          // report each iteration's time
	MinBW      float64 `json:"min_bw"`                   // the least mean bus bandwidth that passes, in GB/s; if negative, any does
	Graphs     int     `json:"graph_launches,omitempty"` // if above 0, the iterations run as a graph, launched so often
	Register   bool    `json:"registered,omitempty"`     // the buffers are registered with NCCL
}

// needsNCCL names what, if anything, in the plan only NCCL can do.
func (p *Plan) needsNCCL() string {
	switch {
	case p.Graphs > 0:
		return "graphs"
	case p.Register:
		return "registered buffers"
	case p.Types[0].Info().OnlyNCCL:
		return "the fp8 types"
	}
	return ""
}

// EachRoot is the Root that gives each rank a turn.
const EachRoot = -1

// Blocking says what follows each iteration. The numbers are those of -z.
type Blocking int

// The ways to block. Since Do always waits, BackToBack and Wait differ only on a stream.
const (
	BackToBack Blocking = iota
	TimedBarrier
	Wait
	UntimedBarrier
)

// Average says how the ranks' times are combined. The numbers are those of -a.
type Average int

// The ways to combine times.
const (
	AverageRank0 Average = iota
	AverageMean
	AverageMin
	AverageMax
)

// sizes yields the sizes of a sweep, in bytes.
// isTooSlow reports whether a mean bus bandwidth misses MinBW. As in nccl-tests, 10% less is enough.
func (p *Plan) isTooSlow(busBW float64) bool { return busBW < 0.9*p.MinBW }

func (p *Plan) sizes() iter.Seq[int] { return sizes(p.MinBytes, p.MaxBytes, p.StepBytes, p.StepFactor) }

func sizes(size, last, step, factor int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for size <= last && yield(size) {
			switch {
			case factor > 1 && size <= last/factor:
				size = max(size*factor, 1)
			case factor <= 1 && step > 0:
				size += step
			default:
				return
			}
		}
	}
}
