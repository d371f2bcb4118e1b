// Package rdma tries the RDMA paths between the hosts of a job. Each host runs an [Agent], in
// a process that can be killed. Rank 0 leads them through a [Fabric], and a [Survey] decides
// what to try. It only collects; package rules judges.
package rdma

import (
	"net/netip"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe/verbs"
)

// A Step is what an agent does for a request. All agents end a step before any begins the next.
type Step string

// The steps. A trial takes those from Create to Verify. A measurement ends with Measure instead.
const (
	Open       Step = "open"   // the ports, once
	Create     Step = "create" // queue pairs, in place of the earlier ones
	Connect    Step = "connect"
	WriteShort Step = "short write"
	WriteLong  Step = "long write"
	Verify     Step = "verify" // what the peer has written
	Measure    Step = "measure"
)

// The sizes of the writes, in bytes. A long one takes several packets of any MTU.
const (
	ShortBytes = 8
	LongBytes  = 64 << 10
)

// LockedBytes is how much memory a host must be able to register: about what NCCL needs
// for two connections. An agent never locks more.
const LockedBytes = 16 << 20

// maxEnds is the most queue pairs that an agent has at a time.
const maxEnds = 64

// A Request asks an agent for a step. With an empty step, it has nothing to do.
type Request struct {
	Step     Step          `json:",omitempty"`
	Ports    []PortName    `json:",omitempty"` // for Open
	Settings Settings      `json:",omitzero"`  // for Open
	Ends     []EndRequest  `json:",omitempty"` // for the other steps
	Timeout  verbs.Timeout `json:",omitempty"`
	Duration time.Duration `json:",omitempty"` // for Measure
}

// A PortName is a port of some host.
type PortName struct {
	Device string
	Number int
}

// Settings are those of NCCL that hold for all queue pairs of a host.
type Settings struct {
	PKeyIndex, ServiceLevel, TrafficClass int
	RoutableGID                           int // on InfiniBand, the index of the GID for other subnets
}

// An EndRequest is the part of a request for one queue pair.
type EndRequest struct {
	ID   uint32  // not 0, and never used again in the job
	Port int     `json:",omitempty"` // for Create: an index into the ports of Open
	RoCE bool    `json:",omitempty"` // for Create
	GID  int     `json:",omitempty"` // for Create, on RoCE
	Peer Address `json:",omitzero"`  // for Connect, with the path's MTU
}

// An Address is what the peer of a queue pair must know.
type Address struct {
	ID     uint32
	Number uint32
	LID    uint16 `json:",omitempty"`
	GID    netip.Addr
	MTU    int
	Inbox  verbs.Remote
}

// A Response answers a request. It has an entry for each of the request's ports or ends.
type Response struct {
	Ports []PortStatus  `json:",omitempty"`
	Ends  []EndResponse `json:",omitempty"`

	NoLibrary string `json:",omitempty"` // for Open: why libibverbs cannot be used
	Lost      string `json:",omitempty"` // the agent has crashed or hung, as its parent says here
}

// A PortStatus says whether a port could be opened.
type PortStatus struct {
	Obstacle Obstacle `json:",omitempty"`
	Error    string   `json:",omitempty"`
	Listed   int      // the place of its device in libibverbs' list
}

// An Obstacle keeps a port from being tried.
type Obstacle string

// The obstacles.
const (
	NoProvider   Obstacle = "no provider"   // libibverbs does not list the device
	Unsupported  Obstacle = "unsupported"   // it has no reliable queue pairs
	LockedMemory Obstacle = "locked memory" // too little can be registered
	Broken       Obstacle = "broken"        // any other error of the device
)

// An EndResponse is the part of a response for one queue pair.
type EndResponse struct {
	Error   string          `json:",omitempty"`
	Address Address         `json:",omitzero"` // after Create
	Sample  netprobe.Sample `json:",omitzero"` // after Measure
}
