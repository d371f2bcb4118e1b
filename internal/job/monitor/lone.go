package monitor

import (
	"fmt"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
)

// ruleAlone gives the verdict of a rank that has no other to ask. It can blame only itself.
func (r *Monitor) ruleAlone(c *Symptom) {
	f := &fault.Fault{Reason: c.Reason, Code: c.Code, Deadline: c.Deadline, Alone: true, Text: c.Text}
	const blind = "the other ranks do not run allsum, so it cannot tell which is at fault"
	var waited time.Duration
	for _, l := range r.ledgers {
		if status := l.status(time.Now()); status.busy() {
			f.Seq, f.Call = status.current()
			waited = status.Age
		}
	}
	switch c.Reason {
	case fault.Timeout:
		if f.Text = "waiting for the other ranks; " + blind; max(waited, c.Waited) > 0 {
			f.Text = fmt.Sprintf("after %v, %s", max(waited, c.Waited).Round(100*time.Millisecond), f.Text)
		}
	case fault.LinkBroken:
		f.Text += "; " + blind
	case fault.Failed, fault.Unavailable:
		f.Culprits, f.Text = []int{r.Rank}, fmt.Sprintf("rank %d failed: %s", r.Rank, c.Text)
	default:
		f.Culprits, f.Text = []int{r.Rank}, fmt.Sprintf("by rank %d: %s", r.Rank, c.Text)
	}
	r.rule(f)
}
