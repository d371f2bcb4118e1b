//go:build !purego

package elem

import "unsafe"

// Every arm64 processor that Go runs on has NEON.
func supported() []kernelSet { return []kernelSet{setGo, setNEON} }

func (r *Reduction) kernel(set kernelSet, dst unsafe.Pointer, srcs []unsafe.Pointer, from, to int, stream bool) int {
	if set == setGo {
		return from
	}
	r.neon(dst, srcs, from, to, stream)
	size := r.In.Wide().Size()
	return to - (to-from)*size%16/size // whole vectors only
}

// Arm's cores notice long runs of stores and bypass the cache by themselves.
func (kernelSet) stream(_, _ unsafe.Pointer, _ int) int { return 0 }
