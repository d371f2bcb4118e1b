package kernels

import (
	"cmp"
	_ "embed" // the PTX
	"errors"
	"fmt"
	"slices"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/elem"
)

//go:embed move.ptx
var movePTX string

// A table is the parameter of a launch. It has the layout of Table in move.cu.
type table struct {
	shape
	words [254]uintptr
}

// A shape is what the tasks of a launch have in common.
type shape struct{ srcs, dsts, op, divisor uint32 }

// MaxRanks is the most sources, and the most destinations, of a task.
const MaxRanks = (len(table{}.words) - 1) / 2

// Movers are the kernels that copy and reduce. The index of one that reduces is
// its element type, and that of the one that copies is copyKernel.
type Movers []driver.Kernel

const copyKernel elem.Type = 0

// LoadMovers loads the kernels. A type that has none gets the one that copies, only to
// keep the indexes right: Reduce refuses such a type.
func LoadMovers(gpu driver.GPU) (Movers, error) {
	names := slices.Repeat([]string{"copy"}, int(slices.Max(elem.Types))+1)
	for _, t := range elem.Types {
		if t.Info().CUDA != "" {
			names[t] = "reduce_" + t.String()
		}
	}
	return gpu.Load(movePTX, names...)
}

// A Batch puts tasks on a stream, in few launches. Until Flush, no task may
// write to memory that another task reads or writes.
type Batch struct {
	GPU    driver.GPU
	Movers Movers
	Stream driver.Stream

	// The tasks that wait for the next launch.
	table   table
	kernel  elem.Type // an index in Movers
	used    int       // words of the table
	longest int       // bytes in the longest task

	launched bool
	err      error
}

// Copy copies size bytes from src to each of dsts, none of which overlaps it.
func (b *Batch) Copy(dsts []uintptr, src uintptr, size int) {
	b.add(copyKernel, shape{}, dsts, []uintptr{src}, size)
}

// Reduce combines n elements of srcs into each of dsts, to the same bits as
// elem.Reduction. A destination may equal a source. If there is no kernel for
// the type and the operator, Flush returns an error that matches errors.ErrUnsupported.
func (b *Batch) Reduce(dsts, srcs []uintptr, n int, t elem.Type, op elem.Op) {
	if !op.InCUDA(t) {
		b.err = cmp.Or(b.err, fmt.Errorf("%w: allsum has no GPU kernel for the %v of %v", errors.ErrUnsupported, op, t))
		return
	}
	s := shape{op: uint32(op.Step())}
	if op == elem.Avg {
		s.divisor = uint32(len(srcs))
	}
	b.add(op.KernelType(t), s, dsts, srcs, n*t.Size())
}

func (b *Batch) add(kernel elem.Type, s shape, dsts, srcs []uintptr, size int) {
	if size == 0 || len(dsts) == 0 {
		return
	}
	s.srcs, s.dsts = uint32(len(srcs)), uint32(len(dsts))
	full := b.used+1+len(srcs)+len(dsts) > len(b.table.words)
	if full || kernel != b.kernel || s != b.table.shape {
		b.launch()
		b.kernel = kernel
		b.table.shape = s
	}
	b.table.words[b.used] = uintptr(size)
	b.used++
	b.used += copy(b.table.words[b.used:], srcs)
	b.used += copy(b.table.words[b.used:], dsts)
	b.longest = max(b.longest, size)
}

const (
	loadsAhead = 4       // Ahead in move.cu
	maxBlocks  = 1 << 20 // for one task; the threads loop over what the grid does not cover
)

func (b *Batch) launch() {
	if b.used > 0 && b.err == nil {
		perBlock := threads * unitBytes
		if b.kernel == copyKernel {
			perBlock *= loadsAhead
		}
		blocks := uint32(min(ceilDiv(b.longest, perBlock), maxBlocks))
		tasks := uint32(b.used) / (1 + b.table.srcs + b.table.dsts)
		grid := driver.Grid{Blocks: [3]uint32{blocks, tasks, 1}, Threads: [3]uint32{threads, 1, 1}}
		params := bytesOf(&b.table)
		b.err = b.GPU.Launch(b.Movers[b.kernel], grid, params, b.Stream)
		b.launched = true
	}
	b.used, b.longest = 0, 0
}

// Flush launches what is left, and reports whether anything was launched since
// the last Flush.
func (b *Batch) Flush() (launched bool, err error) {
	b.launch()
	launched, err = b.launched, b.err
	b.launched, b.err = false, nil
	return launched, err
}
