package accel

import (
	"errors"
	"fmt"
	"runtime"
)

// Alloc returns the address of size zeroed bytes, which is 0 for none.
func (d *Device) Alloc(size int) (addr uintptr, err error) {
	err = d.use(func() error {
		if size == 0 {
			return nil
		}
		if err := d.reclaim(); err != nil {
			return err
		}
		if addr, err = d.GPU.Alloc(size); err != nil {
			return fmt.Errorf("allocating %d bytes on GPU %s: %w", size, d.GPU.Info().BusID, err)
		}
		d.mu.Lock()
		d.blocks[addr] = struct{}{}
		d.mu.Unlock()
		return d.finish(d.GPU.Zero(addr, size, d.stream))
	})
	return addr, err
}

// Free releases what Alloc returned. It never waits for a collective: while
// one is running, the memory is left for a later Alloc, Free or Close.
func (d *Device) Free(addr uintptr) error {
	if addr == 0 {
		return nil
	}
	err := d.use(func() error {
		d.mu.Lock()
		d.unfreed = append(d.unfreed, addr)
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
	if !d.gate.TryLock() {
		d.unfreed = append(d.unfreed, unfreed...)
		return nil
	}
	defer d.gate.Unlock()
	var errs []error
	for _, addr := range unfreed {
		delete(d.blocks, addr)
		errs = append(errs, d.GPU.Free(addr))
	}
	return errors.Join(errs...)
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
