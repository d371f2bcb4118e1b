package driver

import (
	"encoding/binary"
	"runtime"
	"unsafe"
)

func (g *gpu) Export(addr uintptr) (h Handle, err error) {
	if g.ipcGet.Func == 0 {
		return h, g.unsupported("sharing memory between processes")
	}
	err = g.check(&g.ipcGet, g.ipcGet.Call(uintptr(unsafe.Pointer(&h)), addr))
	return h, err
}

// Import passes the handle by value, as C's calling convention has it: on arm64
// by a pointer to a copy, and on amd64 on the stack, past the six registers.
func (g *gpu) Import(h Handle) (addr uintptr, err error) {
	if g.ipcOpen.Func == 0 {
		return 0, g.unsupported("sharing memory between processes")
	}
	const lazyPeerAccess = 1
	var result uintptr
	if runtime.GOARCH == "arm64" {
		result = g.ipcOpen.Call(uintptr(unsafe.Pointer(&addr)), uintptr(unsafe.Pointer(&h)), lazyPeerAccess)
	} else {
		var w [8]uintptr
		for i := range w {
			w[i] = uintptr(binary.NativeEndian.Uint64(h[8*i:]))
		}
		result = g.ipcOpen.Call(uintptr(unsafe.Pointer(&addr)), lazyPeerAccess, 0, 0, 0, 0, w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7])
	}
	return addr, g.check(&g.ipcOpen, result)
}

func (g *gpu) Unmap(addr uintptr) error { return g.check(&g.ipcClose, g.ipcClose.Call(addr)) }
