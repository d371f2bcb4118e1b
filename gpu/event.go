package gpu

import (
	"fmt"
	"time"

	"github.com/allsum-go/allsum"
	gpubackend "github.com/allsum-go/allsum/internal/backend/gpu"
	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
)

// An Event marks a point in a stream. It can be recorded again and again, and lasts
// until its device is closed.
type Event struct {
	device *gpubackend.Device
	event  driver.Event
}

// NewEvent returns an event that counts as reached until it is recorded.
func NewEvent(dev *allsum.Device) (*Event, error) {
	d, err := backendOf(dev)
	if err != nil {
		return nil, err
	}
	event, err := d.NewEvent()
	if err != nil {
		return nil, err
	}
	return &Event{d, event}, nil
}

var errForeignEvent = fmt.Errorf("%w: the event is nil, or another device's", allsum.ErrArgument)

// Record moves an event to the present end of the stream.
func (s *Stream) Record(e *Event) error {
	if e == nil || e.device != s.device {
		return errForeignEvent
	}
	return s.explain(s.stream.Record(e.event))
}

// Await makes later work on the stream wait until an event is reached.
func (s *Stream) Await(e *Event) error {
	if e == nil || e.device != s.device {
		return errForeignEvent
	}
	return s.explain(s.stream.Await(e.event))
}

// Reached reports whether the work before the event has ended. It also ends after a
// failure, so only [Stream.Sync] tells whether it succeeded.
func (e *Event) Reached() (bool, error) { return e.device.Reached(e.event) }

// Since returns the GPU's time from an earlier event to e. Both must have been
// recorded and reached.
func (e *Event) Since(earlier *Event) (time.Duration, error) {
	if earlier == nil || earlier.device != e.device {
		return 0, errForeignEvent
	}
	return e.device.Elapsed(earlier.event, e.event)
}

// Handle returns the driver's event, for other libraries to record or wait for.
func (e *Event) Handle() uintptr { return uintptr(e.event) }
