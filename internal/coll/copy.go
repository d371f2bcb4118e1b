package coll

import "unsafe"

// copyStep bounds one use of the built-in copy, which the runtime cannot preempt. A
// garbage collection would wait for it with all other goroutines stopped, the monitor's too.
// From this size on, the built-in copy is as fast as it gets.
const copyStep = 2 << 20

// Copy is the built-in copy, for bytes whose number the user chooses. They may overlap.
func Copy(dst, src []byte) int {
	n := min(len(dst), len(src))
	if n <= copyStep {
		return copy(dst, src)
	}
	dstStartsInSrc := uintptr(unsafe.Pointer(&dst[0]))-uintptr(unsafe.Pointer(&src[0])) < uintptr(n)
	for done := 0; done < n; done += copyStep {
		from, to := done, min(done+copyStep, n)
		if dstStartsInSrc { // go backwards
			from, to = n-to, n-from
		}
		copyRange(dst, src, from, to)
	}
	return n
}

// The stack check on the entry of copyRange is where the runtime preempts a long copy.
//
//go:noinline
func copyRange(dst, src []byte, from, to int) { copy(dst[from:to], src[from:to]) }
