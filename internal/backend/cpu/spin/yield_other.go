//go:build !linux

package spin

import "runtime"

// Yield lets another goroutine have this core.
func Yield() { runtime.Gosched() }
