// Package accel is the GPU backend: a device's memory and kernels through its
// driver, and collectives through NCCL.
//
// Copies and kernels go on the device's default stream. Each group has a
// stream of its own, which waits for the default one, and a call returns only
// when that is done. So they appear to run in order, and yet nothing queues
// behind a collective that waits for a peer.
package accel

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allsum-go/allsum/internal/accel/driver"
	"github.com/allsum-go/allsum/internal/accel/nccl"
	"github.com/allsum-go/allsum/internal/coll"
)

// closeGrace is how long Close waits for aborted communicators to let go.
const closeGrace = 10 * time.Second

var errDeviceClosed = fmt.Errorf("%w: the device is closed", coll.ErrArgument)

// gates holds a *sync.RWMutex for each GPU's UUID. Freeing memory waits for
// every kernel of the process on that GPU, and a collective's may wait for ever.
// So whatever may have such a kernel running holds the read lock, and memory
// is freed only when the write lock can be had without waiting.
var gates sync.Map

// A Device is an open GPU, with the library that connects it to others.
type Device struct {
	Driver driver.Driver
	GPU    driver.GPU
	Lib    nccl.Library

	stream   driver.Stream // the default one
	launches atomic.Uint64 // kernels put on it; nothing else stays there after returning
	gate     *sync.RWMutex

	// life is read-locked by every use, and write-locked to close.
	life   sync.RWMutex
	closed bool

	mu      sync.Mutex
	groups  int                  // connected, or connecting
	blocks  map[uintptr]struct{} // allocated, and not yet given back to the driver
	unfreed []uintptr            // those of them that the user has freed
	kernels []driver.Kernel
}

// Open opens one of a driver's GPUs.
func Open(drv driver.Driver, index int, lib nccl.Library) (*Device, error) {
	gpu, err := drv.Open(index)
	if err != nil {
		return nil, err
	}
	gate, _ := gates.LoadOrStore(gpu.Info().UUID, new(sync.RWMutex))
	d := &Device{Driver: drv, GPU: gpu, Lib: lib, gate: gate.(*sync.RWMutex), blocks: map[uintptr]struct{}{}}
	err = d.bound(func() (err error) {
		d.stream, err = gpu.NewStream()
		return err
	})
	if err != nil {
		return nil, errors.Join(err, gpu.Close())
	}
	return d, nil
}

// bound runs f on a thread that is bound to the GPU.
func (d *Device) bound(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := d.GPU.Bind(); err != nil {
		return err
	}
	return f()
}

// use is bound for a device that may have been closed.
func (d *Device) use(f func() error) error {
	d.life.RLock()
	defer d.life.RUnlock()
	if d.closed {
		return errDeviceClosed
	}
	return d.bound(f)
}

// Sync waits for the kernels launched so far.
func (d *Device) Sync() error {
	return d.use(func() error { return d.GPU.Sync(d.stream) })
}

// Close frees the device's memory and kernels, and lets go of the GPU.
// Its groups must have ended. It can be repeated.
func (d *Device) Close() error {
	d.life.Lock()
	defer d.life.Unlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.closed:
		return nil
	case d.groups > 0:
		return fmt.Errorf("%w: the device still has %d open groups", coll.ErrArgument, d.groups)
	}
	for deadline := time.Now().Add(closeGrace); !d.gate.TryLock(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return errors.New("NCCL is still busy on the GPU, which stays open until the process exits")
		}
	}
	defer d.gate.Unlock()
	d.closed = true
	err := d.bound(func() error {
		if err := d.GPU.Sync(d.stream); err != nil {
			return err // the context is broken, and so would be every step below
		}
		var errs []error
		for addr := range d.blocks {
			errs = append(errs, d.GPU.Free(addr))
		}
		for _, k := range d.kernels {
			errs = append(errs, d.GPU.Unload(k))
		}
		return errors.Join(append(errs, d.GPU.DestroyStream(d.stream))...)
	})
	return errors.Join(err, d.GPU.Close())
}
