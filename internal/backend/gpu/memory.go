package gpu

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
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

// A freedBlock is a block that the user has freed.
type freedBlock struct {
	addr     uintptr
	unmapped <-chan struct{} // closed once no other rank maps it; nil if none ever could
}

// awaitUnmapped reports whether the block is back, at the latest at a deadline.
func (r freedBlock) awaitUnmapped(deadline time.Time) bool {
	if r.unmapped == nil {
		return true
	}
	select {
	case <-r.unmapped:
	case <-time.After(time.Until(deadline)):
	}
	select {
	case <-r.unmapped:
		return true
	default:
		return false
	}
}

// Alloc returns the address of size zeroed bytes, which is 0 for none.
func (d *Device) Alloc(size int) (uintptr, error) { return d.alloc(d.GPU, size) }

func (d *Device) alloc(from allocator, size int) (addr uintptr, err error) {
	err = d.runIfOpen(func() error {
		if size == 0 {
			return nil
		}
		if err := d.reclaim(); err != nil {
			return err
		}
		if addr, err = from.Alloc(size); err != nil {
			return fmt.Errorf("allocating %d bytes on GPU %s: %w%s", size, d.GPU.Info().BusID, err, d.explainPendingFrees())
		}
		d.mu.Lock()
		d.blocks[addr] = from
		d.mu.Unlock()
		return d.syncAfter(d.GPU.Zero(addr, size, d.stream))
	})
	return addr, err
}

// explainPendingFrees explains, if it does, why memory that the user has freed is still taken.
func (d *Device) explainPendingFrees() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.pendingFrees) == 0 {
		return ""
	}
	return fmt.Sprintf("; freed Arrays (%d) keep their memory until calls have ended and Streams have been synced", len(d.pendingFrees))
}

// Free releases what Alloc returned. It never waits for a collective, nor long for
// a rank that maps the memory: that is then left for a later Alloc, Free or Close.
func (d *Device) Free(addr uintptr) error {
	if addr == 0 {
		return nil
	}
	err := d.runIfOpen(func() error {
		block := freedBlock{addr: addr}
		if lender := d.exporter.Load(); lender != nil {
			block.unmapped = lender.Revoke(addr)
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
	unfreed := d.pendingFrees
	d.pendingFrees = nil
	d.mu.Unlock()
	if len(unfreed) == 0 {
		return nil
	}
	// Kernels may still use the memory. Waiting for them outside the gate keeps
	// it from holding up a call.
	if err := d.GPU.Sync(d.stream); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	var errs []error
	d.freeLock.tryExclusive(func() {
		unfreed = slices.DeleteFunc(unfreed, func(block freedBlock) bool {
			back := block.awaitUnmapped(time.Time{})
			if back {
				errs = append(errs, d.blocks[block.addr].Free(block.addr))
				delete(d.blocks, block.addr)
			}
			return back
		})
	})
	d.pendingFrees = append(d.pendingFrees, unfreed...)
	return errors.Join(errs...)
}

// revokeAll ends the lending. A block that a frozen rank still maps is left to the
// driver, which takes it back with the context.
func (d *Device) revokeAll() {
	lender := d.exporter.Load()
	for addr := range d.blocks {
		d.pendingFrees = append(d.pendingFrees, freedBlock{addr, lender.Revoke(addr)})
	}
	deadline := time.Now().Add(unmapTimeoutClose)
	for _, block := range d.pendingFrees {
		if !block.awaitUnmapped(deadline) {
			delete(d.blocks, block.addr)
		}
	}
	d.pendingFrees = nil
	lender.Close()
}

// Wrap checks that size bytes of another library's are a GPU's memory.
func (d *Device) Wrap(addr uintptr, size int) (*coll.Block, error) {
	err := d.runIfOpen(func() error {
		if size > 0 && (!d.GPU.IsDeviceMemory(addr) || !d.GPU.IsDeviceMemory(addr+uintptr(size-1))) {
			return fmt.Errorf("%w: the %d bytes at %#x are not all in a GPU's memory", coll.ErrArgument, size, addr)
		}
		return nil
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

// syncAfter waits for work just put on the default stream, unless that failed.
func (d *Device) syncAfter(queued error) error {
	if queued != nil {
		return queued
	}
	return d.GPU.Sync(d.stream)
}
