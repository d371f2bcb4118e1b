package accel

import (
	"time"

	"github.com/allsum-go/allsum/internal/accel/driver"
)

// NewEvent returns an event, which lasts until Close.
func (d *Device) NewEvent() (e driver.Event, err error) {
	err = d.use(func() error {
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
	err = d.use(func() error {
		reached, err = d.GPU.Reached(e)
		return err
	})
	return reached, err
}

// Elapsed returns the time between two events that have been reached.
func (d *Device) Elapsed(from, to driver.Event) (elapsed time.Duration, err error) {
	err = d.use(func() error {
		elapsed, err = d.GPU.Elapsed(from, to)
		return err
	})
	return elapsed, err
}
