package check

import (
	"cmp"
	"strings"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

// A Launch is what a launcher knows once the ranks of its check have ended.
type Launch struct {
	launch.Outcome
	Results map[int]Result // by rank, of those that sent one
	Overdue bool           // the launcher stopped the ranks because time was up
	Took    time.Duration
}

// Result returns the result of the rank that knows best. If no rank can tell why the
// job failed, it reports the launcher's own verdict.
func (l Launch) Result(opts Options) Result {
	best, ok := l.best()
	if ok && (best.Report.Status == report.Failed || l.Failure == nil || l.Failure.Reason == fault.Canceled) {
		best.Report.Seconds = seconds(l.Took)
		if l.canceledByUser() && canceled(best.Report) { // the rank that was signalled first is not at fault
			f := &best.Report.Findings[0]
			f.Ranks, f.Hosts = nil, nil
			f.Message = l.Failure.Text
		}
		return best
	}
	b := newReportBuilder(opts, l.Size)
	*b.stage(stageJoin) = report.Stage{Name: stageJoin, Status: report.Failed, Seconds: seconds(l.Took), Detail: unfinished}
	switch f := l.Failure; {
	case f == nil:
		b.add(launchFailed.finding("the ranks gave no report", "all ranks exited with 0, and none handed back a report"))
	case l.Overdue:
		b.addFault(&fault.Fault{Reason: fault.Timeout}, f.Text)
	default:
		b.addLaunchFailure(f.Fault)
	}
	return Result{b.finish(l.Took), true}
}

// launchFailed is the finding for [launch.Failed].
var launchFailed = findingKind{id: "job.launch", fix: "remove the cause that the message gives"}

// addLaunchFailure adds the finding for a launcher's verdict.
func (b *reportBuilder) addLaunchFailure(f fault.Fault) {
	if f.Reason == fault.Canceled {
		f.Hosts = nil // the host that got the signal is not at fault
	}
	b.addFault(&f, strings.ReplaceAll(f.Text, "\n  ", "; "))
	if f.Reason != launch.Failed {
		return
	}
	finding := &b.Findings[len(b.Findings)-1]
	finding.Fix = cmp.Or(f.Fix, launchFailed.fix)
	switch f.Code {
	case launch.NodeLost:
		finding.Summary = "lost " + lists.Names(f.Hosts)
	case launch.NoJoin:
		finding.Summary = "the nodes did not meet"
	default:
		finding.Summary = "the ranks could not be started"
	}
}

// best returns the result of a rank that ended by itself, if there is one. A rank that
// the launcher stopped may have been frozen, or know only that it was stopped.
func (l Launch) best() (best Result, ok bool) {
	for _, exit := range l.Ranks {
		r, sent := l.Results[exit.Rank]
		if sent && !exit.Stopped {
			best, ok = r, true
			break
		}
		if sent && !ok && (l.canceledByUser() || !canceled(r.Report)) {
			best, ok = r, true
		}
	}
	// Only rank 0 has the facts and the measurements.
	if first, sent := l.Results[0]; sent && ok && first.Report.Summary == best.Report.Summary {
		best.Report = first.Report
	}
	return best, ok
}

// canceledByUser reports whether a signal to a launcher ended the job.
func (l Launch) canceledByUser() bool {
	return l.Failure != nil && l.Failure.Reason == fault.Canceled && !l.Overdue
}

func canceled(r *report.Report) bool {
	return len(r.Findings) > 0 && r.Findings[0].ID == string(fault.Canceled)
}
