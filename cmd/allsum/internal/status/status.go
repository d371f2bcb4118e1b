// Package status shows a running job from outside. It finds the job in its
// store, asks each rank's monitor for a snapshot, and makes a View of them.
// It writes nothing to the store, and takes no part in the job.
package status

import "github.com/allsum-go/allsum/internal/job/blame"

// A View is all jobs at one store, at one moment.
type View struct {
	Schema int    `json:"schema"`
	Store  string `json:"store"`
	Error  string `json:"error,omitempty"` // why the store did not lead to a job
	Jobs   []Job  `json:"jobs"`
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
)

// The states of a rank in a job that is joining, besides those of package blame.
const (
	Joined  blame.State = "joined"
	Missing blame.State = "missing"
)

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
