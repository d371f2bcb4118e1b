//go:build !linux

package faults

// holdProcessor does nothing, so that its caller spins.
func holdProcessor() {}
