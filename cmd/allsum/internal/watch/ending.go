package watch

import (
	"slices"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
)

// An Ending is how an attempt has ended.
type Ending int

// The endings.
const (
	Succeeded   Ending = iota
	RankFailed         // a rank has exited with an error
	Hung               // by Step.Hung
	Interrupted        // by a signal to a launcher
	Broken             // the launch itself has failed, so some nodes may not have looked
)

// EndAttempt judges the attempt, after AddLast for each node that is left. It returns
// the cause of a failure, or nil if it knows none, and the last notices.
func (w *Watcher) EndAttempt(how Ending, now time.Time) (cause *report.Finding, notices []string) {
	for node, n := range w.nodes {
		if !n.done {
			w.forgetNode(node, judge.Unreachable)
		}
	}
	var d judge.Diagnosis
	switch how {
	case Succeeded:
		w.endStall(now)
	case RankFailed:
		d = w.job.Diagnose(0)
	case Interrupted:
		d = w.judgeInterruption()
	}
	if d.Cause() == nil && w.stall != nil {
		d = w.stall.Diagnosis
	}
	mismatches := slices.DeleteFunc(w.job.PassedMismatches(true), func(f report.Finding) bool {
		return d.Cause() != nil && d.Cause().ID == f.ID && slices.Equal(d.Cause().Ranks, f.Ranks)
	})
	w.findings.addMismatches(mismatches)
	w.findings.setStraggler(w.stragglers())
	w.findings.endAttempt(d, &w.job)
	return d.Cause(), w.findings.takeNotices()
}

// IdleAfter is how long some rank of a node must have made no progress, for the node to
// look at its ranks before it passes on a signal.
const IdleAfter = 2 * time.Second

// judgeInterruption returns the stall in which the job was interrupted, if any. A shorter
// wait is no cause, and gets a warning.
func (w *Watcher) judgeInterruption() judge.Diagnosis {
	d := w.job.Diagnose(min(IdleAfter, w.options.Stall))
	allLooked := !slices.ContainsFunc(w.nodes, func(n nodeState) bool { return !n.looked })
	switch cause := d.Cause(); {
	case cause == nil || !allLooked:
	case d.Waited >= w.options.Stall:
		return d
	case d.Waited >= IdleAfter:
		w.findings.notice("warning: " + cause.Lines())
		w.findings.warn(*cause, d.Activities)
	}
	return judge.Diagnosis{}
}

// Result returns all that was found, after the last EndAttempt.
func (w *Watcher) Result() *Result {
	r := w.findings.result()
	r.Python = w.python
	if cause := r.Cause(); cause != nil && cause.ID == judge.Crashed && len(cause.Ranks) > 0 {
		r.NoError = w.job.Ranks[cause.Ranks[0]].Error == nil
	}
	return r
}
