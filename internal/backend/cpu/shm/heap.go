// Package shm carries messages between the ranks of one host, through shared memory.
//
// The ranks of a host share one [Heap]. Each group reserves a region of it, which each
// member uses through an [Endpoint], with a [Peer] for each other member. The messages
// of collectives go through a queue of slots, and sends and receives through a [Pipe].
package shm

import (
	"time"
	"unsafe"
)

// A Heap is memory that a host's ranks share. A range of it is handed out once
// and never again, so no stale reference can reach another allocation's data.
// Its methods are safe from any goroutine.
type Heap interface {
	// ID is equal for the ranks that share the heap, and is not 0.
	ID() uint64
	// Reserve returns the offset of size zeroed bytes.
	Reserve(size int) (base uint64, err error)
	// Common is like Reserve, but all callers get the same offset.
	Common(size int) (base uint64, err error)
	// Map makes a reservation addressable in this process, until Unmap.
	Map(base uint64, size int) ([]byte, error)
	// Unmap undoes Map. With discard it also frees the memory, for all ranks.
	// It works after Close too.
	Unmap(base uint64, mem []byte, discard bool) error
	// Vacant reports whether a reservation holds no memory, as after a discard.
	Vacant(base uint64, size int) bool
	// Futex returns the futex for a word of mapped memory.
	Futex(word *uint32) Futex
	// Close releases the heap. Mappings stay valid.
	Close() error
}

// A Futex lets one rank sleep until another has something for it.
type Futex interface {
	// Wait returns after Wake, after the timeout, or at once if the futex's word
	// does not have the given value. It may also return for no reason.
	Wait(value uint32, timeout time.Duration)
	Wake()
}

// AlignedBytes returns size zeroed bytes of Go memory, aligned for any element type.
func AlignedBytes(size int) []byte {
	words := make([]uint64, size/8+1)
	return unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), size)
}
