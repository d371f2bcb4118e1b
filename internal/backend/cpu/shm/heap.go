// Package shm carries messages between the ranks of one host, through shared memory.
//
// The ranks of a host share one [Heap]. Each group reserves a region of it, which each
// member uses through an [Endpoint], with a [Peer] for each other member. The messages
// of collectives go through a queue of slots, and sends and receives through a [Pipe].
package shm

import (
	"errors"
	"sync/atomic"
	"time"
)

// A Heap is memory that a host's ranks share. Its methods are safe from any
// goroutine, and none waits for another rank.
//
// A range that was freed is handed out again. That is safe because only these touch one:
//   - The members of a group write its region, which the last of them to close it frees.
//   - An Array's owner writes it. Peers read it during a call, which keeps it from being
//     freed. If the call fails first, they learn that after they have read: see [Peer.Release].
type Heap interface {
	// ID is equal for the ranks that share the heap, and is not 0.
	ID() uint64
	// Reserve returns the offset of size zeroed bytes.
	Reserve(size int) (base uint64, err error)
	// Common is like Reserve, but all callers of one generation get the same offset. A job's
	// generation is how often it has shrunk. That holds until a later generation calls it.
	Common(generation uint32, size int) (base uint64, err error)
	// Voted is the number of generations in which some rank of the host has voted in Shrink.
	// A rank raises it before it sends its vote.
	Voted() *atomic.Uint32
	// Unreserve gives back a reservation that holds only zeros.
	Unreserve(base uint64, size int)
	// Map makes a reservation addressable in this process, until Unmap.
	Map(base uint64, size int) ([]byte, error)
	// Unmap undoes Map. With discard it also frees the reservation, for all ranks.
	// It works after Close too.
	Unmap(base uint64, mem []byte, discard bool) error
	// View returns at most MaxView bytes of any rank's reservation, to be read before
	// Close. It seldom needs a system call.
	View(base uint64, off, size int) ([]byte, error)
	// Futex returns the futex for a word of mapped memory.
	Futex(word *uint32) Futex
	// Close releases the heap. What Map returned stays valid.
	Close() error
}

// MaxView is the most bytes that [Heap.View] returns.
const MaxView = 16 << 20

var errOutside = errors.New("a reference to shared memory is damaged")

// fits reports whether size bytes from an offset end within total bytes.
func fits(offset, size, total uint64) bool { return offset <= total && size <= total-offset }

// A Futex lets one rank sleep until another has something for it.
type Futex interface {
	// Wait returns after Wake, after the timeout, or at once if the futex's word
	// does not have the given value. It may also return for no reason.
	Wait(value uint32, timeout time.Duration)
	Wake()
}
