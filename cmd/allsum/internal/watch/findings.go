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

// findings keeps what was found in a job, and says each thing once.
type findings struct {
	notices         []string // that have not been taken
	warnings        []report.Finding
	firstActivities []report.Activity // at the time of the first warning
	notSeen         map[string][]int  // the ranks, by the reason
	calls, compared uint64

	// Of the current attempt.
	mismatches map[string]bool  // that have been said, by their summary
	stragglers []report.Finding // the latest for each set of ranks
	straggler  *report.Finding  // at the last look
	slow       map[int]bool     // the ranks that were named as stragglers
	last       judge.Diagnosis
}

func (all *findings) notice(text string) { all.notices = append(all.notices, text) }

func (all *findings) takeNotices() []string {
	notices := all.notices
	all.notices = nil
	return notices
}

// warn keeps a finding as a warning, unless there are many already.
func (all *findings) warn(f report.Finding, activities []report.Activity) {
	const maxWarnings = 100
	if len(all.warnings) == 0 {
		all.firstActivities = activities
	}
	if len(all.warnings) < maxWarnings {
		f.Severity = report.Warning
		all.warnings = append(all.warnings, f)
	}
}

func (all *findings) startAttempt() {
	if cause := all.last.Cause(); cause != nil {
		cause.Summary += "; the job was restarted"
		all.warn(*cause, all.last.Activities)
	}
	all.last = judge.Diagnosis{}
	all.mismatches = map[string]bool{}
	all.stragglers, all.straggler = nil, nil
	all.slow = map[int]bool{}
}

func (all *findings) endAttempt(d judge.Diagnosis, job *judge.Job) {
	all.last = d
	for _, f := range all.stragglers {
		all.warn(f, nil)
	}
	calls, compared := job.Calls.Counts()
	all.calls += calls
	all.compared += compared
}

func (all *findings) addEndedStall(d judge.Diagnosis, lasted time.Duration) {
	f := *d.Cause()
	wait := "the wait"
	if len(f.Ranks) > 0 {
		wait += " for " + lists.Ranks(f.Ranks)
	}
	ended := fmt.Sprintf("%s has ended, after about %d s", wait, lasted/time.Second)
	all.notice(ended)
	f.Summary += "; " + ended
	all.warn(f, d.Activities)
}

func (all *findings) addMismatches(warnings []report.Finding) {
	for _, f := range warnings {
		if !all.mismatches[f.Summary] {
			all.mismatches[f.Summary] = true
			all.notice("warning: " + f.Lines())
			all.warn(f, nil)
		}
	}
}

// setStraggler keeps the latest figures, and says them only if they name a new rank.
func (all *findings) setStraggler(f *report.Finding) {
	all.straggler = f
	if f == nil {
		return
	}
	if i := slices.IndexFunc(all.stragglers, func(old report.Finding) bool { return slices.Equal(old.Ranks, f.Ranks) }); i >= 0 {
		all.stragglers[i] = *f
	}
	if slices.ContainsFunc(f.Ranks, func(rank int) bool { return !all.slow[rank] }) {
		all.notice("warning: " + f.Lines())
		all.stragglers = append(all.stragglers, *f)
	}
	for _, rank := range f.Ranks {
		all.slow[rank] = true
	}
}

func (all *findings) addNotSeen(news []hook.NotSeen) {
	const maxReasons = 16
	if all.notSeen == nil {
		all.notSeen = map[string][]int{}
	}
	for _, n := range news {
		why := report.Plain(n.Why)
		if all.notSeen[why] == nil && len(all.notSeen) == maxReasons {
			continue
		}
		if all.notSeen[why] == nil {
			all.notice(fmt.Sprintf("cannot see all calls of rank %d, and perhaps of others: %s", n.Rank, why))
		}
		all.notSeen[why] = append(all.notSeen[why], n.Rank)
	}
}

func (all *findings) notSeenSentences() (sentences []string) {
	for _, why := range slices.Sorted(maps.Keys(all.notSeen)) {
		sentences = append(sentences, fmt.Sprintf("Some or all calls of %s: %s.", lists.Ranks(all.notSeen[why]), strings.TrimSuffix(why, ".")))
	}
	return sentences
}

func (all *findings) result() *Result {
	r := &Result{Calls: all.calls, CallsCompared: all.compared, NotSeen: all.notSeenSentences()}
	r.Findings, r.Activities = all.warnings, all.firstActivities
	if cause := all.last.Cause(); cause != nil {
		r.Findings = append([]report.Finding{*cause}, all.warnings...)
		r.Activities = all.last.Activities
	}
	return r
}
