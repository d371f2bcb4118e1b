//go:build !purego

package elem

import "unsafe"

// Every arm64 processor that Go runs on has NEON.
func supported() []kernelSet { return []kernelSet{setGo, setNEON} }

func (r *Reduction) kernel(set kernelSet, dst unsafe.Pointer, srcs []unsafe.Pointer, from, to int, stream bool) int {
	if set == setNEON && r.neon(dst, srcs, from, to, stream) {
		lanes := 16 >> r.In.Wide().Shift()
		return to - (to-from)&(lanes-1) // it does whole vectors only
	}
	return from
}

// Arm's cores notice long runs of stores and bypass the cache by themselves.
func (kernelSet) stream(_, _ unsafe.Pointer, _ int) int { return 0 }
