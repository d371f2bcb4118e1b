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
	Results map[int]Result // by rank, of those that handed one back
	Overdue bool           // the launcher stopped the ranks because time was up
	Took    time.Duration
}

// Result returns the result of the rank that knows best, or the launcher's own
// account where none can tell why the job failed.
func (l Launch) Result(opts Options) Result {
	best, ok := l.best()
	if ok && (best.Report.Status == report.Failed || l.Failure == nil || l.Failure.Kind == launch.Interrupted) {
		best.Report.Seconds = seconds(l.Took)
		if l.byUser() && canceled(best.Report) { // the rank that was signalled first is not at fault
			f := &best.Report.Findings[0]
			f.Ranks, f.Hosts, f.Message = nil, nil, l.Failure.Message
		}
		return best
	}
	b := newReportBuilder(opts, l.Size)
	*b.stage(stageJoin) = report.Stage{Name: stageJoin, Status: report.Failed, Seconds: seconds(l.Took), Detail: unfinished}
	switch f := l.Failure; {
	case f == nil:
		b.find(launchFailed, nil, "the ranks gave no report", "all ranks exited with 0, and none handed back a report")
	case l.Overdue:
		b.find(string(fault.Timeout), nil, headline(fault.Timeout, nil), f.Message)
	case f.Kind == launch.Interrupted:
		b.find(string(fault.Canceled), nil, headline(fault.Canceled, nil), f.Message)
	case f.Kind == launch.RankFailed:
		culprit := []int{f.Exit.Rank}
		b.find(string(fault.Died), culprit, headline(fault.Died, culprit), f.Message)
		b.Findings[0].Hosts = f.Hosts
	default:
		what := map[launch.Kind]string{
			launch.NodeLost: "lost " + lists.Names(f.Hosts), launch.NoJoin: "the nodes did not meet", launch.NoStart: "the ranks could not be started",
		}
		id, summary := launchFailed, what[f.Kind]
		if f.Reason != "" {
			id, summary = string(f.Reason), strings.Replace(headlines[f.Reason], "%", lists.Names(f.Hosts), 1)
		}
		b.find(id, nil, summary, strings.ReplaceAll(f.Message, "\n  ", "; "))
		b.Findings[0].Hosts, b.Findings[0].Fix = f.Hosts, cmp.Or(f.Advice, fixes[id])
	}
	return Result{b.finish(l.Took), true}
}

// best prefers a rank that ended by itself. One that the launcher stopped may
// have slept through the cause, or know only that it was stopped.
func (l Launch) best() (best Result, ok bool) {
	// Rank 0 alone has the facts and the measurements.
	defer func() {
		if first, gave := l.Results[0]; gave && ok && first.Report.Summary == best.Report.Summary {
			best.Report = first.Report
		}
	}()
	for _, exit := range l.Ranks {
		switch r, gave := l.Results[exit.Rank]; {
		case !gave:
		case !exit.Stopped:
			return r, true
		case !ok && (l.byUser() || !canceled(r.Report)):
			best, ok = r, true
		}
	}
	return best, ok
}

// byUser reports whether a signal to a launcher ended the job.
func (l Launch) byUser() bool {
	return l.Failure != nil && l.Failure.Kind == launch.Interrupted && !l.Overdue
}

func canceled(r *report.Report) bool {
	return len(r.Findings) > 0 && r.Findings[0].ID == string(fault.Canceled)
}
