package gpu

import (
	"errors"
	"fmt"

	"github.com/allsum-go/allsum/internal/backend/gpu/kernels"
)

// Fill repeats a pattern over size bytes, after the kernels launched so far.
func (d *Device) Fill(dst uintptr, size int, pattern []byte) error {
	return d.paint(func(p *kernels.Painter) error { return p.Fill(dst, size, pattern) })
}

// Holds reports whether size bytes are what Fill would make them.
func (d *Device) Holds(src uintptr, size int, pattern []byte) (holds bool, err error) {
	err = d.paint(func(p *kernels.Painter) error {
		holds, err = p.Holds(src, size, pattern)
		return err
	})
	return holds, err
}

func (d *Device) paint(f func(*kernels.Painter) error) error {
	d.own.Lock()
	defer d.own.Unlock()
	return d.use(func() error {
		if d.painter == nil && d.noPainter == nil {
			d.painter, d.noPainter = kernels.NewPainter(d.GPU, d.stream)
		}
		if d.noPainter != nil { // as on a GPU or a driver that is too old for the PTX
			return fmt.Errorf("%w: %w", errors.ErrUnsupported, d.noPainter)
		}
		return f(d.painter)
	})
}
