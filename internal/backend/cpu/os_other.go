//go:build !linux

package cpu

import (
	"runtime"

	"github.com/allsum-go/allsum/internal/lists"
)

// Yield lets another goroutine have this core.
func Yield() { runtime.Gosched() }

func allowedCores() []int { return lists.UpTo(runtime.NumCPU()) }
