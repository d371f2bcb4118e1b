//go:build !purego

package elem

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

func supported() []kernelSet {
	x := &cpu.X86
	switch {
	case !x.HasAVX2 || !x.HasF16C:
		return []kernelSet{setGo}
	case !x.HasAVX512F || !x.HasAVX512BW || !x.HasAVX512DQ || !x.HasAVX512VL || !x.HasBMI2:
		return []kernelSet{setGo, setAVX2}
	}
	return []kernelSet{setGo, setAVX2, setAVX512}
}

func (r *Reduction) kernel(set kernelSet, dst unsafe.Pointer, srcs []unsafe.Pointer, from, to int, stream bool) int {
	switch set {
	case setAVX512:
		if r.avx512(dst, srcs, from, to, stream) {
			return to
		}
	case setAVX2:
		if r.avx2(dst, srcs, from, to, stream) {
			lanes := 32 >> r.In.Wide().Shift()
			return to - (to-from)&(lanes-1) // it does whole vectors only
		}
	}
	return from
}

func (s kernelSet) stream(dst, src unsafe.Pointer, size int) int {
	size &^= 255 // the kernels take a positive multiple of 256
	switch {
	case size == 0 || s == setGo:
		return 0
	case s == setAVX512:
		avx512Stream(dst, src, size)
	default:
		avx2Stream(dst, src, size)
	}
	return size
}
