// Package shm carries messages between the ranks of one host, through memory
// that they share.
package shm

import (
	"sync"
	"unsafe"
)

// A Heap is memory that a host's ranks share. A place in it is handed out once
// and never again, so no stale reference can reach another allocation's data.
// Its methods are safe from any goroutine.
type Heap interface {
	// ID is equal for the ranks that share the heap, and is not 0.
	ID() uint64
	// Reserve returns the place of size zeroed bytes.
	Reserve(size int) (base uint64, err error)
	// Common is like Reserve, but all callers get the same place.
	Common(size int) (base uint64, err error)
	// Map makes a reservation addressable here, until Unmap.
	Map(base uint64, size int) ([]byte, error)
	// Unmap undoes Map. With discard it also frees the memory, for all ranks.
	// It works after Close too.
	Unmap(base uint64, mem []byte, discard bool) error
	// Vacant reports whether a reservation holds no memory, as after a discard.
	Vacant(base uint64, size int) bool
	// Bell returns the bell for a word of mapped memory.
	Bell(word *uint32) Bell
	// Close lets go of the heap. Mappings stay.
	Close() error
}

// A Bell lets one rank sleep until another has something for it.
type Bell interface {
	// Sleep returns after Ring, after the given nanoseconds, or at once if the
	// bell's word does not have the value given.
	Sleep(value uint32, nanos int64)
	Ring()
}

// A GoHeap is a Heap for ranks within one process. It is made of Go memory
// and channels, so the race detector and testing/synctest can see into it.
type GoHeap struct {
	mu     sync.Mutex
	blocks map[uint64][]byte
	bells  map[*uint32]chanBell
	last   uint64
	common func() (uint64, error)
}

// NewGoHeap returns an empty heap.
func NewGoHeap() *GoHeap {
	return &GoHeap{blocks: map[uint64][]byte{}, bells: map[*uint32]chanBell{}}
}

// ID implements Heap.
func (h *GoHeap) ID() uint64 { return uint64(uintptr(unsafe.Pointer(h))) }

// Reserve implements Heap.
func (h *GoHeap) Reserve(size int) (uint64, error) {
	mem := AlignedBytes(size)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.last++
	h.blocks[h.last] = mem
	return h.last, nil
}

// Common implements Heap.
func (h *GoHeap) Common(size int) (uint64, error) {
	h.mu.Lock()
	if h.common == nil {
		h.common = sync.OnceValues(func() (uint64, error) { return h.Reserve(size) })
	}
	common := h.common
	h.mu.Unlock()
	return common()
}

// Map implements Heap.
func (h *GoHeap) Map(base uint64, size int) ([]byte, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if mem, ok := h.blocks[base]; ok {
		return mem, nil
	}
	return AlignedBytes(size), nil // like a discarded range of a file, it reads as zeros
}

// Unmap implements Heap.
func (h *GoHeap) Unmap(base uint64, mem []byte, discard bool) error {
	if !discard {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.blocks, base)
	for word := range h.bells {
		if uintptr(unsafe.Pointer(word))-uintptr(unsafe.Pointer(&mem[0])) < uintptr(len(mem)) {
			delete(h.bells, word)
		}
	}
	return nil
}

// Vacant implements Heap.
func (h *GoHeap) Vacant(base uint64, _ int) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.blocks[base] == nil
}

// Bell implements Heap.
func (h *GoHeap) Bell(word *uint32) Bell {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.bells[word] == nil {
		h.bells[word] = make(chanBell, 1)
	}
	return h.bells[word]
}

// Close implements Heap.
func (h *GoHeap) Close() error { return nil }

// AlignedBytes returns size zeroed bytes of Go memory, aligned for any element type.
func AlignedBytes(size int) []byte {
	words := make([]uint64, size/8+1)
	return unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), size)
}
