package elem

import (
	"math"
	"slices"
	"unsafe"
)

// A Reduction combines vectors.
//
// Half floats accumulate in float32 across all sources and are rounded once.
// Integers wrap. Min and Max follow Go's built-ins: NaN wins, and -0 < +0.
// The result has the same bits on every processor; to that end every NaN is
// stored as the positive quiet NaN without a payload.
type Reduction struct {
	// Op is the operator. Avg sums, and leaves the division to Divisor.
	Op Op
	// In and Out are the types of the sources and of the result. They are
	// equal, or one is a half float and the other Float32.
	In, Out Type
	// Divisor, if above 1, divides the result before it is stored. Integers
	// are truncated toward zero; half floats are divided in float32.
	Divisor int
	// Stream hints that the output is large and will not be read soon, so that
	// it may bypass the caches. It is still in order with later stores.
	Stream bool
}

const (
	// pieceBytes bounds what one call of assembly reads and writes. The runtime
	// cannot preempt it, and this much takes 50 µs at 5 GB/s.
	pieceBytes = 256 << 10
	// lineBytes is the alignment that suits every vector store.
	lineBytes = 64
	// alignBytes is the least output for which it pays to align the stores.
	alignBytes = 8 << 10
	// tinyCount is the most elements for which a scalar sum beats a kernel.
	tinyCount = 2
)

// Run sets dst[i] = ((srcs[0][i] op srcs[1][i]) op srcs[2][i]) ... for i < n,
// strictly from left to right, in one pass and without allocating.
//
// There must be at least one source. The pointers need no alignment, and may be
// nil if n is 0. If In equals Out, dst may equal any of srcs; no other overlap
// with dst is allowed. One source with nothing to convert or divide is copied
// as it is, NaNs included.
func (r Reduction) Run(dst unsafe.Pointer, srcs []unsafe.Pointer, n int) {
	r.run(best, dst, srcs, n)
}

func (r *Reduction) run(set kernelSet, dst unsafe.Pointer, srcs []unsafe.Pointer, n int) {
	switch {
	case len(srcs) == 1 && r.In == r.Out && r.Divisor <= 1:
		if dst != srcs[0] {
			set.copy(dst, srcs[0], n*r.Out.Size(), r.Stream)
		}
	case n <= tinyCount && r.Op == Sum && r.In == r.Out && r.Divisor <= 1:
		// A counter or a loss: entering a kernel would cost more than the sum.
		switch r.In {
		case Float32:
			sumFloats(dst, srcs, n, math.Float32frombits(nanFloat32))
		case Float64:
			sumFloats(dst, srcs, n, math.Float64frombits(nanFloat64))
		case Int32, Uint32:
			sumIntegers[uint32](dst, srcs, n)
		case Int64, Uint64:
			sumIntegers[uint64](dst, srcs, n)
		default:
			r.piece(set, dst, srcs, 0, n, false)
		}
	case n*r.Out.Size() < alignBytes && n*r.traffic(srcs) <= pieceBytes:
		r.piece(set, dst, srcs, 0, n, false)
	default:
		r.pieces(set, dst, srcs, n)
	}
}

// sumFloats and sumIntegers are small enough to be inlined in run.
func sumFloats[T float](dst unsafe.Pointer, srcs []unsafe.Pointer, n int, nan T) {
	for offset := 0; n > 0; n-- {
		acc := *(*T)(unsafe.Add(srcs[0], offset))
		for _, src := range srcs[1:] {
			acc += *(*T)(unsafe.Add(src, offset))
		}
		if acc != acc {
			acc = nan
		}
		*(*T)(unsafe.Add(dst, offset)) = acc
		offset += int(unsafe.Sizeof(acc))
	}
}

func sumIntegers[T integer](dst unsafe.Pointer, srcs []unsafe.Pointer, n int) {
	for offset := 0; n > 0; n-- {
		var acc T
		for _, src := range srcs {
			acc += *(*T)(unsafe.Add(src, offset))
		}
		*(*T)(unsafe.Add(dst, offset)) = acc
		offset += int(unsafe.Sizeof(acc))
	}
}

// traffic returns the bytes read and written for each element.
func (r *Reduction) traffic(srcs []unsafe.Pointer) int { return len(srcs)*r.In.Size() + r.Out.Size() }

func (r *Reduction) dividesIntegers() bool { return r.Divisor > 1 && !r.Out.IsFloat() }

// pieces reduces up to dst's first line boundary, and from there in whole lines.
func (r *Reduction) pieces(set kernelSet, dst unsafe.Pointer, srcs []unsafe.Pointer, n int) {
	size, gap := r.Out.Size(), toLine(dst)
	// Bypassing the cache only costs if the output is in it anyway, or is about to be divided.
	stream := r.Stream && gap%size == 0 && !slices.Contains(srcs, dst) && !r.dividesIntegers()
	from := min(gap/size, n)
	if from > 0 {
		r.piece(set, dst, srcs, 0, from, false)
	}
	step := max(pieceBytes/r.traffic(srcs)&^(lineBytes-1), lineBytes)
	for ; from < n; from += step {
		r.piece(set, dst, srcs, from, min(from+step, n), stream)
	}
}

// piece reduces the elements [from, to). To stream, the first must start a line of dst.
// The stack check on its entry is where the runtime preempts a long reduction.
//
//go:noinline
func (r *Reduction) piece(set kernelSet, dst unsafe.Pointer, srcs []unsafe.Pointer, from, to int, stream bool) {
	if done := r.kernel(set, dst, srcs, from, to, stream); done < to {
		r.twin(dst, srcs, done, to)
	}
	if r.dividesIntegers() {
		r.divideIntegers(dst, from, to)
	}
}

// toLine returns the bytes from p to the next multiple of lineBytes.
func toLine(p unsafe.Pointer) int { return int(-uintptr(p) % lineBytes) }
