package elem

import (
	"math"
	"slices"
	"unsafe"
)

// A Reduction combines vectors.
//
// Half floats accumulate in float32 across all sources and are rounded once.
// Integers wrap. Min and Max follow Go's built-ins: any NaN gives a NaN, and -0 < +0.
// Complex numbers are summed and divided part by part.
// The result has the same bits on every processor; to that end every NaN is
// stored as the positive quiet NaN without a payload.
type Reduction struct {
	// Op is the operator, which must fit In. Avg sums, and leaves the division to Divisor.
	Op Op
	// In and Out are the types of the sources and of the result. They are
	// equal, or one is a half float and the other Float32.
	In, Out Type
	// Divisor, if above 1, divides the result before it is stored. Integers
	// are truncated toward zero; half floats are divided in float32. Bools and
	// the products of complex numbers cannot be divided.
	Divisor int
	// Stream hints that the output is large and will not be read soon, so that
	// it may bypass the caches. It is still in order with later stores.
	Stream bool
}

const (
	// chunkBytes bounds what one call of assembly reads and writes. The runtime
	// cannot preempt it, and this much takes 50 µs at 5 GB/s.
	chunkBytes = 256 << 10
	// cacheLine is the bytes in a cache line, an alignment that suits every vector store.
	cacheLine = 64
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
// as it is, NaNs included. Run panics if it must apply an operator that does not fit the type.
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
		// Programs often sum one counter or one loss. Calling a kernel would cost more than that.
		switch r.In {
		case Float32:
			sumFloats(dst, srcs, n, math.Float32frombits(nanFloat32))
		case Float64:
			sumFloats(dst, srcs, n, math.Float64frombits(nanFloat64))
		case Int32, Uint32:
			sumIntegers[uint32](dst, srcs, n)
		case Int64, Uint64:
			sumIntegers[uint64](dst, srcs, n)
		case Complex64, Complex128:
			r.runAsKernelType(set, dst, srcs, n)
		default:
			r.chunk(set, dst, srcs, 0, n, false)
		}
	case r.Op.KernelType(r.In) != r.In:
		r.runAsKernelType(set, dst, srcs, n)
	case n*r.Out.Size() < alignBytes && n*r.bytesPerElement(srcs) <= chunkBytes:
		r.chunk(set, dst, srcs, 0, n, false)
	default:
		r.chunks(set, dst, srcs, n)
	}
}

// runAsKernelType reduces the same memory as elements of the operator's KernelType.
func (r *Reduction) runAsKernelType(set kernelSet, dst unsafe.Pointer, srcs []unsafe.Pointer, n int) {
	as := *r
	as.In = r.Op.KernelType(r.In)
	as.Out = as.In
	as.run(set, dst, srcs, n*r.In.Size()>>as.In.Shift())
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

// bytesPerElement returns the bytes read and written for each element.
func (r *Reduction) bytesPerElement(srcs []unsafe.Pointer) int {
	return len(srcs)*r.In.Size() + r.Out.Size()
}

func (r *Reduction) dividesIntegers() bool { return r.Divisor > 1 && !r.Out.IsFloat() }

// chunks reduces the elements before the first cache line that starts in dst, and then the
// rest in chunks of whole cache lines.
func (r *Reduction) chunks(set kernelSet, dst unsafe.Pointer, srcs []unsafe.Pointer, n int) {
	size := r.Out.Size()
	gap := toCacheLine(dst)
	// Bypassing the cache is a loss if dst is read as a source, or is read again to be divided.
	stream := r.Stream && gap%size == 0 && !slices.Contains(srcs, dst) && !r.dividesIntegers()
	from := min(gap/size, n)
	if from > 0 {
		r.chunk(set, dst, srcs, 0, from, false)
	}
	step := max(chunkBytes/r.bytesPerElement(srcs)&^(cacheLine-1), cacheLine)
	for ; from < n; from += step {
		r.chunk(set, dst, srcs, from, min(from+step, n), stream)
	}
}

// chunk reduces the elements [from, to). To stream, the first must be at the start of a cache line in dst.
// The stack check on its entry is where the runtime preempts a long reduction.
//
//go:noinline
func (r *Reduction) chunk(set kernelSet, dst unsafe.Pointer, srcs []unsafe.Pointer, from, to int, stream bool) {
	if done := r.kernel(set, dst, srcs, from, to, stream); done < to {
		r.twin(dst, srcs, done, to)
	}
	if r.dividesIntegers() {
		r.divideIntegers(dst, from, to)
	}
}

// toCacheLine returns the bytes from p to the next multiple of cacheLine.
func toCacheLine(p unsafe.Pointer) int { return int(-uintptr(p) % cacheLine) }
