package shm

import (
	"sync"
	"sync/atomic"
	"time"
	"unsafe"
)

// A GoHeap is a Heap for ranks within one process. It is made of Go memory
// and channels, so the race detector and testing/synctest can see into it.
type GoHeap struct {
	mu      sync.RWMutex
	blocks  map[uint64][]byte
	futexes map[*uint32]chanFutex
	last    uint64
	voted   atomic.Uint32

	commonMu sync.Mutex
	common   map[uint32]uint64 // by generation
}

// NewGoHeap returns an empty heap.
func NewGoHeap() *GoHeap {
	return &GoHeap{blocks: map[uint64][]byte{}, futexes: map[*uint32]chanFutex{}, common: map[uint32]uint64{}}
}

// ID implements Heap.
func (h *GoHeap) ID() uint64 { return uint64(uintptr(unsafe.Pointer(h))) }

// Reserve implements Heap.
func (h *GoHeap) Reserve(size int) (uint64, error) {
	mem, err := allocGo(size, 0)
	if err != nil {
		return 0, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.last++
	h.blocks[h.last] = mem
	return h.last, nil
}

// Common implements Heap.
func (h *GoHeap) Common(generation uint32, size int) (base uint64, err error) {
	h.commonMu.Lock()
	defer h.commonMu.Unlock()
	if h.common[generation] == 0 {
		h.common[generation], err = h.Reserve(size)
	}
	return h.common[generation], err
}

// Voted implements Heap.
func (h *GoHeap) Voted() *atomic.Uint32 { return &h.voted }

// Unreserve implements Heap.
func (h *GoHeap) Unreserve(base uint64, _ int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.blocks, base)
}

// Map implements Heap.
func (h *GoHeap) Map(base uint64, size int) ([]byte, error) { return h.View(base, 0, size) }

// View implements Heap.
func (h *GoHeap) View(base uint64, off, size int) ([]byte, error) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	if mem, ok := h.blocks[base]; ok {
		return mem[off : off+size], nil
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
	for word := range h.futexes {
		if offset := uintptr(unsafe.Pointer(word)) - uintptr(unsafe.Pointer(&mem[0])); offset < uintptr(len(mem)) {
			delete(h.futexes, word)
		}
	}
	return nil
}

// Futex implements Heap.
func (h *GoHeap) Futex(word *uint32) Futex {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.futexes[word] == nil {
		h.futexes[word] = make(chanFutex, 1)
	}
	return h.futexes[word]
}

// Close implements Heap.
func (h *GoHeap) Close() error { return nil }

// A chanFutex remembers a Wake that nobody waited for, so it need not look at a word.
type chanFutex chan struct{}

func (f chanFutex) Wait(_ uint32, timeout time.Duration) {
	select {
	case <-f:
	case <-time.After(timeout):
	}
}

func (f chanFutex) Wake() {
	select {
	case f <- struct{}{}:
	default:
	}
}
