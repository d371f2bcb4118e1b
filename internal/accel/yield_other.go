//go:build !linux

package accel

import "runtime"

func yield() { runtime.Gosched() }
