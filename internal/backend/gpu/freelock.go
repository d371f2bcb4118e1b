package gpu

import "sync"

// freeLocks holds a *freeLock for each GPU's UUID.
var freeLocks sync.Map

// A freeLock keeps memory from being freed while that could block. The driver's free
// waits for every kernel of the process on that GPU, and a collective's kernel may
// wait for a peer for ever. So whatever may have such a kernel running, or uses
// another rank's memory, holds the read lock. Memory is freed only when the write
// lock can be taken without waiting.
type freeLock struct {
	sync.RWMutex
	writers sync.Mutex // makes writers wait for each other, so that only a reader fails TryLock
}

// tryExclusive runs f under the write lock, or reports false if there is a reader.
func (l *freeLock) tryExclusive(f func()) bool {
	l.writers.Lock()
	defer l.writers.Unlock()
	if !l.TryLock() {
		return false
	}
	defer l.Unlock()
	f()
	return true
}
