package blame

import (
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
)

// timeout judges the reporters' calls, which waited too long. Without reporters it
// judges all calls in progress, which may wait for a rank that has left.
func (e *Evidence) timeout(reporters []int) *fault.Fault {
	f := &fault.Fault{Reason: fault.Timeout}
	var waiters []waiter
	var waited time.Duration
	for _, rank := range reporters {
		s := e.symptom(rank)
		if g := e.group(rank, s.Group); g != nil {
			waiters = append(waiters, waiter{rank, g})
			waited = max(waited, g.Age, s.Waited)
			f.Deadline = f.Deadline || s.Deadline
		}
	}
	if len(waiters) == 0 {
		waiters = e.waiters(0)
	}
	b := e.findBlockers(waiters)
	f.Culprits = b.all()
	switch {
	case len(b.Left) > 0 && (len(reporters) == 0 || len(b.Left) == len(f.Culprits)):
		return e.leftEarly(b.Left)
	case len(reporters) == 0 && len(b.Silent) > 0: // the rank that reported a symptom is now silent itself
		return &fault.Fault{Reason: fault.Silent, Culprits: b.Silent, Text: e.name(b.Silent...) + ": frozen or unreachable"}
	case len(reporters) == 0:
		return &fault.Fault{Reason: fault.LinkBroken, Text: "a rank began to report a fault, and was not heard again"}
	case len(b.Cycle) > 0:
		f.Reason = fault.Deadlock
	}
	f.Text = "soon"
	if waited >= precision {
		f.Text = "after " + waited.Round(precision).String()
		f.Continues = true
	}
	if len(f.Culprits) > 0 {
		f.Text += ", waiting for " + e.describe(b)
	} else {
		f.Text += ", though all ranks are alive and have made the call: a link is slow or drops packets, or the timeout is too short"
	}
	return f
}

// withCall adds to a verdict the call in which the fault showed. That is the call of a
// reporter, or else the call that has been in progress for longest.
func (e *Evidence) withCall(f *fault.Fault, reporters []int) *fault.Fault {
	var chosen *GroupStatus
	for _, w := range e.waiters(0) {
		if slices.Contains(reporters, w.rank) && e.symptom(w.rank).Group == w.group.ID {
			chosen = w.group
			break
		}
		if chosen == nil || w.group.Age > chosen.Age {
			chosen = w.group
		}
	}
	if chosen != nil {
		f.Seq, f.Call = chosen.Current()
		if at := chosen.inProgress().atSite(); at != "" {
			f.Text += "; the call is" + at
		}
	}
	return f
}
