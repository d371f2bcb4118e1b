//go:build unix

package elem

import (
	"os"
	"runtime/debug"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// guarded returns at least size bytes between two pages that fault.
func guarded(t *testing.T, size int) []byte {
	t.Helper()
	page := os.Getpagesize()
	size = (size + page - 1) / page * page
	whole, err := unix.Mmap(-1, 0, size+2*page, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := unix.Munmap(whole); err != nil {
			t.Error(err)
		}
	})
	inner := whole[page:][:size]
	if err := unix.Mprotect(inner, unix.PROT_READ|unix.PROT_WRITE); err != nil {
		t.Fatal(err)
	}
	return inner
}

// faults reports whether f touches memory that it must not.
func faults(f func()) (faulted bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { faulted = recover() != nil }()
	f()
	return false
}

func TestNothingBeyondTheVectorsIsTouched(t *testing.T) {
	lengths := []int{0, 1, 3, 7, 8, 15, 16, 17, 31, 33, 63, 64, 65, 255, 256, 257, alignBytes, alignBytes + 5}
	src, dst := guarded(t, 17*alignBytes), guarded(t, 17*alignBytes)
	edges := map[string]func(b []byte, size int) unsafe.Pointer{
		"start": func(b []byte, _ int) unsafe.Pointer { return pointer(b) },
		"end": func(b []byte, size int) unsafe.Pointer {
			if size == 0 {
				return nil
			}
			return pointer(b[len(b)-size:])
		},
	}
	eachSet(t, func(t *testing.T, set kernelSet) {
		for _, r := range typePairs() {
			r.Stream = true
			for _, r.Op = range r.In.Ops() {
				for _, n := range lengths {
					for edge, place := range edges {
						to, from := place(dst, n*r.Out.Size()), place(src, n*r.In.Size())
						if faults(func() {
							r.run(set, to, []unsafe.Pointer{from}, n)
							r.run(set, to, []unsafe.Pointer{from, from}, n)
						}) {
							t.Fatalf("%+v of %d elements at the %s of a mapping faults", r, n, edge)
						}
					}
				}
			}
		}
	})
}
