package coll

import "sync/atomic"

// A Block is one allocation, of which Arrays are views.
type Block struct {
	Size int // in bytes

	// On a GPU: the device, and the address there.
	Device Device
	Addr   uintptr
	// ForStreams says that only a stream can use it: the device can neither export it
	// to other ranks, nor order other calls with its use.
	ForStreams bool

	// In memory that a host's ranks share: which heap, and where in it.
	// Heap is 0 for any other memory.
	Heap, Base uint64

	// Free gives the memory back. It is nil if that is not allsum's job.
	Free func() error

	// users counts the calls of Retain that are not yet released. It is -1 once freed.
	users atomic.Int64
}

// Retain keeps b from being freed until Release. It fails if b is freed.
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

// Release undoes one Retain.
func (b *Block) Release() { b.users.Add(-1) }

// MarkFreed makes every later Retain fail. It reports whether this call did so,
// which it cannot while b is retained or already freed.
func (b *Block) MarkFreed() bool { return b.users.CompareAndSwap(0, -1) }

// Freed reports whether b has been marked as freed.
func (b *Block) Freed() bool { return b.users.Load() < 0 }
