package report

import (
	"encoding/json"
	"io"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report/redact"
	"github.com/allsum-go/allsum/internal/lists"
)

// A Job is the report of allsum run or allsum explain: what went wrong in a user's job.
type Job struct {
	Schema    int    `json:"schema"`
	Command   string `json:"command" redact:"-"` // "run" or "explain"
	Status    Status `json:"status"`
	Summary   string `json:"summary"`
	WorldSize int    `json:"world_size"`
	// Findings has the first cause first. A Message has several lines.
	Findings []Finding `json:"findings"`
	// Activities are what the ranks were doing at the time of the first finding.
	Activities []Activity `json:"activities"`

	Calls         uint64 `json:"calls"`          // collectives that the job made, as far as is known
	CallsCompared uint64 `json:"calls_compared"` // those of them that were compared between ranks
	// NotSeen says, in a sentence each, what could not be seen, and what would show it.
	NotSeen []string `json:"not_seen"`

	Attempts []Attempt `json:"attempts,omitempty"` // of allsum run
	Restarts int       `json:"restarts,omitempty"`
	Seconds  float64   `json:"seconds,omitempty"`
	Ended    time.Time `json:"ended,omitzero"`
	Redacted bool      `json:"redacted,omitempty"`
}

// MaxAttempts is how many of a job's latest attempts its report keeps.
const MaxAttempts = 100

// An Attempt is one start of all ranks.
type Attempt struct {
	Number    int       `json:"number"` // from 1
	Hosts     []string  `json:"hosts"`  // one for each node, in their order
	WorldSize int       `json:"world_size"`
	Began     time.Time `json:"began"`
	Seconds   float64   `json:"seconds"`
	Status    Status    `json:"status"`
	Cause     *Finding  `json:"cause,omitempty"`     // why it did not succeed
	Preflight string    `json:"preflight,omitempty"` // what the check after it concluded
}

// End records how an attempt has ended. The cause is nil if it has succeeded.
func (a *Attempt) End(cause *Finding, now time.Time) {
	a.Seconds = now.Sub(a.Began).Round(time.Millisecond).Seconds()
	a.Status = Passed
	if cause != nil {
		a.Status = Failed
		a.Cause = &FindingsForJSON([]Finding{*cause})[0]
	}
}

// HostList names the attempt's hosts.
func (a Attempt) HostList() string { return lists.Names(a.Hosts) }

// Ending says how the attempt ended, for a person.
func (a Attempt) Ending() string {
	text := "succeeded"
	if a.Cause != nil {
		text = a.Cause.Summary
	}
	if a.Preflight != "" {
		text += "; preflight: " + a.Preflight
	}
	return text
}

// shownAttempts returns none if the only attempt has nothing to add to the report's findings.
func (j *Job) shownAttempts() []Attempt {
	if len(j.Attempts) == 1 && j.Attempts[0].Preflight == "" {
		return nil
	}
	return j.Attempts
}

// An Activity is a set of ranks that do the same thing, with the same stack.
type Activity struct {
	Ranks      []int    `json:"ranks"`
	Hosts      []string `json:"hosts"`
	Culprit    bool     `json:"culprit,omitempty"`
	Doing      string   `json:"doing"` // such as "in all_reduce #6 (1024 x float32, default group)"
	WaitingFor []int    `json:"waiting_for,omitempty"`
	Stack      []string `json:"stack,omitempty"` // such as "train.py:12 in load_batch", the innermost first
}

// Forms returns the ways to save the report.
func (j *Job) Forms() Forms {
	return Forms{".json": j.WriteJSON, ".html": j.WriteHTML, ".xml": j.WriteJUnit, ".prom": j.WritePrometheus}
}

// Redact returns a copy without the site's names, addresses and paths.
func (j *Job) Redact(redactor *redact.Redactor) *Job {
	out := redact.Value(redactor, j)
	out.Redacted = true
	return out
}

// WriteJSON writes the report as one object. An empty list is [], never null.
func (j *Job) WriteJSON(w io.Writer) error {
	out := *j
	out.Findings = FindingsForJSON(j.Findings)
	out.Activities = ActivitiesForJSON(j.Activities)
	out.NotSeen = nonNil(j.NotSeen)
	return json.NewEncoder(w).Encode(out)
}

// ActivitiesForJSON is like [FindingsForJSON].
func ActivitiesForJSON(activities []Activity) []Activity {
	out := nonNil(activities)
	for i, a := range out {
		out[i].Ranks, out[i].Hosts = nonNil(a.Ranks), nonNil(a.Hosts)
	}
	return out
}
