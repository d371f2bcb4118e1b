package gpu

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allsum-go/allsum/internal/coll"
)

// How long Free and Close wait for other ranks to unmap memory.
const (
	unmapTimeoutFree  = 100 * time.Millisecond
	unmapTimeoutClose = time.Second
)

// An allocator is the driver, or NCCL.
type allocator interface {
	Alloc(size int) (uintptr, error)
	Free(addr uintptr) error
}

// A freedBlock is a block that the user has freed, and that the allocator has not yet got back.
type freedBlock struct {
	addr     uintptr
	unmapped <-chan struct{} // closed once no other rank maps it; nil if it was never exported
}

// awaitUnmapped waits until no other rank maps the block, or until a deadline, and
// reports whether none does.
func (b freedBlock) awaitUnmapped(deadline time.Time) bool {
	if b.unmapped == nil {
		return true
	}
	select {
	case <-b.unmapped:
	case <-time.After(time.Until(deadline)):
	}
	select {
	case <-b.unmapped:
		return true
	default:
		return false
	}
}

// Alloc returns the address of size zeroed bytes, which is 0 for none.
func (d *Device) Alloc(size int) (uintptr, error) { return d.alloc(d.GPU, size) }

func (d *Device) alloc(from allocator, size int) (uintptr, error) {
	return fetch(d, func() (uintptr, error) {
		if size == 0 {
			return 0, nil
		}
		if err := d.reclaim(); err != nil {
			return 0, err
		}
		addr, err := from.Alloc(size)
		if err != nil {
			return 0, fmt.Errorf("allocating %d bytes on GPU %s: %w%s", size, d.GPU.Info().BusID, err, d.explainPendingFrees())
		}
		d.mu.Lock()
		d.blocks[addr] = from
		d.mu.Unlock()
		return addr, d.syncAfter(d.GPU.Zero(addr, size, d.stream))
	})
}

// explainPendingFrees returns a note for an allocation's error, if memory that the
// user has freed is still taken.
func (d *Device) explainPendingFrees() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.pendingFrees) == 0 {
		return ""
	}
	return fmt.Sprintf("; freed Arrays (%d) keep their memory until calls have ended and Streams have been synced", len(d.pendingFrees))
}

// Free releases what Alloc returned. It never waits for a collective, and only briefly
// for a rank that maps the memory. A later Alloc, Free or Close then frees the block.
func (d *Device) Free(addr uintptr) error {
	if addr == 0 {
		return nil
	}
	err := d.runIfOpen(func() error {
		block := freedBlock{addr: addr}
		if exporter := d.exporter.Load(); exporter != nil {
			block.unmapped = exporter.Revoke(addr)
			block.awaitUnmapped(time.Now().Add(unmapTimeoutFree))
		}
		d.mu.Lock()
		d.pendingFrees = append(d.pendingFrees, block)
		d.mu.Unlock()
		return d.reclaim()
	})
	if errors.Is(err, errDeviceClosed) {
		return nil // Close has freed it
	}
	return err
}

// reclaim gives freed memory back to the driver, unless a collective is running.
func (d *Device) reclaim() error {
	d.mu.Lock()
	pending := d.pendingFrees
	d.pendingFrees = nil
	d.mu.Unlock()
	if len(pending) == 0 {
		return nil
	}
	// Kernels may still use the memory. Wait for them before taking the freeLock,
	// so that no call has to wait with us.
	if err := d.GPU.Sync(d.stream); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	var errs []error
	d.freeLock.tryExclusive(func() {
		pending = slices.DeleteFunc(pending, func(block freedBlock) bool {
			unmapped := block.awaitUnmapped(time.Time{})
			if unmapped {
				errs = append(errs, d.blocks[block.addr].Free(block.addr))
				delete(d.blocks, block.addr)
			}
			return unmapped
		})
	})
	d.pendingFrees = append(d.pendingFrees, pending...)
	return errors.Join(errs...)
}

// revokeAll revokes all exports, and closes the exporter. A block that a frozen rank
// still maps is not freed: the driver frees it with the context.
func (d *Device) revokeAll() {
	exporter := d.exporter.Load()
	for addr := range d.blocks {
		d.pendingFrees = append(d.pendingFrees, freedBlock{addr, exporter.Revoke(addr)})
	}
	deadline := time.Now().Add(unmapTimeoutClose)
	for _, block := range d.pendingFrees {
		if !block.awaitUnmapped(deadline) {
			delete(d.blocks, block.addr)
		}
	}
	d.pendingFrees = nil
	exporter.Close()
}

// Wrap returns a block for memory that another library has allocated on a GPU.
func (d *Device) Wrap(addr uintptr, size int) (*coll.Block, error) {
	err := d.runIfOpen(func() error {
		if size == 0 || d.GPU.IsDeviceMemory(addr) && d.GPU.IsDeviceMemory(addr+uintptr(size-1)) {
			return nil
		}
		return fmt.Errorf("%w: the %d bytes at %#x are not all in a GPU's memory", coll.ErrArgument, size, addr)
	})
	return &coll.Block{Size: size, Device: d, Addr: addr, ForStreams: true}, err
}

// Upload copies from the host, after the kernels launched so far.
func (d *Device) Upload(dst uintptr, src []byte) error {
	if len(src) == 0 {
		return nil
	}
	defer runtime.KeepAlive(src)
	return d.runIfOpen(func() error { return d.syncAfter(d.GPU.Upload(dst, src, d.stream)) })
}

// Download copies to the host, after the kernels launched so far.
func (d *Device) Download(dst []byte, src uintptr) error {
	if len(dst) == 0 {
		return nil
	}
	defer runtime.KeepAlive(dst)
	return d.runIfOpen(func() error { return d.syncAfter(d.GPU.Download(dst, src, d.stream)) })
}

// syncAfter waits for work that was just put on the default stream, unless that failed
// with launchErr.
func (d *Device) syncAfter(launchErr error) error {
	if launchErr != nil {
		return launchErr
	}
	return d.GPU.Sync(d.stream)
}

// freeLocks holds a *freeLock for each GPU's UUID.
var freeLocks sync.Map

// A freeLock keeps memory from being freed while that could block. The driver's free
// waits for every kernel of the process on that GPU, and a collective's kernel may
// wait for a peer for ever. So whatever may have such a kernel running, or uses
// another rank's memory, holds the read lock. Memory is freed only when the write
// lock can be taken without waiting.
type freeLock struct {
	sync.RWMutex
	writers sync.Mutex // makes writers wait for each other, so that only a reader fails TryLock

	// aborts counts the groups that are being torn down in the background. NCCL then frees its
	// own memory, so any call of the driver may block until a collective's kernel has ended.
	aborts atomic.Int32
}

// tryExclusive runs f under the write lock, or reports false if there is a reader.
func (l *freeLock) tryExclusive(f func()) bool {
	l.writers.Lock()
	defer l.writers.Unlock()
	if !l.TryLock() {
		return false
	}
	defer l.Unlock()
	f()
	return true
}
