package shm

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A fileHeap is one sparse memfd. It has no name, so it is not limited by the
// size of /dev/shm, and nothing of it is left once its last user has ended.
type fileHeap struct {
	fd   int
	id   uint64
	page []byte // holds the header
}

// header is the file's first page. Any rank changes next and common, atomically.
type header struct {
	id     uint64
	next   atomic.Uint64 // the first offset not yet handed out
	common atomic.Uint64 // what Common returns; 0 before its first call
}

// granule is a multiple of every page size.
const granule = 64 << 10

func newFileHeap() (*fileHeap, error) {
	fd, err := unix.MemfdCreate("allsum", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	if err := unix.Ftruncate(fd, granule); err != nil {
		unix.Close(fd)
		return nil, os.NewSyscallError("ftruncate", err)
	}
	h, err := openFileHeap(fd)
	if err != nil {
		return nil, err
	}
	h.id = rand.Uint64() | 1
	h.header().id = h.id
	h.header().next.Store(granule)
	return h, nil
}

// openFileHeap takes over a descriptor.
func openFileHeap(fd int) (h *fileHeap, err error) {
	h = &fileHeap{fd: fd}
	if h.page, err = h.Map(0, granule); err != nil {
		unix.Close(fd)
		return nil, err
	}
	h.id = h.header().id
	return h, nil
}

func (h *fileHeap) header() *header { return (*header)(unsafe.Pointer(&h.page[0])) }

func (h *fileHeap) ID() uint64 { return h.id }

func (h *fileHeap) Reserve(size int) (uint64, error) {
	rounded := uint64(size+granule-1) &^ (granule - 1)
	base := h.header().next.Add(rounded) - rounded
	// Unlike ftruncate, fallocate never shrinks the file under another rank.
	for {
		err := unix.Fallocate(h.fd, 0, int64(base)+int64(size)-1, 1)
		if err == nil {
			return base, nil
		}
		if !errors.Is(err, unix.EINTR) {
			return 0, fmt.Errorf("reserving %d bytes of shared memory (see ulimit -f): %w", size, err)
		}
	}
}

func (h *fileHeap) Common(size int) (uint64, error) {
	common := &h.header().common
	if common.Load() == 0 {
		base, err := h.Reserve(size)
		if err != nil {
			return 0, err
		}
		common.CompareAndSwap(0, base)
	}
	return common.Load(), nil
}

func (h *fileHeap) Map(base uint64, size int) ([]byte, error) {
	mem, err := unix.Mmap(h.fd, int64(base), size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("mapping %d bytes of shared memory (see ulimit -v and vm.max_map_count): %w", size, err)
	}
	return mem, nil
}

func (h *fileHeap) Unmap(_ uint64, mem []byte, discard bool) error {
	if discard {
		// Where the kernel refuses, the memory is freed with the file.
		_ = unix.Madvise(mem, unix.MADV_REMOVE)
	}
	return os.NewSyscallError("munmap", unix.Munmap(mem))
}

func (h *fileHeap) Vacant(base uint64, size int) bool {
	data, err := unix.Seek(h.fd, int64(base), unix.SEEK_DATA)
	return errors.Is(err, unix.ENXIO) || err == nil && data >= int64(base)+int64(size)
}

func (h *fileHeap) Futex(word *uint32) Futex { return futex{word} }

func (h *fileHeap) Close() error { return errors.Join(unix.Munmap(h.page), unix.Close(h.fd)) }

// A futex is the kernel's. It ignores errors: whatever ends a wait, the caller polls again.
type futex struct{ word *uint32 }

const futexWait, futexWake = 0, 1

func (f futex) Wait(value uint32, timeout time.Duration) {
	spec := unix.NsecToTimespec(int64(timeout))
	waitSyscall(f.word, value, &spec)
}

func (f futex) Wake() {
	_, _, _ = unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(f.word)), futexWake, 1)
}

// HostMemory returns the bytes of memory and swap that the machine has.
func HostMemory() uint64 {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return 1 << 42 // unknown, so set no real limit
	}
	return (info.Totalram + info.Totalswap) * uint64(info.Unit)
}
