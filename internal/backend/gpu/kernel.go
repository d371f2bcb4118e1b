package gpu

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/backend/gpu/kernels"
	"github.com/allsum-go/allsum/internal/coll"
)

// An Arg is one argument of a kernel: a scalar, or else the address of Buf.
type Arg struct {
	Size int       // of the scalar, in bytes; 0 for a Buf
	Bits [2]uint64 // the lower 8 bytes first
	Buf  coll.Buf
}

// Load compiles a module and returns one of its kernels, which lasts until Close.
func (d *Device) Load(source, name string) (driver.Kernel, error) {
	return create(d, &d.kernels, func() (driver.Kernel, error) {
		loaded, err := d.GPU.Load(source, name)
		if err != nil {
			return driver.Kernel{}, err
		}
		return loaded[0], nil
	})
}

// Launch puts a kernel on the default stream.
func (d *Device) Launch(k driver.Kernel, grid driver.Grid, args []Arg) error {
	return d.withParams(k, args, func(params []byte) error {
		return d.runIfOpen(func() error {
			defer d.launches.Add(1)
			return d.GPU.Launch(k, grid, params, d.stream)
		})
	})
}

// withParams checks and packs a kernel's arguments, and keeps its Arrays from being
// freed during launch.
func (d *Device) withParams(k driver.Kernel, args []Arg, launch func(params []byte) error) error {
	if k.Params != nil && len(k.Params) != len(args) {
		return fmt.Errorf("%w: the kernel takes %d arguments, not %d", coll.ErrArgument, len(k.Params), len(args))
	}
	var params []byte
	for i, arg := range args {
		if arg.Size == 0 {
			if !arg.Buf.OnGPU() || arg.Buf.Block.Device != d {
				return fmt.Errorf("%w: argument %d is no Array on the kernel's device", coll.ErrArgument, i)
			}
			if !arg.Buf.Block.Retain() {
				return fmt.Errorf("%w: argument %d has been freed", coll.ErrArgument, i)
			}
			defer arg.Buf.Block.Release() // once it is launched, Free waits for the kernel
			arg = Arg{Size: 8, Bits: [2]uint64{uint64(arg.Buf.Addr())}}
		}
		if k.Params != nil && k.Params[i] != arg.Size {
			return fmt.Errorf("%w: argument %d has %d bytes, and the kernel takes %d", coll.ErrArgument, i, arg.Size, k.Params[i])
		}
		for len(params)%arg.Size != 0 {
			params = append(params, 0)
		}
		end := len(params) + arg.Size
		params = binary.LittleEndian.AppendUint64(params, arg.Bits[0])
		if arg.Size > 8 {
			params = binary.LittleEndian.AppendUint64(params, arg.Bits[1])
		}
		params = params[:end]
	}
	return launch(params)
}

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
