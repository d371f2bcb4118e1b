//go:build !amd64 || race

package shm

import "sync/atomic"

// publish stores a word after everything written before it.
func publish(word *uint32, value uint32) { atomic.StoreUint32(word, value) }
