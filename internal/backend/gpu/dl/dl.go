// Package dl calls into C libraries without cgo. It is the only package that
// imports purego, and it does so only on Linux and without the nogpu tag.
package dl

import (
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Lib is a loaded shared library.
type Lib uintptr

// A Func is a C function whose arguments are integers and pointers.
type Func uintptr

// Args are the arguments of Apply. A function ignores those beyond its own.
type Args [8]uintptr

// Bind looks up each named function and stores it. It fails if l lacks one.
func (l Lib) Bind(funcs map[string]*Func) error {
	var missing []string
	for name, f := range funcs {
		*f = l.Lookup(name)
		if *f == 0 {
			missing = append(missing, name)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("it has no function %s", slices.Min(missing))
	}
	return nil
}

// String copies the C string at addr, which may be 0.
func String(addr uintptr) string {
	return unix.BytePtrToString(*(**byte)(unsafe.Pointer(&addr))) // C's memory, which Go never moves
}

// CString returns s with a final zero byte.
func CString(s string) unsafe.Pointer {
	return unsafe.Pointer(unsafe.SliceData(append([]byte(s), 0)))
}
