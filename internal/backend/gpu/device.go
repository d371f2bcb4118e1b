// Package gpu is the GPU backend: a device's memory and kernels through its
// driver, and collectives through NCCL or, for ranks that share a GPU, through
// kernels of our own.
//
// Copies and kernels go on the device's default stream. Each group has a
// stream of its own, which waits for the default one, and a call returns only
// when that is done. So they appear to run in order, and yet nothing queues
// behind a collective that waits for a peer.
package gpu

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/backend/gpu/ipc"
	"github.com/allsum-go/allsum/internal/backend/gpu/kernels"
	"github.com/allsum-go/allsum/internal/backend/gpu/nccl"
	"github.com/allsum-go/allsum/internal/coll"
)

// closeTimeout is how long Close waits for aborted communicators to let go.
const closeTimeout = 10 * time.Second

var errDeviceClosed = fmt.Errorf("%w: the device is closed", coll.ErrArgument)

// A Device is an open GPU, with the library that connects it to others.
type Device struct {
	Driver driver.Driver
	GPU    driver.GPU
	Lib    nccl.Library
	// OnlyNCCL keeps ranks that share the GPU from doing without it.
	OnlyNCCL bool

	stream   driver.Stream // the default one
	launches atomic.Uint64 // kernels put on it; nothing else stays there after returning
	freeLock *freeLock

	// closeMu is read-locked by every use, and write-locked to close.
	closeMu sync.RWMutex
	closed  bool

	mu           sync.Mutex
	groups       int                   // connected, or connecting
	blocks       map[uintptr]allocator // allocated, and not yet given back
	pendingFrees []freedBlock          // those of them that the user has freed
	kernels      []driver.Kernel
	streams      []driver.Stream // those of NewStream
	events       []driver.Event

	exporter atomic.Pointer[ipc.Exporter] // nil until a group shares the GPU
	importer *ipc.Importer                // set before lender

	builtinMu   sync.Mutex // for allsum's own kernels, which are loaded on first need; taken before life
	movers      kernels.Movers
	patterns    *kernels.PatternKernels
	patternsErr error
}

// Of returns the Device that a public one seals, or nil.
func Of(sealed coll.Opaque[*coll.DeviceRef]) *Device {
	ref := sealed.Value()
	if ref == nil {
		return nil
	}
	d, _ := ref.Device.(*Device)
	return d
}

// Open opens one of a driver's GPUs.
func Open(drv driver.Driver, index int, lib nccl.Library) (*Device, error) {
	gpu, err := drv.Open(index)
	if err != nil {
		return nil, err
	}
	common, _ := freeLocks.LoadOrStore(gpu.Info().UUID, new(freeLock))
	d := &Device{Driver: drv, GPU: gpu, Lib: lib, freeLock: common.(*freeLock), blocks: map[uintptr]allocator{}}
	err = d.runBound(func() (err error) {
		d.stream, err = gpu.NewStream()
		return err
	})
	if err != nil {
		return nil, errors.Join(err, gpu.Close())
	}
	return d, nil
}

// runBound runs f on a thread that is bound to the GPU.
func (d *Device) runBound(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := d.GPU.Bind(); err != nil {
		return err
	}
	return f()
}

// runIfOpen is bound for a device that may have been closed.
func (d *Device) runIfOpen(f func() error) error {
	d.closeMu.RLock()
	defer d.closeMu.RUnlock()
	if d.closed {
		return errDeviceClosed
	}
	return d.runBound(f)
}

// Sync waits for the kernels launched so far.
func (d *Device) Sync() error {
	return d.runIfOpen(func() error { return d.GPU.Sync(d.stream) })
}

// Close frees the device's memory and kernels, and lets go of the GPU.
// Its groups must have ended. It can be repeated.
func (d *Device) Close() error {
	d.closeMu.Lock()
	defer d.closeMu.Unlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.closed:
		return nil
	case d.groups > 0:
		return fmt.Errorf("%w: the device still has %d open groups", coll.ErrArgument, d.groups)
	}
	if d.importer != nil {
		d.importer.Stop()
		if err := d.whenIdle(func() error { d.importer.Close(); return nil }); err != nil {
			return err
		}
		d.revokeAll()
	}
	err := d.whenIdle(func() error {
		d.closed = true
		return d.freeAll()
	})
	if !d.closed {
		return err
	}
	return errors.Join(err, d.GPU.Close())
}

// whenIdle runs f on a bound thread, once no kernel of a collective is running.
func (d *Device) whenIdle(f func() error) (err error) {
	for deadline := time.Now().Add(closeTimeout); !d.freeLock.tryExclusive(func() { err = d.runBound(f) }); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return errors.New("NCCL is still busy on the GPU, which stays open until the process exits")
		}
	}
	return err
}

func (d *Device) freeAll() error {
	if err := d.GPU.Sync(d.stream); err != nil {
		return err // the context is broken, and so would be every step below
	}
	var errs []error
	for addr, from := range d.blocks {
		errs = append(errs, from.Free(addr))
	}
	for _, k := range d.kernels {
		errs = append(errs, d.GPU.Unload(k))
	}
	if d.movers != nil {
		errs = append(errs, d.GPU.Unload(d.movers[0]))
	}
	if d.patterns != nil {
		errs = append(errs, d.patterns.Close())
	}
	for _, e := range d.events {
		errs = append(errs, d.GPU.DestroyEvent(e))
	}
	for _, s := range append(d.streams, d.stream) {
		errs = append(errs, d.GPU.DestroyStream(s))
	}
	return errors.Join(errs...)
}
