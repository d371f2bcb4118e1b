//go:build linux && !nogpu && !purego

package dl

import "unsafe"

// Purego copies room for 32 arguments three times over, which costs more than
// NCCL takes for a short call. So Apply enters C the same way, with only its own.

// trampoline is the address of code in C's calling convention that carries out a frame.
var trampoline uintptr

// A frame's layout is known to the trampoline.
type frame struct {
	f    Func
	args Args
}

// The runtime has promised to keep this, and purego relies on it too. The frame
// can lie on the stack, since nothing here calls back into Go.
//
//go:linkname cgocall runtime.cgocall
//go:noescape
func cgocall(fn uintptr, arg unsafe.Pointer) int32

// Apply is Call for the hot path: for arguments among which is no Go pointer, and
// a result that is C's int. It allocates nothing.
func (f Func) Apply(args *Args) uintptr {
	return uintptr(cgocall(trampoline, unsafe.Pointer(&frame{f, *args})))
}
