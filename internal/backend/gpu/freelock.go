package gpu

import "sync"

// freeLocks holds a *gate for each GPU's UUID.
var freeLocks sync.Map

// A freeLock keeps memory from being freed at a bad time. Freeing waits for every
// kernel of the process on that GPU, and a collective's may wait for ever. So
// whatever may have such a kernel running, or uses another rank's memory, holds the
// read lock, and memory is freed only when the write lock can be had without waiting.
type freeLock struct {
	sync.RWMutex
	writers sync.Mutex // so that those who free do not turn each other away
}

// tryExclusive runs f under the write lock, or reports false if there is a reader.
func (g *freeLock) tryExclusive(f func()) bool {
	g.writers.Lock()
	defer g.writers.Unlock()
	if !g.TryLock() {
		return false
	}
	defer g.Unlock()
	f()
	return true
}
