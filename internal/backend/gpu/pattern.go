package gpu

import (
	"errors"
	"fmt"

	"github.com/allsum-go/allsum/internal/backend/gpu/kernels"
)

// Fill repeats a pattern over size bytes, after the kernels launched so far.
func (d *Device) Fill(dst uintptr, size int, pattern []byte) error {
	return d.withPatternKernels(func(p *kernels.PatternKernels) error { return p.Fill(dst, size, pattern) })
}

// Holds reports whether size bytes are what Fill would make them.
func (d *Device) Holds(src uintptr, size int, pattern []byte) (holds bool, err error) {
	err = d.withPatternKernels(func(p *kernels.PatternKernels) error {
		holds, err = p.Holds(src, size, pattern)
		return err
	})
	return holds, err
}

func (d *Device) withPatternKernels(f func(*kernels.PatternKernels) error) error {
	d.builtinMu.Lock()
	defer d.builtinMu.Unlock()
	return d.runIfOpen(func() error {
		if d.patterns == nil && d.patternsErr == nil {
			d.patterns, d.patternsErr = kernels.LoadPatternKernels(d.GPU, d.stream)
		}
		if d.patternsErr != nil { // as on a GPU or a driver that is too old for the PTX
			return fmt.Errorf("%w: %w", errors.ErrUnsupported, d.patternsErr)
		}
		return f(d.patterns)
	})
}
