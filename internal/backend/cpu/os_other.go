//go:build !linux

package cpu

import "runtime"

// Yield lets another goroutine have this core.
func Yield() { runtime.Gosched() }

func allowedCores(yield func(int) bool) {
	for core := 0; core < runtime.NumCPU() && yield(core); core++ {
	}
}
