package elem

import "unsafe"

// The tag leaves out the assembly, so that the generator can import this package whatever state that is in.
//go:generate go run -C ../../tools -tags purego ./elemgen ..

// A kernelSet is the kernels for one family of instructions.
//
// Each architecture has a file that says which sets the processor supports, and
// calls the assembly through two methods. Reduction.kernel reduces a prefix of the
// elements [from, to) and returns where it stopped, which is at from if the set has no
// kernel for the reduction. kernelSet.stream copies a prefix with non-temporal
// stores and returns its size. Plain Go does the rest.
type kernelSet uint8

const (
	setGo kernelSet = iota
	setAVX2
	setAVX512
	setNEON
)

var (
	sets = supported() // slowest first
	best = sets[len(sets)-1]
)

func (s kernelSet) String() string {
	return [...]string{setGo: "go", setAVX2: "avx2", setAVX512: "avx512", setNEON: "neon"}[s]
}

// Kernels names the set of kernels in use: "avx512", "avx2", "neon" or "go".
func Kernels() string { return best.String() }

// Copy copies size bytes from src to dst, which must not overlap. With stream,
// a large dst may bypass the caches; it is still in order with later stores.
func Copy(dst, src unsafe.Pointer, size int, stream bool) { best.copy(dst, src, size, stream) }

// minStreamed is the shortest copy that may bypass the caches.
const minStreamed = 1 << 10

func (s kernelSet) copy(dst, src unsafe.Pointer, size int, stream bool) {
	if size < minStreamed || size < alignBytes && !stream {
		move(dst, src, size)
		return
	}
	const step = chunkBytes / 2
	from := 0
	if stream {
		from = toCacheLine(dst)
		move(dst, src, from)
	}
	for ; from < size; from += step {
		s.copyChunk(unsafe.Add(dst, from), unsafe.Add(src, from), min(step, size-from), stream)
	}
}

// copyChunk copies size bytes. To stream, dst must be at the start of a cache line.
// The stack check on its entry is where the runtime preempts a long copy.
//
//go:noinline
func (s kernelSet) copyChunk(dst, src unsafe.Pointer, size int, stream bool) {
	done := 0
	if stream {
		done = s.stream(dst, src, size)
	}
	if done < size {
		move(unsafe.Add(dst, done), unsafe.Add(src, done), size-done)
	}
}

func move(dst, src unsafe.Pointer, size int) {
	copy(unsafe.Slice((*byte)(dst), size), unsafe.Slice((*byte)(src), size))
}
