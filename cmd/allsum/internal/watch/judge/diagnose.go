package judge

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/job/blame"
)

// The ids of the findings.
const (
	StuckRank = "job.stuck-rank"
	Mismatch  = "job.mismatch"
	Deadlock  = "job.deadlock"
	Network   = "job.network"
	Straggler = "job.straggler"
	Crashed   = "job.crashed"
)

// A Diagnosis is the verdict on a job at one moment.
type Diagnosis struct {
	// Findings has at most one error, which is the cause and comes first. The rest are warnings.
	Findings   []report.Finding
	Activities []report.Activity
	Graph      blame.WaitGraph
	Waited     time.Duration // by the rank that has waited longest
}

// Cause returns the finding that is an error, or nil.
func (d *Diagnosis) Cause() *report.Finding {
	if len(d.Findings) == 0 || d.Findings[0].Severity != report.Error {
		return nil
	}
	return &d.Findings[0]
}

// Diagnose judges the job. Only calls that have lasted as long as stalled count as a
// fault. For a job that has ended, pass 0.
func (j *Job) Diagnose(stalled time.Duration) Diagnosis {
	j.markFailedCalls()
	waits := j.waits()
	s := analyze(j, j.waitGraph(waits, stalled))
	stalledWaits := slices.DeleteFunc(slices.Clone(waits), func(w wait) bool { return w.age < stalled })
	if len(stalledWaits) > 0 && len(s.graph.Culprits) == 0 {
		// All ranks have enqueued the calls, but perhaps those of two groups in opposite orders.
		ordered := j.oldestOnly()
		if graph := ordered.waitGraph(ordered.waits(), stalled); len(graph.Blockers.Cycle) > 0 {
			s = analyze(j, graph)
		}
	}

	d := Diagnosis{Graph: s.graph, Waited: s.waited}
	var culprits []int
	cause := s.cause(stalledWaits)
	if cause != nil {
		cause.Message = strings.TrimSpace(cause.Message + "\n" + j.handlingLine(cause.Ranks))
		d.Findings = append(d.Findings, *cause)
		culprits = cause.Ranks
	}
	for _, f := range j.PassedMismatches(stalled == 0) {
		if cause == nil || cause.ID != Mismatch || !slices.Equal(f.Ranks, culprits) {
			d.Findings = append(d.Findings, f)
		}
	}
	d.Activities = s.activities(culprits)
	return d
}

// handlingLine quotes an exception that one of the ranks has not let through yet, or returns "".
func (j *Job) handlingLine(ranks []int) string {
	for _, rank := range ranks {
		if r := &j.Ranks[rank]; r.Handling != "" && r.Error == nil {
			return fmt.Sprintf("rank %d is handling %s", rank, r.Handling)
		}
	}
	return ""
}

// cause tries the kinds of fault in turn, with causes before their effects. It returns
// nil if it finds none.
func (s *analysis) cause(stalled []wait) *report.Finding {
	crashed := s.firstCauses()
	hasError := len(crashed) > 0 && s.Ranks[crashed[0]].Error != nil
	blocking := s.blockingMismatch(stalled)
	switch {
	case hasError:
		return s.crashed(crashed)
	case blocking != nil:
		return s.mismatch(blocking)
	case len(crashed) > 0 && !s.abortedWhileWaiting(crashed, stalled):
		return s.crashed(crashed)
	}
	if f := cmp.Or(s.ofVerdict(), s.transferMismatch(stalled), s.memberMismatch(stalled), s.mismatchError()); f != nil {
		return f
	}
	// A rank that leaves can break connections. One that is only late cannot.
	if f := s.networkError(); f != nil && len(s.graph.Blockers.Left) == 0 {
		return f
	}
	if len(stalled) > 0 && (len(s.graph.Culprits) > 0 || s.allMembersKnown(stalled)) {
		return s.stall()
	}
	return nil
}

func (j *Job) allMembersKnown(waits []wait) bool {
	return !slices.ContainsFunc(waits, func(w wait) bool { return w.point.number != 0 && j.Groups[w.point.group].Members == nil })
}
