// Package status shows running jobs from outside, and takes no part in them.
//
// An Observer finds the library's jobs in a store, and asks each rank's monitor for a
// snapshot. A Finder adds the jobs that this user's launchers run, and one that only
// NCCL's RAS service knows. Both return a View.
package status

import (
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/job/blame"
)

// A View is all jobs that were found, at one moment.
type View struct {
	Schema int    `json:"schema"`
	Store  string `json:"store"`
	Error  string `json:"error,omitempty"` // why the store did not lead to a job
	Jobs   []Job  `json:"jobs"`
	// RASError says why NCCL's RAS service did not lead to a job, if something listens there.
	RASError string `json:"ras_error,omitempty"`

	storeIsEmpty   bool // it answered, and knows of no job of the library
	foundOtherwise bool // than in the store, whose Error then matters little
}

// add adds jobs that were not found in the store.
func (v *View) add(jobs ...Job) {
	v.Jobs = append(v.Jobs, jobs...)
	v.foundOtherwise = v.foundOtherwise || len(jobs) > 0
}

// A State is how a job is doing.
type State string

// The states of a job.
const (
	Joining     State = "joining"
	Running     State = "running"
	Waiting     State = "waiting" // some rank has been in one call for a second
	Failed      State = "failed"  // it has a verdict
	Ended       State = "ended"
	Unreachable State = "unreachable" // no rank answers
	Unknown     State = "unknown"     // what NCCL's RAS service says does not tell
)

// The states of a rank in a job that is joining, besides those of package blame.
const (
	Joined  blame.State = "joined"
	Missing blame.State = "missing"
)

// Still is the state of a rank that has launched no collective lately, if only NCCL's RAS service was asked.
const Still blame.State = "still"

// A Job is one job in a View.
type Job struct {
	ID        string `json:"id"`
	State     State  `json:"state"`
	Summary   string `json:"summary"`
	WorldSize int    `json:"world_size"`
	// Culprits are the ranks that the others wait for, or that have not joined, or
	// that the verdict names.
	Culprits     []int  `json:"culprits"`
	LastToArrive []int  `json:"last_to_arrive"`
	Ranks        []Rank `json:"ranks"`
	Folds        []Fold `json:"folds"`

	Findings   []report.Finding  `json:"findings"`
	Activities []report.Activity `json:"activities,omitempty"`  // with the ranks' Python stacks
	NotSeen    []string          `json:"not_seen,omitempty"`    // sentences
	Notes      []string          `json:"notes,omitempty"`       // sentences
	NCCLReport string            `json:"nccl_report,omitempty"` // from an NCCL that allsum cannot judge

	ofLibrary bool // the ranks' own monitors were asked
	ofBackend bool // it has joined through one of PyTorch's stores, so a launcher may know it by another id
}

// A Rank is one process of a Job.
type Rank struct {
	Rank  int         `json:"rank"`
	Host  string      `json:"host,omitempty"`
	PID   int         `json:"pid,omitempty"`
	State blame.State `json:"state"`
	Waits uint64      `json:"waits"` // see monitor.Snapshot
	Calls []Call      `json:"calls,omitempty"`
}

// A Call is one of a rank's last calls.
type Call struct {
	Group   string  `json:"group,omitempty"` // empty for the joined group
	Seq     uint64  `json:"seq,omitempty"`
	Call    string  `json:"call"`
	Site    string  `json:"site,omitempty"`
	State   string  `json:"state,omitempty"`
	Seconds float64 `json:"seconds"`
}

// A Fold is a set of ranks that are doing the same thing, and so share one line of the text.
type Fold struct {
	Ranks []int       `json:"ranks"`
	Hosts []string    `json:"hosts"`
	State blame.State `json:"state"`
	// Call is the call in progress, or else the last one. Its Seconds are the longest that
	// any of the ranks has been in this state. For running ranks it is the lowest rank's call.
	Call       *Call  `json:"call,omitempty"`
	WaitingFor []int  `json:"waiting_for,omitempty"`
	Reason     string `json:"reason,omitempty"` // why silent ranks did not respond
}
