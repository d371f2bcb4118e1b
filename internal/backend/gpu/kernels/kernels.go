// Package kernels holds allsum's own GPU kernels, and launches them. They are
// committed as PTX, which the driver compiles, so that nothing else is needed.
//
// Its functions work only on a thread that is bound to the GPU.
package kernels

import (
	"unsafe"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
)

//go:generate sh generate.sh

// threads is the size of every block.
const threads = 256

// unitBytes is what a thread moves at a time, where alignment allows.
const unitBytes = 16

// enoughBlocks fill any GPU.
const enoughBlocks = 4096

func gridOf(blocks int) driver.Grid {
	return driver.Grid{Blocks: [3]uint32{uint32(blocks), 1, 1}, Threads: [3]uint32{threads, 1, 1}}
}

// bytesOf returns the memory of a kernel's argument or result.
func bytesOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
