//go:build wheel

// Core is the Python extension allsum._core, and allsum's only use of cgo. The wheel's
// builder compiles it with -buildmode=c-shared. Without the tag wheel it is left out,
// since only Python can load it.
package main

// #include <stdlib.h>
// #include "module.h"
import "C"

import (
	"unsafe"

	"github.com/allsum-go/allsum/python/internal/bridge"
)

//export allsum_invoke
func allsum_invoke(in *C.struct_invocation) {
	request := bridge.Request{
		Function:        unsafe.String((*byte)(unsafe.Pointer(in.function)), in.function_size),
		Handle:          int64(in.handle),
		Data:            unsafe.Slice((*byte)(unsafe.Pointer(in.data)), in.data_size),
		InSignalHandler: bool(in.in_signal_handler),
	}
	if in.on_main_thread {
		request.Interrupt = runSignalHandlers
	}
	reply := bridge.Invoke(&request)
	in.number = C.longlong(reply.Number)
	if reply.JSON != nil {
		in.json = (*C.char)(C.CBytes(reply.JSON))
		in.json_size = C.ssize_t(len(reply.JSON))
	}
}

func runSignalHandlers() error {
	if C.allsum_run_signal_handlers() {
		return bridge.ErrSignal
	}
	return nil
}

func main() {}
