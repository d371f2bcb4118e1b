package kernels

import (
	_ "embed" // the PTX
	"unsafe"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/elem"
)

//go:embed move.ptx
var movePTX string

// A table is the twin of Table in move.cu.
type table struct {
	shape
	words [254]uintptr
}

// A shape is what the tasks of a launch have in common.
type shape struct{ srcs, dsts, op, divisor uint32 }

// MaxRanks is the most sources, and the most destinations, of a task.
const MaxRanks = (len(table{}.words) - 1) / 2

// Movers are the kernels that copy and reduce. The first copies, and the others
// are at the element type that they reduce.
type Movers []driver.Kernel

// LoadMovers loads the kernels.
func LoadMovers(gpu driver.GPU) (Movers, error) {
	names := []string{"copy"}
	for _, t := range elem.Types {
		names = append(names, "reduce_"+t.String())
	}
	return gpu.Load(movePTX, names...)
}

// A Batch puts tasks on a stream, in few launches. No task may write what another
// uses, until Flush.
type Batch struct {
	GPU    driver.GPU
	Movers Movers
	Stream driver.Stream

	table         table
	kernel        elem.Type
	used, longest int // words, and a task's bytes
	launched      bool
	err           error
}

// Copy copies size bytes from src to each of dsts, none of which overlaps it.
func (b *Batch) Copy(dsts []uintptr, src uintptr, size int) {
	b.add(0, shape{}, dsts, []uintptr{src}, size)
}

// Reduce combines n elements of srcs into each of dsts, to the same bits as
// elem.Reduction. A destination may equal a source.
func (b *Batch) Reduce(dsts, srcs []uintptr, n int, t elem.Type, op elem.Op) {
	s := shape{op: uint32(op)}
	if op == elem.Avg {
		s.op, s.divisor = uint32(elem.Sum), uint32(len(srcs))
	}
	b.add(t, s, dsts, srcs, n*t.Size())
}

func (b *Batch) add(kernel elem.Type, s shape, dsts, srcs []uintptr, size int) {
	if size == 0 || len(dsts) == 0 {
		return
	}
	s.srcs, s.dsts = uint32(len(srcs)), uint32(len(dsts))
	if kernel != b.kernel || s != b.table.shape || b.used+1+len(srcs)+len(dsts) > len(b.table.words) {
		b.launch()
		b.kernel, b.table.shape = kernel, s
	}
	b.table.words[b.used] = uintptr(size)
	b.used++
	b.used += copy(b.table.words[b.used:], srcs)
	b.used += copy(b.table.words[b.used:], dsts)
	b.longest = max(b.longest, size)
}

func (b *Batch) launch() {
	const ahead, mostBlocks = 4, 1 << 20 // the first as in move.cu; threads loop over what the grid does not cover
	if b.used > 0 && b.err == nil {
		perBlock := threads * unitBytes
		if b.kernel == 0 {
			perBlock *= ahead
		}
		tasks := uint32(b.used) / (1 + b.table.srcs + b.table.dsts)
		grid := driver.Grid{Blocks: [3]uint32{uint32(min(ceilDiv(b.longest, perBlock), mostBlocks)), tasks, 1}, Threads: [3]uint32{threads, 1, 1}}
		b.err = b.GPU.Launch(b.Movers[b.kernel], grid, unsafe.Slice((*byte)(unsafe.Pointer(&b.table)), unsafe.Sizeof(b.table)), b.Stream)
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
