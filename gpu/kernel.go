package gpu

import (
	"fmt"
	"math"
	"unsafe"

	"github.com/allsum-go/allsum"
	gpubackend "github.com/allsum-go/allsum/internal/backend/gpu"
	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
)

// A Kernel is a function that runs on a GPU. It lasts until its device is closed.
type Kernel struct {
	name   string
	device *gpubackend.Device
	kernel driver.Kernel
}

// LoadKernel has the driver compile PTX, such as `nvcc --ptx` writes, and
// returns the entry with the given name. The driver may first wait for calls
// that are under way on the GPU, so load kernels before starting any. On AMD's GPUs
// the error wraps errors.ErrUnsupported.
func LoadKernel(dev *allsum.Device, ptx, name string) (*Kernel, error) {
	d, err := backendOf(dev)
	if err != nil {
		return nil, err
	}
	k, err := d.Load(ptx, name)
	if err != nil {
		return nil, fmt.Errorf("loading kernel %s: %w", name, err)
	}
	return &Kernel{name, d, k}, nil
}

// A Grid is the shape of a launch.
type Grid struct {
	Blocks, Threads Dim // Threads is in each block
	SharedBytes     int // dynamic shared memory for each block
}

// A Dim is an extent in up to three dimensions. A zero Y or Z counts as 1.
type Dim struct{ X, Y, Z int }

// Cover returns a grid of one dimension with at least n threads, and at least one.
func Cover(n int) Grid {
	const threads = 256
	return Grid{Blocks: Dim{X: (max(n, 1)-1)/threads + 1}, Threads: Dim{X: threads}}
}

func (g Grid) forDriver() (driver.Grid, error) {
	valid := g.Blocks.X > 0 && g.Threads.X > 0
	toUint32 := func(n int) uint32 {
		valid = valid && n >= 0 && n <= math.MaxInt32
		return uint32(n)
	}
	extent := func(d Dim) [3]uint32 { return [3]uint32{toUint32(d.X), max(toUint32(d.Y), 1), max(toUint32(d.Z), 1)} }
	grid := driver.Grid{Blocks: extent(g.Blocks), Threads: extent(g.Threads), SharedBytes: toUint32(g.SharedBytes)}
	if !valid {
		return grid, fmt.Errorf("%w: the grid is %+v", allsum.ErrArgument, g)
	}
	return grid, nil
}

// An Arg is an argument of a kernel, from Pointer or Scalar.
type Arg struct{ arg gpubackend.Arg }

// Pointer passes the address of an Array's first element.
func Pointer[T allsum.Elem](a *allsum.Array[T]) Arg {
	return Arg{gpubackend.Arg{Buf: bufOf(a.Raw())}}
}

// Scalar passes a value. Its type must have the size of the kernel's
// parameter: a C int is an int32, and a cuDoubleComplex is a complex128.
func Scalar[T allsum.Elem](value T) Arg {
	arg := gpubackend.Arg{Size: int(unsafe.Sizeof(value))}
	*(*T)(unsafe.Pointer(&arg.Bits)) = value
	return Arg{arg}
}

// Launch starts the kernel on its device's default stream, and does not wait
// for it. Copies, kernels and calls issued afterwards see what it wrote; if it
// faults, they fail.
func (k *Kernel) Launch(grid Grid, args ...Arg) error { return k.launch(k.device.Launch, grid, args) }

func (k *Kernel) launch(launch func(driver.Kernel, driver.Grid, []gpubackend.Arg) error, grid Grid, args []Arg) error {
	plain := make([]gpubackend.Arg, len(args))
	for i, a := range args {
		plain[i] = a.arg
	}
	shape, err := grid.forDriver()
	if err == nil {
		err = launch(k.kernel, shape, plain)
	}
	if err != nil {
		return fmt.Errorf("launching kernel %s: %w", k.name, err)
	}
	return nil
}

// Sync waits for the kernels launched on a device so far.
func Sync(dev *allsum.Device) error {
	d, err := backendOf(dev)
	if err != nil {
		return err
	}
	return d.Sync()
}
