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
// In an [Elastic] job the coordinator also chooses each attempt's members among the nodes, and
// the others wait as spares. If the job has Hosts, its launcher replaces a lost master.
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

// These suit ranks that run this binary's check or bench, as those of a preflight do.
const (
	// OwnRanksGrace is the time in which the other ranks reach the verdict of one that has
	// failed, unless they are still waiting to join.
	OwnRanksGrace = 2 * time.Second
	// OwnRanksStopTimeout is the time that ranks need to agree on a verdict after a signal.
	OwnRanksStopTimeout = 4 * time.Second
)

// A Job says what to start, and where. The zero Job is one rank of this
// binary on this host.
type Job struct {
	Layout

	Program string   // empty: this binary, or its copy on another host
	Args    []string // ${local_rank} in them is replaced
	Python  Python
	Env     []string // NAME=value, added to what the ranks inherit

	Role             string                // ROLE_NAME; empty: "default"
	VirtualLocalRank bool                  // every rank sees one GPU, and has LOCAL_RANK=0
	ShareGPUs        bool                  // the same, with any number of ranks for each GPU
	NUMABinding      procgroup.NUMABinding // in place of Bind
	MaxRestarts      int
	Preflight        Preflight
	Exclude          []string // hosts that get no ranks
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
	Nodes    int   // zero: one. In an elastic job, also with Hosts, the most that an attempt uses
	NodeRank int   // or OnArrival
	Serve    Serve // under OnArrival: whether this node is the master

	MasterAddr string // empty: loopback, or with Hosts an address of the first
	MasterPort int    // zero: a free one, which needs one node or Hosts
	Advertise  string // the ranks' MASTER_ADDR, if the master sets it for all
	ID         string // equal on all nodes; empty: random, or "none" where launchers could not agree on that

	JoinTimeout time.Duration // for all nodes to arrive; zero: 10 minutes, or HostsJoinTimeout
	Silence     time.Duration // after which a node is lost; zero: 20 seconds

	Elastic
}

// Elastic describes a job that can go on without a node, and whose further nodes are spares.
type Elastic struct {
	MinNodes  int  // the fewest that an attempt needs; zero: the job is not elastic
	Launchers int  // how many nodes will join, with the spares; zero if that is not known
	Closed    bool // no other node can come later

	LastCall time.Duration // how long MinNodes wait for more; zero: 30 seconds
	Rejoin   time.Duration // how long a node that was cut off tries to come back; zero: a minute
}

func (l Layout) isElastic() bool { return l.MinNodes > 0 }

func (l Layout) minNodes() int { return cmp.Or(l.MinNodes, l.Nodes) }

// IsOneNode reports whether the job has one node, and no spare.
func (l Layout) IsOneNode() bool { return l.Nodes == 1 && l.Launchers <= 1 }

// mayLeaveOut reports whether a job should go on without a node that cannot start. A program that
// is missing from the beginning is more likely the user's mistake than the node's fault.
func (l Layout) mayLeaveOut(problem *Failure) bool { return l.isElastic() && problem.ExitCode == 1 }

// outlivesNodes reports whether the ranks may start again while a lost node's are still running.
func (j Job) outlivesNodes() bool { return j.isElastic() && j.MaxRestarts > 0 }

// fenceTime is how long after a node has been silent for Silence its ranks are sure to be dead. It has
// heard nothing for as long, give or take a heartbeat, and has killed them one heartbeat later.
func (l Layout) fenceTime() time.Duration { return max(4*heartbeatInterval(l.Silence), time.Second) }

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
	if !j.isElastic() {
		j.Nodes = cmp.Or(len(j.Hosts), j.Nodes, 1)
		j.Launchers = j.Nodes
		j.Closed = true
	}
	j.Role = cmp.Or(j.Role, "default")
	j.StopTimeout = cmp.Or(j.StopTimeout, 30*time.Second)
	j.LoginTimeout = cmp.Or(j.LoginTimeout, time.Minute)
	j.Silence = cmp.Or(j.Silence, 20*time.Second)
	if len(j.Hosts) > 0 {
		j.JoinTimeout = cmp.Or(j.JoinTimeout, HostsJoinTimeout)
		j.Launchers = len(j.Hosts)
		j.Closed = true
	}
	j.JoinTimeout = cmp.Or(j.JoinTimeout, 10*time.Minute)
	j.LastCall = min(cmp.Or(j.LastCall, 30*time.Second), j.JoinTimeout)
	j.Rejoin = cmp.Or(j.Rejoin, time.Minute)
	if j.IsOneNode() {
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
