package gpu

import (
	"encoding/binary"
	"fmt"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/coll"
)

// An Arg is one argument of a kernel: a scalar, or else the address of Buf.
type Arg struct {
	Size int // of the scalar, in bytes; 0 for a Buf
	Bits uint64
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
			arg = Arg{Size: 8, Bits: uint64(arg.Buf.Addr())}
		}
		if k.Params != nil && k.Params[i] != arg.Size {
			return fmt.Errorf("%w: argument %d has %d bytes, and the kernel takes %d", coll.ErrArgument, i, arg.Size, k.Params[i])
		}
		for len(params)%arg.Size != 0 {
			params = append(params, 0)
		}
		params = binary.LittleEndian.AppendUint64(params, arg.Bits)[:len(params)+arg.Size]
	}
	return launch(params)
}
