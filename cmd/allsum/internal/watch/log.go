package watch

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/hook"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/internal/lists"
)

// A Result is all that a Watcher has found in a job.
type Result struct {
	// Diagnosis has the cause of the last attempt's failure, if any, and then the warnings of all attempts.
	judge.Diagnosis
	Calls, CallsCompared uint64
	NotSeen              []string

	Python  bool // some rank of the last attempt has imported torch
	NoError bool // the cause is a rank that failed without an error message that could be read
}

// A log keeps a job's findings, and says each once.
type log struct {
	looks           int
	notices         []string // that have not been taken
	warnings        []report.Finding
	firstActivities []report.Activity // at the time of the first warning
	notSeen         map[string][]int  // the ranks, by the reason
	calls, compared uint64

	// Of the current attempt.
	mismatches map[string]bool // that have been said, by their summary
	straggler  *report.Finding
	slow       map[int]bool // the ranks that were named as stragglers
	last       judge.Diagnosis
}

func (l *log) notice(text string) { l.notices = append(l.notices, text) }

func (l *log) takeNotices() []string {
	notices := l.notices
	l.notices = nil
	return notices
}

// warn keeps a finding as a warning, unless there are many already.
func (l *log) warn(f report.Finding, activities []report.Activity) {
	const maxWarnings = 100
	if len(l.warnings) == 0 {
		l.firstActivities = activities
	}
	if len(l.warnings) < maxWarnings {
		f.Severity = report.Warning
		l.warnings = append(l.warnings, f)
	}
}

func (l *log) startAttempt() {
	if cause := l.last.Cause(); cause != nil {
		cause.Summary += "; the job was restarted"
		l.warn(*cause, l.last.Activities)
	}
	l.last = judge.Diagnosis{}
	l.mismatches = map[string]bool{}
	l.straggler = nil
	l.slow = map[int]bool{}
}

func (l *log) endAttempt(d judge.Diagnosis, job *judge.Job) {
	l.last = d
	if l.straggler != nil {
		l.warn(*l.straggler, nil)
	}
	calls, compared := job.Calls.Counts()
	l.calls += calls
	l.compared += compared
}

func (l *log) addEndedStall(d judge.Diagnosis, lasted time.Duration) {
	f := *d.Cause()
	wait := "the wait"
	if len(f.Ranks) > 0 {
		wait += " for " + lists.Ranks(f.Ranks)
	}
	ended := fmt.Sprintf("%s has ended, after about %d s", wait, lasted/time.Second)
	l.notice(ended)
	f.Summary += "; " + ended
	l.warn(f, d.Activities)
}

func (l *log) addMismatches(warnings []report.Finding) {
	for _, f := range warnings {
		if !l.mismatches[f.Summary] {
			l.mismatches[f.Summary] = true
			l.notice("warning: " + f.Lines())
			l.warn(f, nil)
		}
	}
}

// setStraggler keeps the latest figures, and says them only if they name a new rank.
func (l *log) setStraggler(f *report.Finding) {
	if f == nil {
		return
	}
	if slices.ContainsFunc(f.Ranks, func(rank int) bool { return !l.slow[rank] }) {
		l.notice("warning: " + f.Lines())
	}
	for _, rank := range f.Ranks {
		l.slow[rank] = true
	}
	l.straggler = f
}

func (l *log) addNotSeen(all []hook.NotSeen) {
	const maxReasons = 16
	if l.notSeen == nil {
		l.notSeen = map[string][]int{}
	}
	for _, n := range all {
		why := report.Plain(n.Why)
		if l.notSeen[why] == nil && len(l.notSeen) == maxReasons {
			continue
		}
		if l.notSeen[why] == nil {
			l.notice(fmt.Sprintf("cannot watch rank %d, and perhaps others: %s", n.Rank, why))
		}
		l.notSeen[why] = append(l.notSeen[why], n.Rank)
	}
}

func (l *log) notSeenSentences() (sentences []string) {
	for _, why := range slices.Sorted(maps.Keys(l.notSeen)) {
		sentences = append(sentences, fmt.Sprintf("The calls of %s were not seen in full: %s.", lists.Ranks(l.notSeen[why]), strings.TrimSuffix(why, ".")))
	}
	return sentences
}

func (l *log) result() *Result {
	r := &Result{Calls: l.calls, CallsCompared: l.compared, NotSeen: l.notSeenSentences()}
	r.Findings, r.Activities = l.warnings, l.firstActivities
	if cause := l.last.Cause(); cause != nil {
		r.Findings = append([]report.Finding{*cause}, l.warnings...)
		r.Activities = l.last.Activities
	}
	return r
}
