//go:build purego || !(amd64 || arm64)

package elem

import "unsafe"

func supported() []kernelSet { return []kernelSet{setGo} }

func (*Reduction) kernel(_ kernelSet, _ unsafe.Pointer, _ []unsafe.Pointer, from, _ int, _ bool) int {
	return from
}

func (kernelSet) stream(_, _ unsafe.Pointer, _ int) int { return 0 }
