package shm

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A fileHeap is one sparse memfd. It has no name, so it is not limited by the
// size of /dev/shm, and nothing of it is left once its last user has ended.
type fileHeap struct {
	fd     int
	id     uint64
	mapper *mapper
	header *header
	used   bitmap // follows the header, and has a bit for each granule of the file

	mu     sync.Mutex
	closed bool // guarded by mu; if set, the header and the bitmap may be unmapped
}

// header is the start of the file. Any rank changes size, common and voted, atomically.
type header struct {
	id     uint64
	words  int           // in the bitmap
	size   atomic.Uint64 // the file has at least so many bytes
	common atomic.Uint64 // the generation of Common's latest reservation, above 32 bits for its granule; at first 0
	voted  atomic.Uint32
	_      [92]byte // keeps the bitmap out of these cache lines
}

const (
	headerSize  = int(unsafe.Sizeof(header{}))
	granule     = 64 << 10 // the unit of reservations, and a multiple of every page size
	maxFileSize = 4 << 40
	// punchStep bounds one call that frees memory. Meanwhile the kernel holds locks, for which
	// an mmap of the Go runtime may have to wait.
	punchStep = 32 << 20
)

func granules(size int) int { return (size + granule - 1) / granule }

func newFileHeap() (*fileHeap, error) {
	fd, err := unix.MemfdCreate("allsum", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	// The bitmap counts against ulimit -f, so it covers no more than that allows.
	limit := unix.Rlimit{Cur: maxFileSize}
	_ = unix.Getrlimit(unix.RLIMIT_FSIZE, &limit) // it fails only on an unknown resource
	words := int(min(limit.Cur, maxFileSize)/granule/64) + 1
	size := headerSize + 8*words
	if err := unix.Ftruncate(fd, int64(size)); err != nil {
		unix.Close(fd)
		return nil, os.NewSyscallError("ftruncate", err)
	}
	h, err := mapFileHeap(fd)
	if err != nil {
		return nil, err
	}
	h.header.id = rand.Uint64() | 1
	h.header.words = words
	h.readHeader()
	h.used.claim(granules(size))
	return h, nil
}

// openFileHeap takes over the descriptor of a heap that another rank has made.
func openFileHeap(fd int) (*fileHeap, error) {
	h, err := mapFileHeap(fd)
	if err == nil {
		h.readHeader()
	}
	return h, err
}

func mapFileHeap(fd int) (*fileHeap, error) {
	h := &fileHeap{fd: fd, mapper: newMapper(fd)}
	start, err := h.mapper.view(0, MaxView) // with room for the bitmap
	if err != nil {
		unix.Close(fd)
		return nil, err
	}
	h.header = (*header)(unsafe.Pointer(&start[0]))
	return h, nil
}

func (h *fileHeap) readHeader() {
	h.id = h.header.id
	h.used = unsafe.Slice((*atomic.Uint64)(unsafe.Add(unsafe.Pointer(h.header), headerSize)), h.header.words)
}

func (h *fileHeap) ID() uint64 { return h.id }

func (h *fileHeap) Reserve(size int) (uint64, error) {
	base, err := h.claim(size)
	if err != nil {
		return 0, err
	}
	if err := h.extend(base, size); err != nil {
		h.Unreserve(base, size)
		return 0, err
	}
	return base, nil
}

func (h *fileHeap) Common(generation uint32, size int) (uint64, error) {
	common := &h.header.common
	seen := common.Load()
	if seen == 0 || uint32(seen>>32) < generation {
		base, err := h.claim(size)
		if err == nil && !common.CompareAndSwap(seen, uint64(generation)<<32|base/granule) {
			h.Unreserve(base, size)
		}
		if common.Load() == seen {
			return 0, err
		}
		seen = common.Load()
	}
	if uint32(seen>>32) != generation {
		return h.Reserve(size) // the others have gone on without this rank, as its monitor will find
	}
	base := uint64(uint32(seen)) * granule
	return base, h.extend(base, size)
}

func (h *fileHeap) Voted() *atomic.Uint32 { return &h.header.voted }

func (h *fileHeap) claim(size int) (base uint64, err error) {
	first, ok := h.used.claim(granules(size))
	if !ok {
		return 0, reserveError(size, unix.EFBIG)
	}
	return uint64(first) * granule, nil
}

// extend makes the file long enough for a reservation.
func (h *fileHeap) extend(base uint64, size int) error {
	end := base + uint64(size)
	for known := h.header.size.Load(); known < end; known = h.header.size.Load() {
		// Unlike ftruncate, fallocate never shrinks the file under another rank.
		err := unix.Fallocate(h.fd, 0, int64(end)-1, 1)
		if err == nil {
			h.header.size.CompareAndSwap(known, end)
		} else if !errors.Is(err, unix.EINTR) {
			return reserveError(size, err)
		}
	}
	return nil
}

func reserveError(size int, err error) error {
	return fmt.Errorf("reserving %d bytes of shared memory (see ulimit -f): %w", size, err)
}

func (h *fileHeap) Unreserve(base uint64, size int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.closed {
		first := int(base / granule)
		h.used.clear(first, first+granules(size))
	}
}

// contains reports whether a range is within the file. A read past its end would kill the process.
func (h *fileHeap) contains(offset uint64, size int) bool {
	return fits(offset, uint64(size), h.header.size.Load())
}

func (h *fileHeap) Map(base uint64, size int) ([]byte, error) {
	if !h.contains(base, size) {
		return nil, errOutside
	}
	return h.mapper.mapRange(base, size)
}

func (h *fileHeap) Unmap(base uint64, mem []byte, discard bool) error {
	// Where the kernel refuses, the range stays reserved, and its memory is freed with the file.
	if discard && punch(mem) == nil {
		h.Unreserve(base, len(mem))
	}
	return h.mapper.unmapRange(base, mem)
}

// punch frees the pages of mem in all processes. They then read as zeros.
func punch(mem []byte) error {
	for part := range slices.Chunk(mem, punchStep) {
		if err := unix.Madvise(part, unix.MADV_REMOVE); err != nil {
			return err
		}
	}
	return nil
}

func (h *fileHeap) View(base uint64, off, size int) ([]byte, error) {
	offset := base + uint64(off)
	if size > MaxView || !h.contains(offset, size) {
		return nil, errOutside
	}
	return h.mapper.view(offset, size)
}

func (h *fileHeap) Futex(word *uint32) Futex { return futex{word} }

func (h *fileHeap) Close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	return errors.Join(h.mapper.close(), unix.Close(h.fd))
}

// HostMemory returns the bytes of memory and swap that the machine has.
func HostMemory() uint64 {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return 1 << 42 // unknown, so set no real limit
	}
	return (info.Totalram + info.Totalswap) * uint64(info.Unit)
}
