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
	freeGrace   = 100 * time.Millisecond
	recallGrace = time.Second
)

// An allocator is the driver, or NCCL.
type allocator interface {
	Alloc(size int) (uintptr, error)
	Free(addr uintptr) error
}

// A retired is a block that the user has freed.
type retired struct {
	addr uintptr
	back <-chan struct{} // closed once no other rank maps it; nil if none ever could
}

// await reports whether the block is back, at the latest at a deadline.
func (r retired) await(deadline time.Time) bool {
	if r.back == nil {
		return true
	}
	select {
	case <-r.back:
	case <-time.After(time.Until(deadline)):
	}
	select {
	case <-r.back:
		return true
	default:
		return false
	}
}

// Alloc returns the address of size zeroed bytes, which is 0 for none.
func (d *Device) Alloc(size int) (uintptr, error) { return d.alloc(d.GPU, size) }

func (d *Device) alloc(from allocator, size int) (addr uintptr, err error) {
	err = d.use(func() error {
		if size == 0 {
			return nil
		}
		if err := d.reclaim(); err != nil {
			return err
		}
		if addr, err = from.Alloc(size); err != nil {
			return fmt.Errorf("allocating %d bytes on GPU %s: %w%s", size, d.GPU.Info().BusID, err, d.heldBack())
		}
		d.mu.Lock()
		d.blocks[addr] = from
		d.mu.Unlock()
		return d.finish(d.GPU.Zero(addr, size, d.stream))
	})
	return addr, err
}

// heldBack explains, if it does, why memory that the user has freed is still taken.
func (d *Device) heldBack() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.unfreed) == 0 {
		return ""
	}
	return fmt.Sprintf("; freed Arrays (%d) keep their memory until calls have ended and Streams have been synced", len(d.unfreed))
}

// Free releases what Alloc returned. It never waits for a collective, nor long for
// a rank that maps the memory: that is then left for a later Alloc, Free or Close.
func (d *Device) Free(addr uintptr) error {
	if addr == 0 {
		return nil
	}
	err := d.use(func() error {
		block := retired{addr: addr}
		if lender := d.lender.Load(); lender != nil {
			block.back = lender.Recall(addr)
			block.await(time.Now().Add(freeGrace))
		}
		d.mu.Lock()
		d.unfreed = append(d.unfreed, block)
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
	unfreed := d.unfreed
	d.unfreed = nil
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
	d.gate.alone(func() {
		unfreed = slices.DeleteFunc(unfreed, func(block retired) bool {
			back := block.await(time.Time{})
			if back {
				errs = append(errs, d.blocks[block.addr].Free(block.addr))
				delete(d.blocks, block.addr)
			}
			return back
		})
	})
	d.unfreed = append(d.unfreed, unfreed...)
	return errors.Join(errs...)
}

// recallAll ends the lending. A block that a frozen rank still maps is left to the
// driver, which takes it back with the context.
func (d *Device) recallAll() {
	lender := d.lender.Load()
	for addr := range d.blocks {
		d.unfreed = append(d.unfreed, retired{addr, lender.Recall(addr)})
	}
	deadline := time.Now().Add(recallGrace)
	for _, block := range d.unfreed {
		if !block.await(deadline) {
			delete(d.blocks, block.addr)
		}
	}
	d.unfreed = nil
	lender.Close()
}

// Wrap checks that size bytes of another library's are a GPU's memory.
func (d *Device) Wrap(addr uintptr, size int) (*coll.Block, error) {
	err := d.use(func() error {
		if size > 0 && (!d.GPU.Knows(addr) || !d.GPU.Knows(addr+uintptr(size-1))) {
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
	return d.use(func() error { return d.finish(d.GPU.Upload(dst, src, d.stream)) })
}

// Download copies to the host, after the kernels launched so far.
func (d *Device) Download(dst []byte, src uintptr) error {
	if len(dst) == 0 {
		return nil
	}
	defer runtime.KeepAlive(dst)
	return d.use(func() error { return d.finish(d.GPU.Download(dst, src, d.stream)) })
}

// finish waits for work just put on the default stream, unless that failed.
func (d *Device) finish(queued error) error {
	if queued != nil {
		return queued
	}
	return d.GPU.Sync(d.stream)
}
