//go:build !linux

package cpu

import "runtime"

func yieldCore() { runtime.Gosched() }

func allowedCores(yield func(int) bool) {
	for core := 0; core < runtime.NumCPU() && yield(core); core++ {
	}
}
