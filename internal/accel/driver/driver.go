// Package driver says what allsum needs from a GPU's driver, and binds CUDA's.
package driver

import "strconv"

// A Driver is a vendor's driver, loaded and initialised.
type Driver interface {
	// Version is that of the programming interface, and Release is the
	// driver's own version, if it can be told.
	Version() Version
	Release() string
	// Count returns how many GPUs this process can see, which is at least one.
	Count() int
	// Open prepares the GPU with an index below Count.
	Open(index int) (GPU, error)
}

// A GPU is one open device. Except for Info and Close, its methods work only
// on a locked thread that has called Bind. Those that take a stream return
// before the device has done the work.
type GPU interface {
	Info() Info
	// Bind makes this the calling thread's GPU.
	Bind() error
	Close() error

	Alloc(size int) (uintptr, error)
	// Free may wait for all work on the device, on any stream.
	Free(addr uintptr) error
	Zero(dst uintptr, size int, s Stream) error
	Copy(dst, src uintptr, size int, s Stream) error
	// Upload and Download may use the slice until the stream is done.
	Upload(dst uintptr, src []byte, s Stream) error
	Download(dst []byte, src uintptr, s Stream) error

	// NewStream returns a stream that is ordered with no other.
	NewStream() (Stream, error)
	DestroyStream(s Stream) error
	// Follow makes later work on s wait for all that is on lead now.
	Follow(s, lead Stream) error
	// Done reports whether a stream has finished its work, and Sync waits for that.
	Done(s Stream) (bool, error)
	Sync(s Stream) error

	// Load compiles the source of a module and returns one of its kernels.
	Load(source, name string) (Kernel, error)
	Unload(k Kernel) error
	// Launch runs a kernel. Params holds its arguments, each naturally aligned.
	Launch(k Kernel, grid Grid, params []byte, s Stream) error
}

// Info tells one GPU from another.
type Info struct {
	Model string
	BusID string // on the PCI bus, as sysfs spells it
	UUID  string // the same in every process and container that sees this GPU
}

// A Stream is a queue of work on a GPU.
type Stream uintptr

// A Kernel is a function on a GPU.
type Kernel struct {
	Module, Func uintptr
	// Params has each parameter's size in bytes. It is nil if the driver cannot tell.
	Params []int
}

// A Grid is the shape of a launch.
type Grid struct {
	Blocks, Threads [3]uint32
	SharedBytes     uint32
}

// A Version is a CUDA version: 1000 × major + 10 × minor.
type Version int

// Major returns the part of v within which programs and drivers are compatible.
func (v Version) Major() int { return int(v) / 1000 }

func (v Version) String() string {
	return strconv.Itoa(v.Major()) + "." + strconv.Itoa(int(v)%1000/10)
}
