package shm

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A process sees the file through windows, which all its groups and Arrays share. So the
// number of its mappings depends on the file's size, and not on how many of those there are.
// Window i starts at i*windowStep. It overlaps the next, so that any range of up to MaxView
// bytes fits in one. A range that does not fit gets a mapping of its own.
const (
	windowStep = 64 << 20
	windowSize = windowStep + MaxView
)

// A mapper holds one rank's windows. Its methods are safe from any goroutine.
type mapper struct {
	fd      int
	mu      sync.Mutex
	windows map[int]*window // guarded by mu
	// viewed has the windows that view has used, by number. They stay until close, so a
	// reader needs no lock. The slice is replaced under mu, and never changed.
	viewed atomic.Pointer[[]*window]
}

type window struct {
	mem   []byte
	users int // the ranges that are mapped in it, and one more if it is viewed
}

func newMapper(fd int) *mapper {
	m := &mapper{fd: fd, windows: map[int]*window{}}
	m.viewed.Store(new([]*window))
	return m
}

// locate returns the last window that starts at or before an offset, and the offset within it.
func locate(offset uint64) (number, at int) {
	return int(offset / windowStep), int(offset % windowStep)
}

// mapRange makes a range addressable until unmapRange, which works after close too.
func (m *mapper) mapRange(offset uint64, size int) ([]byte, error) {
	number, at := locate(offset)
	if at+size > windowSize {
		return m.mmap(offset, size)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	w, err := m.acquire(number)
	if err != nil {
		return nil, err
	}
	return w.mem[at:][:size:size], nil
}

func (m *mapper) unmapRange(offset uint64, mem []byte) error {
	number, at := locate(offset)
	if at+len(mem) > windowSize {
		return munmap(mem)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.release(number)
}

// view makes a range of at most MaxView bytes addressable until close.
func (m *mapper) view(offset uint64, size int) (mem []byte, err error) {
	number, at := locate(offset)
	w := m.viewedWindow(number)
	if w == nil {
		if w, err = m.addViewed(number); err != nil {
			return nil, err
		}
	}
	return w.mem[at:][:size], nil
}

func (m *mapper) viewedWindow(number int) *window {
	if viewed := *m.viewed.Load(); number < len(viewed) {
		return viewed[number]
	}
	return nil
}

func (m *mapper) addViewed(number int) (*window, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if w := m.viewedWindow(number); w != nil { // another goroutine was faster
		return w, nil
	}
	w, err := m.acquire(number)
	if err != nil {
		return nil, err
	}
	old := *m.viewed.Load()
	viewed := make([]*window, max(len(old), number+1))
	copy(viewed, old)
	viewed[number] = w
	m.viewed.Store(&viewed)
	return w, nil
}

func (m *mapper) close() (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for number, w := range *m.viewed.Swap(new([]*window)) {
		if w != nil {
			err = errors.Join(err, m.release(number))
		}
	}
	return err
}

// acquire adds a user to a window, and maps it for the first. The caller holds mu.
func (m *mapper) acquire(number int) (*window, error) {
	w := m.windows[number]
	if w == nil {
		mem, err := m.mmap(uint64(number)*windowStep, windowSize)
		if err != nil {
			return nil, err
		}
		w = &window{mem: mem}
		m.windows[number] = w
	}
	w.users++
	return w, nil
}

// release undoes acquire. The caller holds mu.
func (m *mapper) release(number int) error {
	w := m.windows[number]
	w.users--
	if w.users > 0 {
		return nil
	}
	delete(m.windows, number)
	return munmap(w.mem)
}

func (m *mapper) mmap(offset uint64, size int) ([]byte, error) {
	mem, err := unix.Mmap(m.fd, int64(offset), size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("mapping %d bytes of shared memory (see ulimit -v and vm.max_map_count): %w", size, err)
	}
	return mem, nil
}

func munmap(mem []byte) error { return os.NewSyscallError("munmap", unix.Munmap(mem)) }
