// Package judge says why a job hangs, is slow or has failed, and names the ranks at
// fault. It serves allsum run, status and explain, which only differ in where they get
// the facts for a [Job]: from live ranks, from NCCL's RAS service, or from logs and dumps.
//
// It follows waits with package blame, as the library does. For the library's own jobs,
// whose ranks have done that themselves, [OfLibrary] gives the same findings.
//
// The package uses no files, sockets or clock. All ranks are in the job's
// numbering, never in that of a group.
package judge

import (
	"slices"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/causes"
)

// A Job is what is known of a job's ranks, at one moment.
type Job struct {
	Ranks  []Rank           // by rank
	Groups map[string]Group // by any key that is equal on all ranks
	Calls  Comparer         // of the collectives that the ranks have made
}

// A Group is a process group. One that has two backends counts as two, since each
// numbers its own collectives.
type Group struct {
	Title   string // for messages, such as "default group" or "group 3 (mesh_tp)"
	Members []int  // nil if they are not known
}

// A Rank is what is known of one process. Any field may be missing.
type Rank struct {
	Host string `json:",omitempty"`
	PID  int    `json:",omitempty"`

	// Recorded says that Progress and Transfers are up to date. The rank has then made
	// no call in a group that they leave out.
	Recorded  bool       `json:",omitempty"`
	Progress  []Progress `json:",omitempty"`
	Transfers []Transfer `json:",omitempty"`
	// Blocked is a wait that no flight recorder shows, such as in init_process_group.
	Blocked *Blocked `json:",omitempty"`

	NewGroup *NewGroup `json:",omitempty"` // the last that it is a member of

	Handling  string    `json:",omitempty"` // the exception that its main thread is handling, as in a finally block
	Threads   []Thread  `json:",omitempty"` // the main thread first
	Condition Condition `json:",omitempty"`
	Warnings  []string  `json:",omitempty"` // NCCL's, the earliest first
	Error     *Error    `json:",omitempty"` // that it has ended with, or is ending with
	Exiting   bool      `json:",omitempty"` // its program has ended
	Exit      *Exit     `json:",omitempty"` // nil while it runs, or if that is not known

	callFailed bool // see markFailedCalls
}

// AwaitsTransfer reports whether the rank waits in a send or a receive.
func (r *Rank) AwaitsTransfer() bool {
	return slices.ContainsFunc(r.Transfers, func(t Transfer) bool { return t.Awaited })
}

// Progress is how far a rank has come in one group's collectives, which count from 1.
type Progress struct {
	Group  string
	Issued uint64 // how many it has enqueued
	Done   uint64 // how many have ended
	// Queued is how many of those enqueued are known not to have started on the GPU.
	Queued uint64 `json:",omitempty"`

	Call Call          // number Done+1 if the rank has issued that, or else the last one
	Age  time.Duration // of Call, or since the call before it ended if that was later
}

// A Transfer is a send or a receive that is not known to have ended.
type Transfer struct {
	Group string
	Call  Call // its Kind is Send or Recv
	Peer  int  // or AnyRank
	Tag   int  `json:",omitempty"`
	// Number counts the rank's transfers of this kind with this peer. It is for Gloo,
	// where a posted transfer may have ended unseen. Under NCCL it is zero.
	Number uint64 `json:",omitempty"`

	Awaited bool `json:",omitempty"` // the rank, or its GPU, waits for it; else it is only posted
	Age     time.Duration
}

// AnyRank is the Peer of a receive that takes a message from any member of its group.
const AnyRank = -1

// Blocked is a function of torch.distributed that does not return.
type Blocked struct {
	Call    Call  // its Kind is the function's name
	Members []int `json:",omitempty"` // the ranks that must call it too; nil: any rank may have to
	Age     time.Duration
}

// A NewGroup is one rank's call of new_group.
type NewGroup struct {
	Name    string // which PyTorch gives it by counting the calls
	Members string // such as "ranks 0-3"
}

// A Frame is one line of a Python stack.
type Frame struct {
	File     string
	Line     int
	Function string
}

// A Thread is the Python stack of one thread, the innermost frame first.
type Thread []Frame

// A Condition is a state of a process that keeps it from running its program.
type Condition string

// The conditions. Each reads well after "the process".
const (
	Suspended       Condition = "is stopped by a signal or a debugger"
	Swapping        Condition = "is swapping"
	Uninterruptible Condition = "is blocked on a file system or in a driver"
	HoldsGIL        Condition = "holds the GIL in native code"
	NoHeartbeat     Condition = "is frozen or unreachable"
	Unreachable     Condition = "does not answer"
)

// An Error is a Python exception, or a fatal error of native code.
type Error struct {
	Text  string    // such as "ValueError: bad batch", without C++ frames
	Stack Thread    `json:",omitempty"`
	At    time.Time `json:",omitzero"`

	known *causes.Cause // once it has been looked up
}

// An Exit is how a rank's process ended.
type Exit struct {
	Code    int            // 128 + n for signal n
	Signal  syscall.Signal `json:",omitempty"`
	Stopped bool           `json:",omitempty"` // by its launcher, after another failure
	At      time.Time      `json:",omitzero"`
}
