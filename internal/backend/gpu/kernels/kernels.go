// Package kernels holds allsum's own GPU kernels, and launches them. They are
// committed as PTX, which the driver compiles, so that nothing else is needed.
//
// Its functions work only on a thread that is bound to the GPU.
package kernels

//go:generate sh generate.sh

// threads is the size of every block.
const threads = 256

// unitBytes is what a thread moves at a time, where alignment allows.
const unitBytes = 16

func ceilDiv(a, b int) int { return (a + b - 1) / b }
