//go:build !go1.27 && !purego && linux && !nogpu

package dl

import "unsafe"

// Package purego copies room for 32 arguments three times, which takes longer than
// a short call of NCCL. So Apply enters C in the same way, but copies only its own 8.
// That needs a private function of the runtime, so this file is built only for the
// Go release that was tested.

// trampoline is the address of code in C's calling convention that makes the call in a frame.
var trampoline uintptr

// A frame is one call. The trampoline depends on its layout.
type frame struct {
	f    Func
	args Args
}

// The frame can lie on the stack, since nothing here calls back into Go.
//
//go:linkname cgocall runtime.cgocall
//go:noescape
func cgocall(fn uintptr, arg unsafe.Pointer) int32

// Apply is Call for the hot path. No argument may be a Go pointer, and the
// result must be C's int. It allocates nothing.
func (f Func) Apply(args *Args) uintptr {
	return uintptr(cgocall(trampoline, unsafe.Pointer(&frame{f, *args})))
}
