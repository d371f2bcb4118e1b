// Package bench times collectives as nccl-tests does, on any backend, and
// writes its table and its JSON. Ranks measure, through the public API, and
// give out Events; a Report collects those, and the writers render it.
package bench

import (
	"iter"
	"slices"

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
	Device    int    // the GPU's index; if negative, the local rank chooses
	Sample    bool   // time each iteration too, in a pass of its own; one rank's wish is enough
	StartedBy string
}

// A Plan is the options on which all ranks must agree.
type Plan struct {
	Program string // a name from Programs
	Backend string
	Buffers string // empty: Array on a GPU, and otherwise Slice

	MinBytes, MaxBytes    int
	StepBytes, StepFactor int // a factor above 1 counts
	Types                 []elem.Type
	Ops                   []elem.Op
	Root                  int // or EachRoot

	Iters    int
	AggIters int // operations in each iteration, issued together
	Warmups  int
	Cycles   int // 0: for ever
	Checks   int
	Blocking Blocking
	Average  Average
	Graphs   int  // if above 0, the iterations are captured in a graph, which is launched so often
	Register bool // the buffers are registered with NCCL
	Unalign  int  // elements by which the buffers are shifted
	PerIter  bool // report each iteration's time
	Skip     int  // leading iterations left out of the samples

	Split  Split
	Spread float64 // how uneven alltoallv is, from 0 to 1
	MinBW  float64 // if negative, there is no such check
}

// NeedsNCCL names what, if anything, in the plan only NCCL can do.
func (p *Plan) NeedsNCCL() string {
	switch {
	case p.Graphs > 0:
		return "graphs"
	case p.Register:
		return "registered buffers"
	case slices.Contains(float8Types, p.Types[0]):
		return "the fp8 types"
	}
	return ""
}

// EachRoot is the Root that gives each rank a turn.
const EachRoot = -1

// Blocking says what follows each iteration. The numbers are those of -z.
type Blocking int

// The ways to block. As Do waits, the first and the third differ only on a stream.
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
	OfRank0 Average = iota
	Mean
	Least
	Most
)

// sizes yields the sizes of a sweep, in bytes.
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
