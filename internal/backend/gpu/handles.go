package gpu

import (
	"errors"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
)

// This file makes the streams and events that users hold, and that Close frees.

// NewStream returns a stream that lasts until DestroyStream or Close.
func (d *Device) NewStream() (s driver.Stream, err error) {
	err = d.runIfOpen(func() error {
		if s, err = d.GPU.NewStream(); err == nil {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.streams = append(d.streams, s)
		}
		return err
	})
	return s, err
}

// DestroyStream undoes NewStream.
func (d *Device) DestroyStream(s driver.Stream) error {
	err := d.runIfOpen(func() error {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.streams = slices.DeleteFunc(d.streams, func(o driver.Stream) bool { return o == s })
		return d.GPU.DestroyStream(s)
	})
	if errors.Is(err, errDeviceClosed) {
		return nil
	}
	return err
}

// NewEvent returns an event, which lasts until Close.
func (d *Device) NewEvent() (e driver.Event, err error) {
	err = d.runIfOpen(func() error {
		if e, err = d.GPU.NewEvent(); err == nil {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.events = append(d.events, e)
		}
		return err
	})
	return e, err
}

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
