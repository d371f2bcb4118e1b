package gpu

import (
	"errors"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
)

// This file makes the streams and events that users hold, and that Close frees.

// create calls the driver for a new handle, and adds that to one of the device's lists.
func create[T driver.Stream | driver.Event | driver.Kernel](d *Device, list *[]T, newHandle func() (T, error)) (handle T, err error) {
	err = d.runIfOpen(func() error {
		if handle, err = newHandle(); err != nil {
			return err
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		*list = append(*list, handle)
		return nil
	})
	return handle, err
}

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
func (d *Device) Reached(e driver.Event) (reached bool, err error) {
	err = d.runIfOpen(func() error {
		reached, err = d.GPU.Reached(e)
		return err
	})
	return reached, err
}

// Elapsed returns the time between two events that have been reached.
func (d *Device) Elapsed(from, to driver.Event) (elapsed time.Duration, err error) {
	err = d.runIfOpen(func() error {
		elapsed, err = d.GPU.Elapsed(from, to)
		return err
	})
	return elapsed, err
}
