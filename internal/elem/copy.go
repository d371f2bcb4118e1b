package elem

import "unsafe"

// Copy copies size bytes from src to dst, which must not overlap. With stream,
// a large dst may bypass the caches; it is still in order with later stores.
func Copy(dst, src unsafe.Pointer, size int, stream bool) { best.copy(dst, src, size, stream) }

func (s kernelSet) copy(dst, src unsafe.Pointer, size int, stream bool) {
	if size < alignBytes {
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
