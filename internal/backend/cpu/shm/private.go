package shm

import (
	"fmt"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// This file allocates memory that no other process reads. If the system refuses memory to
// the Go runtime, as under ulimit -v, the process crashes. So the system is asked first.

const (
	// arenaRoom is the most address space that Go's heap takes on top of what it is asked for.
	arenaRoom = 128 << 20
	// runtimeRoom is left for the runtime's other needs, such as a new thread's stack.
	runtimeRoom = 16 << 20
	// maxUnchecked is the most bytes taken between two checks, which cost more than a small Array.
	maxUnchecked = 1 << 20
)

// room is shared by the ranks of this process, so that none takes what another has just found.
var room struct {
	sync.Mutex
	unchecked int
}

// AllocPrivate returns size zeroed bytes. They are on Go's heap, and free is nil, unless
// address space is short. That heap never gives address space back, so it is only
// used if there is still room for as much again.
func AllocPrivate(size int) (mem []byte, free func() error, err error) {
	if mem, err := allocGo(size, size); err == nil {
		return mem, nil, nil
	}
	room.Lock()
	defer room.Unlock()
	if err := checkRoom(size + runtimeRoom); err != nil {
		return nil, nil, roomError(size, err)
	}
	if mem, err = mapPrivate(size); err != nil {
		return nil, nil, roomError(size, err)
	}
	return mem, func() error { return unix.Munmap(mem) }, nil
}

// allocGo is AlignedBytes, or an error if that would not leave room for spare bytes more.
func allocGo(size, spare int) ([]byte, error) {
	room.Lock()
	defer room.Unlock()
	if room.unchecked+size <= maxUnchecked {
		room.unchecked += size
		return AlignedBytes(size), nil
	}
	if err := checkRoom(size + spare + arenaRoom); err != nil {
		return nil, roomError(size, err)
	}
	room.unchecked = 0
	return AlignedBytes(size), nil
}

// checkRoom returns an error unless the process could map size more bytes.
func checkRoom(size int) error {
	mem, err := mapPrivate(size)
	if err != nil {
		return err
	}
	return unix.Munmap(mem)
}

func mapPrivate(size int) ([]byte, error) {
	return unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
}

func roomError(size int, err error) error {
	return fmt.Errorf("mapping %d bytes of memory (see ulimit -v and ulimit -d): %w", size, err)
}

// AlignedBytes returns size zeroed bytes of Go memory, aligned for any element type.
func AlignedBytes(size int) []byte {
	words := make([]uint64, size/8+1)
	return unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), size)
}
