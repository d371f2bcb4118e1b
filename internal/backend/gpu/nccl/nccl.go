// Package nccl finds and binds NCCL, or AMD's RCCL, which has the same functions.
// It sets up the library's environment, and reads its log.
package nccl

import (
	"fmt"
	"time"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/elem"
)

// A Library is a loaded NCCL. It is safe from any goroutine.
type Library interface {
	Info() Info
	// Settings returns those that were applied. Before Apply, it returns what
	// the user has set in the environment or in NCCL's configuration files.
	Settings() (s Settings, applied bool)
	// Apply exports settings to NCCL for the life of the process, since NCCL reads
	// them once. Only the first call counts, and it must precede NewID and Init.
	Apply(s Settings)
	// NewID starts listening for the ranks of a new communicator.
	NewID() (ID, error)
	// Init joins a communicator with the calling thread's GPU. It blocks until
	// all ranks have, and cannot be interrupted.
	Init(id ID, rank, size int) (Comm, error)
	// Flush passes on what NCCL has logged, if the user asked to see it.
	Flush()
	// Notes returns what NCCL has done in this process so far.
	Notes() Notes
	// Alloc returns memory on the calling thread's GPU that can be registered.
	Alloc(size int) (uintptr, error)
	Free(addr uintptr) error
}

// A Comm is one rank's communicator. One thread at a time uses it,
// with its GPU bound, except as noted.
//
// NCCL's errors match coll.ErrNCCL. One that a peer's death could explain also
// matches coll.ErrPeerLost.
type Comm interface {
	// Launch puts ops on a stream as one group, in which nothing is ordered.
	// All ranks must group their collectives alike. It returns at once if
	// a group of the same shape has been launched before.
	Launch(ops []Op, s driver.Stream) error
	// Connect is Launch for a group that may need new connections.
	// It blocks until the peers make them too.
	Connect(ops []Op, s driver.Stream) error
	// Register lets the communicator use memory from Alloc in place.
	Register(addr uintptr, size int) (handle uintptr, err error)
	Deregister(handle uintptr) error
	// Err returns the asynchronous error, if any, of work already launched.
	Err() error
	// Transports names what Connect has used so far. It is safe from any goroutine.
	Transports() []string
	// Destroy frees a communicator whose work is done. It may wait for peers.
	Destroy() error
	// Abort ends the communicator's kernels, and a Connect that another thread
	// is blocked in, and frees it. It may block after that.
	Abort()
}

// Info says which library is loaded.
type Info struct {
	Name    string // "nccl" or "rccl"
	Path    string
	Version Version
}

// Notes are what a diagnosis needs to know of NCCL, beyond its transports. Most come from its log.
type Notes struct {
	Starting  bool          `json:",omitempty"` // Init has not returned
	StartTime time.Duration `json:",omitempty"` // of the last Init that has
	Network   string        `json:",omitempty"` // NCCL's name for it, such as "Socket" or "IB"
	GPUDirect bool          `json:",omitempty"` // some connection has GPUDirect RDMA
	NoNVLS    bool          `json:",omitempty"` // the GPU has no NVLink SHARP

	// NVLSFailure says why NCCL went on without NVLink SHARP, although the GPU has it.
	NVLSFailure string `json:",omitempty"`
	// Error is NCCL's first error, or else the failure that it is still trying again.
	Error string `json:",omitempty"`
}

// Settings are the choices that allsum makes for NCCL. An empty one is left to NCCL.
type Settings struct {
	HostID    string // NCCL_HOSTID
	Interface string // NCCL_SOCKET_IFNAME
}

// An ID is an ncclUniqueId: it tells the ranks of a new communicator where to connect.
type ID [128]byte

// A Version is 10000 × major + 100 × minor + patch.
type Version int

func (v Version) String() string { return fmt.Sprintf("%d.%d.%d", v/10000, v/100%100, v%100) }

// A Func is one of NCCL's operations.
type Func uint8

// The operations that every supported version has.
const (
	AllReduce Func = iota
	Reduce
	Broadcast
	AllGather
	ReduceScatter
	Send
	Recv
)

// An Op is one operation on device memory. Send uses only Src, and Recv only Dst.
type Op struct {
	Func     Func
	Type     elem.Type
	Op       elem.Op
	Peer     int // or the root
	Count    int // elements; in each rank's part for AllGather and ReduceScatter
	Dst, Src uintptr
}
