// Package status shows a running job from outside. It finds the job in its
// store, asks each rank for a snapshot, and folds the answers into a View.
// It writes nothing to the store, and takes no part in the job.
package status

import "github.com/allsum-go/allsum/internal/job/monitor"

// A View is all jobs at one store, at one moment.
type View struct {
	Schema int    `json:"schema"`
	Store  string `json:"store"`
	Error  string `json:"error,omitempty"` // why the store was of no help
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

// The states of a rank in a job that is joining, beside those of package roster.
const (
	Joined  monitor.State = "joined"
	Missing monitor.State = "missing"
)

// A Job is one job in a View.
type Job struct {
	ID        string `json:"id"`
	State     State  `json:"state"`
	Summary   string `json:"summary"`
	WorldSize int    `json:"world_size"`
	// Culprits are at the ends of the waits, missing, or named by the verdict.
	Culprits     []int  `json:"culprits"`
	LastToArrive []int  `json:"last_to_arrive"`
	Ranks        []Rank `json:"ranks"`
	Folds        []Fold `json:"folds"`
}

// A Rank is one process of a Job.
type Rank struct {
	Rank  int           `json:"rank"`
	Host  string        `json:"host,omitempty"`
	PID   int           `json:"pid,omitempty"`
	State monitor.State `json:"state"`
	Waits uint64        `json:"waits"` // calls in which a look found it
	Calls []Call        `json:"calls,omitempty"`
}

// A Call is an entry of a rank's flight record.
type Call struct {
	Group   string  `json:"group,omitempty"` // empty for the joined group
	Seq     uint64  `json:"seq,omitempty"`
	Call    string  `json:"call"`
	Site    string  `json:"site,omitempty"`
	State   string  `json:"state,omitempty"`
	Seconds float64 `json:"seconds"`
}

// A Fold is ranks that are doing the same.
type Fold struct {
	Ranks []int         `json:"ranks"`
	Hosts []string      `json:"hosts"`
	State monitor.State `json:"state"`
	// Call is the one in progress or else the last, with the longest time in
	// this state. Of ranks that are running it is that of the lowest.
	Call       *Call  `json:"call,omitempty"`
	WaitingFor []int  `json:"waiting_for,omitempty"`
	Reason     string `json:"reason,omitempty"` // why silent ranks gave no answer
}
