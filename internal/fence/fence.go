// Package fence writes a word of memory with release ordering, which sync/atomic
// cannot do, and has a spin lock that is built on that.
package fence

import (
	"runtime"
	"sync/atomic"
)

// Release stores a word after everything that was written before it, for a reader
// that loads the word atomically. An atomic store would also hold up later loads,
// which costs a trip to another core whenever that core reads the same cache line.
func Release(word *uint32, value uint32) { release(word, value) }

// A Lock is a spin lock for short sections that are seldom contended. It takes one
// atomic instruction where a sync.Mutex takes two.
type Lock struct{ held uint32 }

// TryLock takes the lock if it is free, and reports whether it did.
func (l *Lock) TryLock() bool { return atomic.CompareAndSwapUint32(&l.held, 0, 1) }

// Lock spins until it has the lock.
func (l *Lock) Lock() {
	for !l.TryLock() {
		runtime.Gosched()
	}
}

// Unlock frees the lock.
func (l *Lock) Unlock() { Release(&l.held, 0) }
