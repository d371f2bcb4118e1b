// Package gpu runs collectives on a GPU. A [Device] manages the GPU's memory and kernels
// through its driver, and gives each group one of these backends:
//
//   - ncclBackend launches them with NCCL, while the CPU backend compares the calls.
//   - ipcBackend serves ranks that are all on one GPU, with CUDA IPC and allsum's kernels.
//   - torchBackend makes the same NCCL calls as the PyTorch ranks of its job.
//   - [Stream] launches them with NCCL without waiting, and compares the calls later.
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
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/backend/gpu/ipc"
	"github.com/allsum-go/allsum/internal/backend/gpu/kernels"
	"github.com/allsum-go/allsum/internal/backend/gpu/nccl"
	"github.com/allsum-go/allsum/internal/coll"
)

// closeTimeout is how long Close waits for the kernels of aborted communicators to end.
const closeTimeout = 10 * time.Second

var errDeviceClosed = fmt.Errorf("%w: the device is closed", coll.ErrArgument)

// A Device is an open GPU, with the library that connects it to others.
type Device struct {
	Driver driver.Driver
	GPU    driver.GPU
	// Lib is nil in a process that leaves NCCL to PyTorch. Only groups that can use CUDA IPC
	// may then make calls on the GPU, and there are no streams.
	Lib nccl.Library
	// OnlyNCCL makes ranks that share the GPU use NCCL, and not CUDA IPC.
	OnlyNCCL bool
	// OnFallback, if set, is told why a group on one GPU cannot use CUDA IPC, on its rank 0.
	OnFallback func(why string)
	// KeepInterface makes the user's NCCL_SOCKET_IFNAME count for more than the group's interface.
	KeepInterface bool

	stream   driver.Stream // the default stream
	launches atomic.Uint64 // kernels put on it; all other work there is done when its method returns
	freeLock *freeLock

	// closeMu is read-locked by every use of the device, and write-locked by Close.
	closeMu sync.RWMutex
	closed  bool

	mu           sync.Mutex
	groups       int                   // connected, or connecting
	blocks       map[uintptr]allocator // allocated, and not yet returned to the allocator
	pendingFrees []freedBlock          // the blocks among those that the user has freed
	kernels      []driver.Kernel
	streams      []driver.Stream // those of NewStream
	events       []driver.Event

	exporter atomic.Pointer[ipc.Exporter] // nil until a group shares the GPU
	importer *ipc.Importer                // set before exporter

	// builtinMu guards allsum's own kernels, which are loaded on first need.
	// It is taken before closeMu.
	builtinMu   sync.Mutex
	movers      kernels.Movers
	patterns    *kernels.PatternKernels
	patternsErr error // why patterns could not be loaded
}

// Of returns the Device inside a public allsum.Device, or nil.
func Of(public coll.Opaque[*coll.DeviceRef]) *Device {
	ref := public.Value()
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
	lock, _ := freeLocks.LoadOrStore(gpu.Info().UUID, new(freeLock))
	d := &Device{Driver: drv, GPU: gpu, Lib: lib, freeLock: lock.(*freeLock), blocks: map[uintptr]allocator{}}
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

// doBound is runBound for a function that cannot fail.
func (d *Device) doBound(f func()) error {
	return d.runBound(func() error {
		f()
		return nil
	})
}

// runIfOpen is runBound for a device that may have been closed.
func (d *Device) runIfOpen(f func() error) error {
	d.closeMu.RLock()
	defer d.closeMu.RUnlock()
	if d.closed {
		return errDeviceClosed
	}
	return d.runBound(f)
}

func (d *Device) flushLog() {
	if d.Lib != nil {
		d.Lib.Flush()
	}
}

func (d *Device) addGroups(n int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.groups += n
}

// Sync waits for the kernels launched so far.
func (d *Device) Sync() error {
	return d.runIfOpen(func() error { return d.GPU.Sync(d.stream) })
}

// Close frees the device's memory and kernels, and releases the GPU.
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
		if err := d.whenIdle(d.importer.Close); err != nil {
			return err
		}
		d.revokeAll()
	}
	var freeErr error
	err := d.whenIdle(func() {
		d.closed = true
		freeErr = d.freeAll()
	})
	if err != nil {
		return err
	}
	return errors.Join(freeErr, d.GPU.Close())
}

// whenIdle runs f on a bound thread, once no kernel of a collective is running.
func (d *Device) whenIdle(f func()) (err error) {
	deadline := time.Now().Add(closeTimeout)
	run := func() { err = d.doBound(f) }
	for !d.freeLock.tryExclusive(run) {
		if time.Now().After(deadline) {
			return errors.New("NCCL is still busy on the GPU, which stays open until the process exits")
		}
		time.Sleep(time.Millisecond)
	}
	return err
}

func (d *Device) freeAll() error {
	if err := d.GPU.Sync(d.stream); err != nil {
		return err // the context is broken, so every step below would fail too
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

// fetch is runIfOpen for a function that has a result.
func fetch[T any](d *Device, f func() (T, error)) (value T, err error) {
	err = d.runIfOpen(func() error {
		value, err = f()
		return err
	})
	return value, err
}

// create calls the driver for a new handle, and adds that to one of the lists that Close frees.
func create[T driver.Stream | driver.Event | driver.Kernel](d *Device, list *[]T, newHandle func() (T, error)) (T, error) {
	return fetch(d, func() (T, error) {
		handle, err := newHandle()
		if err == nil {
			d.mu.Lock()
			defer d.mu.Unlock()
			*list = append(*list, handle)
		}
		return handle, err
	})
}

// Memory asks the driver how much memory is free.
func (d *Device) Memory() (driver.Memory, error) { return fetch(d, d.GPU.Memory) }

// NewStream returns a stream that lasts until DestroyStream or Close.
func (d *Device) NewStream() (driver.Stream, error) { return create(d, &d.streams, d.GPU.NewStream) }

// DestroyStream undoes NewStream.
func (d *Device) DestroyStream(s driver.Stream) error {
	err := d.runIfOpen(func() error {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.streams = slices.DeleteFunc(d.streams, func(o driver.Stream) bool { return o == s })
		return d.GPU.DestroyStream(s)
	})
	if errors.Is(err, errDeviceClosed) {
		return nil // Close has destroyed it
	}
	return err
}

// NewEvent returns an event, which lasts until Close.
func (d *Device) NewEvent() (driver.Event, error) { return create(d, &d.events, d.GPU.NewEvent) }

// Reached reports whether the work before an event is done.
func (d *Device) Reached(e driver.Event) (bool, error) {
	return fetch(d, func() (bool, error) { return d.GPU.Reached(e) })
}

// Elapsed returns the time between two events that have been reached.
func (d *Device) Elapsed(from, to driver.Event) (time.Duration, error) {
	return fetch(d, func() (time.Duration, error) { return d.GPU.Elapsed(from, to) })
}
