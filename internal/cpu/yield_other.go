//go:build !linux

package cpu

import "runtime"

func yieldCore() { runtime.Gosched() }
