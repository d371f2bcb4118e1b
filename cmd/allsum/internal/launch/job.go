// Package launch starts the ranks of a job and supervises them, on this host
// or on others over ssh.
//
// The launcher is the caller of [Run]. It starts one agent per node, which is this
// same binary as a helper process (see [Agent]). The agent starts the node's ranks.
// If the launcher dies, the agent ends them. Behind ssh the agent's parent is a
// guard process, which ends them if the agent dies.
//
// The agent of node 0, the master, also runs the coordinator, on the job's master
// port. Every agent connects to the coordinator, which decides when ranks start,
// which failure came first and whether to restart. One start of all ranks is an
// attempt. The same port serves the ranks' store, and allsum status.
//
// The coordinator also runs the job's [watch.Watcher], and each agent answers for its ranks.
package launch

import (
	"cmp"
	"context"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/hostfile"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/procgroup"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch"
)

// Limits on a job's size.
const (
	MaxNodes        = hostfile.MaxHosts
	MaxRanksPerNode = hostfile.MaxSlots
)

// HostsJoinTimeout is the default of Layout.JoinTimeout with Hosts, whose nodes all start at once.
const HostsJoinTimeout = 20 * time.Second

// A Job says what to start, and where. The zero Job is one rank of this
// binary on this host.
type Job struct {
	Layout

	Program string   // empty: this binary, or its copy on another host
	Args    []string // ${local_rank} in them is replaced
	Python  Python
	Env     []string // NAME=value, added to what the ranks inherit

	Role             string // ROLE_NAME; empty: "default"
	VirtualLocalRank bool   // every rank sees one GPU, and has LOCAL_RANK=0
	ShareGPUs        bool   // the same, with any number of ranks for each GPU
	MaxRestarts      int
	Logs             Logs
	Watch            watch.Options // only the master's limits are used

	// LoginTimeout is how long a host may take to give a shell over ssh. Zero means a minute.
	LoginTimeout time.Duration
	// Grace is how long ranks may go on after another has failed, before they
	// get SIGTERM.
	Grace time.Duration
	// StopTimeout is the time from SIGTERM, or a forwarded signal, to SIGKILL.
	// Zero means 30 seconds.
	StopTimeout time.Duration
	// Signals are those that Run catches and forwards, and that end the job.
	// Nil means INT, TERM, HUP and QUIT.
	Signals []syscall.Signal
}

// Python says whether Job.Program is handed to a Python interpreter.
type Python int

// The ways to run a program.
const (
	NoPython     Python = iota // PROGRAM
	PythonScript               // python -u PROGRAM
	PythonModule               // python -u -m PROGRAM
)

// A Layout says which nodes a job has, how they meet, and how many ranks each
// starts.
type Layout struct {
	Procs Procs
	Bind  procgroup.Binding

	// Hosts, if any, are the nodes: one launcher starts them all. A host's
	// slots replace Procs.
	Hosts []hostfile.Host
	SSH   []string // the command that reaches a host; nil: ssh

	// Without Hosts, every node has a launcher of its own.
	Nodes    int   // zero: one
	NodeRank int   // or OnArrival
	Serve    Serve // under OnArrival: whether this node is the master

	MasterAddr string // empty: loopback, or with Hosts an address of the first
	MasterPort int    // zero: a free one, which needs one node or Hosts
	Advertise  string // the ranks' MASTER_ADDR, if the master sets it for all
	ID         string // equal on all nodes; empty: random, or "none" where launchers could not agree on that

	JoinTimeout time.Duration // for all nodes to arrive; zero: 10 minutes, or HostsJoinTimeout
	Silence     time.Duration // after which a node is lost; zero: 20 seconds
}

// MayBeFirst reports whether this node is node 0, or will try to be. Under
// OnArrival that can take looking up the master's name.
func (l Layout) MayBeFirst(ctx context.Context) bool {
	if l.NodeRank != OnArrival {
		return l.NodeRank == 0
	}
	return l.Serve == Always || l.Serve == IfMaster && isThisHost(ctx, l.MasterAddr)
}

// OnArrival is the NodeRank of nodes that are numbered as they reach the master.
const OnArrival = -1

// Serve says whether a node without a rank of its own opens the master port.
type Serve int

// The choices of torchrun's is_host setting.
const (
	IfMaster Serve = iota // if MasterAddr is this host, and the port is free
	Always
	Never
)

// Procs is a number of ranks, which each node works out for itself from the
// first of N, GPUs and CPUs that gives one. The zero value is one rank.
type Procs struct {
	N       int
	GPUs    bool // one per GPU
	CPUs    bool // one per CPU that the node may use
	MaxCPUs int  // counts no more CPUs than this, unless zero
	Min     int  // a smaller count of CPUs is raised to this, and of GPUs if the job has one node
}

var defaultSignals = []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT}

func (j Job) withDefaults() Job {
	j.Nodes = cmp.Or(len(j.Hosts), j.Nodes, 1)
	j.Role = cmp.Or(j.Role, "default")
	j.StopTimeout = cmp.Or(j.StopTimeout, 30*time.Second)
	j.LoginTimeout = cmp.Or(j.LoginTimeout, time.Minute)
	j.Silence = cmp.Or(j.Silence, 20*time.Second)
	if len(j.Hosts) > 0 {
		j.JoinTimeout = cmp.Or(j.JoinTimeout, HostsJoinTimeout)
	}
	j.JoinTimeout = cmp.Or(j.JoinTimeout, 10*time.Minute)
	if j.Nodes == 1 {
		j.NodeRank = 0
	}
	if len(j.Hosts) > 0 || j.MasterPort == 0 {
		j.ID = cmp.Or(j.ID, randomID())
	}
	j.ID = cmp.Or(j.ID, "none")
	if j.Signals == nil {
		j.Signals = defaultSignals
	}
	if j.SSH == nil {
		j.SSH = []string{"ssh"}
	}
	return j
}
