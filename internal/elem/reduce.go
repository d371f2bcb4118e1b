package elem

import "unsafe"

// A Reduction combines vectors.
type Reduction struct {
	Op      Op   // Avg sums
	In, Out Type // equal; or one is a half float and the other Float32
	Divisor int  // if > 1, the result is divided by it before it is stored
	Stream  bool // a hint that the output is large and will not be read soon
}

// Run sets dst[i] = ((srcs[0][i] op srcs[1][i]) op srcs[2][i]) ... for i < n.
func (r Reduction) Run(dst unsafe.Pointer, srcs []unsafe.Pointer, n int) {
	r.twin(dst, srcs, 0, n)
	if r.Divisor > 1 {
		r.divideIntegers(dst, 0, n)
	}
}

// Copy copies size bytes from src to dst, which must not overlap.
func Copy(dst, src unsafe.Pointer, size int, _ bool) {
	copy(unsafe.Slice((*byte)(dst), size), unsafe.Slice((*byte)(src), size))
}

// Kernels names the set of kernels in use.
func Kernels() string { return "go" }
