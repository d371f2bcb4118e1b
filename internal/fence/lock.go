package fence

import (
	"runtime"
	"sync/atomic"
)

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
