// Package dl calls into C libraries without cgo. It is the only package that
// imports purego, and it does so only on Linux and without the nogpu tag.
package dl

import (
	"fmt"
	"unsafe"
)

// A Lib is a loaded shared library.
type Lib uintptr

// A Func is a C function whose arguments are integers and pointers.
type Func uintptr

// Args are the arguments of Apply. A function ignores those beyond its own.
type Args [8]uintptr

// Bind looks up each named function and stores it. It fails on one that l lacks.
func (l Lib) Bind(funcs map[string]*Func) error {
	missing := ""
	for name, f := range funcs {
		if *f = l.Lookup(name); *f == 0 && (missing == "" || name < missing) {
			missing = name
		}
	}
	if missing != "" {
		return fmt.Errorf("it has no function %s", missing)
	}
	return nil
}

// String copies the C string at addr, which may be 0.
func String(addr uintptr) string {
	if addr == 0 {
		return ""
	}
	start := *(*unsafe.Pointer)(unsafe.Pointer(&addr)) // C's memory, which no collector moves
	n := 0
	for *(*byte)(unsafe.Add(start, n)) != 0 {
		n++
	}
	return string(unsafe.Slice((*byte)(start), n))
}

// CString returns s with a final zero byte.
func CString(s string) unsafe.Pointer {
	return unsafe.Pointer(unsafe.SliceData(append([]byte(s), 0)))
}
