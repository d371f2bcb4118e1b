package coll

import (
	"sync/atomic"
)

// A Block is one allocation, which Arrays view.
type Block struct {
	Size int // in bytes

	// On a GPU: the device, and the address there.
	Device Device
	Addr   uintptr
	// ForStreams says that the device cannot lend it, nor order its use.
	ForStreams bool

	// In memory that a host's ranks share: which heap, and where in it.
	// Heap is 0 for any other memory.
	Heap, Base uint64

	// Free gives the memory back. It is nil if that is not allsum's job.
	Free func() error

	// users counts those who Hold the block, and is -1 once it is retired.
	users atomic.Int64
}

// Retain keeps b from being retired until Drop. It fails if b is retired.
func (b *Block) Retain() bool {
	for {
		n := b.users.Load()
		if n < 0 {
			return false
		}
		if b.users.CompareAndSwap(n, n+1) {
			return true
		}
	}
}

// Release undoes one Hold.
func (b *Block) Release() { b.users.Add(-1) }

// MarkFreed makes every later Hold fail. It reports whether this call did so,
// which it cannot while b is held or already retired.
func (b *Block) MarkFreed() bool { return b.users.CompareAndSwap(0, -1) }

// Freed reports whether b has been retired.
func (b *Block) Freed() bool { return b.users.Load() < 0 }
