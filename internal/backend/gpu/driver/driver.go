// Package driver loads CUDA's driver or HIP's runtime, and gives both one interface:
// the few functions that allsum needs of a GPU.
package driver

import (
	"strconv"
	"time"
)

// A Vendor makes GPUs.
type Vendor int

// The vendors.
const (
	NVIDIA Vendor = iota
	AMD
)

// A Driver is a vendor's driver, loaded and initialised.
type Driver interface {
	Vendor() Vendor
	// File is the library that was loaded.
	File() string
	// Stub is the CUDA toolkit's stub library, if that was found before File and skipped.
	Stub() string
	// Version is that of the programming interface, and Release is the
	// driver's own version, if it can be told.
	Version() Version
	Release() string
	// Count returns how many GPUs this process can see, which is at least one.
	Count() int
	// BusID returns that of a GPU, without opening it.
	BusID(index int) (string, error)
	// Open prepares the GPU with an index below Count.
	Open(index int) (GPU, error)
}

// A GPU is one open device. Except for Info and Close, its methods work only
// on a locked thread that has called Bind. Those that take a stream return
// before the device has done the work. What a driver cannot do at all is an
// error that wraps errors.ErrUnsupported.
type GPU interface {
	Info() Info
	// Bind makes this the calling thread's GPU.
	Bind() error
	Close() error

	Architecture() (Architecture, error)
	Memory() (Memory, error)
	// AllocPinned returns host memory that the GPU copies at full speed. It lasts as long as the context.
	AllocPinned(size int) ([]byte, error)
	Alloc(size int) (uintptr, error)
	// Free may wait for all work on the device, on any stream.
	Free(addr uintptr) error
	// IsDeviceMemory reports whether an address is in memory that the driver has allocated.
	IsDeviceMemory(addr uintptr) bool
	Zero(dst uintptr, size int, s Stream) error
	Copy(dst, src uintptr, size int, s Stream) error
	// Upload and Download may use the slice until the stream is done.
	Upload(dst uintptr, src []byte, s Stream) error
	Download(dst []byte, src uintptr, s Stream) error

	// Export returns a handle to what Alloc returned, by which another process can
	// Import it. It must not be freed until that process has called Unmap, which
	// may wait as Free does.
	Export(addr uintptr) (Handle, error)
	Import(h Handle) (uintptr, error)
	Unmap(addr uintptr) error

	// NewStream returns a stream that is ordered with no other.
	NewStream() (Stream, error)
	DestroyStream(s Stream) error
	// AwaitStream makes later work on s wait for all the work that is on other now.
	AwaitStream(s, other Stream) error
	// Done reports whether a stream has finished its work, and Sync waits for that.
	Done(s Stream) (bool, error)
	Sync(s Stream) error

	NewEvent() (Event, error)
	DestroyEvent(e Event) error
	// Record puts an event behind the work now on a stream, and Await makes later
	// work on a stream wait for it.
	Record(e Event, s Stream) error
	Await(s Stream, e Event) error
	Reached(e Event) (bool, error)
	Elapsed(from, to Event) (time.Duration, error)

	// BeginCapture makes a stream record its work, and not run it, until EndCapture.
	BeginCapture(s Stream) error
	EndCapture(s Stream) (Graph, error)
	LaunchGraph(g Graph, s Stream) error
	DestroyGraph(g Graph) error

	// Load compiles a module's PTX and returns the named kernels. To Unload one
	// unloads them all.
	Load(ptx string, names ...string) ([]Kernel, error)
	Unload(k Kernel) error
	// Launch runs a kernel. Params holds its arguments, each naturally aligned.
	Launch(k Kernel, grid Grid, params []byte, s Stream) error
}

// Info tells one GPU from another.
type Info struct {
	Model string
	BusID string // on the PCI bus, as sysfs spells it
	UUID  string // the same in every process and container that sees this GPU
	// Card is the UUID of the whole GPU. It differs from UUID for a MIG instance.
	Card string
}

// Architecture is what decides which kernels one of NVIDIA's GPUs can run, and how many at once.
type Architecture struct {
	Major           int // of its compute capability
	Multiprocessors int
	Integrated      bool // its memory is the host's
}

// Memory is the size of a GPU's memory, in bytes.
type Memory struct{ Free, Total int }

// A Stream is a queue of work on a GPU.
type Stream uintptr

// An Event is a point in a stream.
type Event uintptr

// A Graph is captured work, ready to launch.
type Graph uintptr

// A Handle names memory to other processes.
type Handle [64]byte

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

// A Version is one of CUDA or HIP: 1000 × major + 10 × minor.
type Version int

// Major returns the part of v within which programs and drivers are compatible.
func (v Version) Major() int { return int(v) / 1000 }

func (v Version) String() string {
	return strconv.Itoa(v.Major()) + "." + strconv.Itoa(int(v)%1000/10)
}
