package launch

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

// Summary explains a failed job to a person, without a final newline. It is
// empty for a job that succeeded.
func (o Outcome) Summary() string {
	f := o.Failure
	if f == nil {
		return ""
	}
	headline := "the job failed"
	if o.Restarts > 0 {
		headline += " after " + report.Count(o.Restarts, "restart")
	}
	var lines []string
	if cause := o.cause(); cause != nil {
		headline += ": " + cause.Lines()
		lines = o.afterCause(cause)
	} else {
		headline += ": " + f.Text
		lines = f.details()
	}

	var failed, stopped []int
	for _, e := range o.Ranks {
		switch {
		case f.Reason == fault.Died && e.Rank == f.Exit.Rank: // named above
		case e.Stopped:
			stopped = append(stopped, e.Rank)
		case e.Code != 0:
			failed = append(failed, e.Rank)
		}
	}
	if len(failed) > 0 {
		lines = append(lines, "also failed: "+lists.Ranks(failed))
	}
	if len(stopped) > 0 {
		lines = append(lines, "stopped by this launcher: "+lists.Ranks(stopped))
	}
	return strings.Join(append([]string{headline}, lines...), "\n  ")
}

// cause returns why the job failed, if it is PyTorch's and its watcher could tell.
func (o Outcome) cause() *report.Finding {
	if o.Watched == nil || !o.Watched.Python {
		return nil
	}
	cause := o.Watched.Cause()
	if f := o.Failure; cause != nil && f.Exit.Fix != "" && slices.Contains(cause.Ranks, f.Exit.Rank) {
		cause = new(*cause)
		cause.Fix = f.Exit.Fix
	}
	return cause
}

// afterCause says what ended a job whose cause has been given.
func (o Outcome) afterCause(cause *report.Finding) []string {
	f := o.Failure
	switch {
	case f.Code == Hung:
		return []string{"the ranks were ended by --hang-seconds"}
	case f.Reason != fault.Died:
		return []string{"then " + f.Text}
	case len(cause.Ranks) > 0 && !slices.Contains(cause.Ranks, f.Exit.Rank):
		return []string{"the first to exit was a victim: " + f.Text}
	case o.Watched.NoError:
		return append([]string{f.Text}, f.Exit.lastWords()...)
	}
	return []string{f.Text}
}

// details returns the lines that follow a failure's Text.
func (f *Failure) details() (lines []string) {
	if f.Fix != "" {
		lines = append(lines, f.Fix)
	}
	if f.Exit.Signal == syscall.SIGKILL {
		lines = append(lines, "SIGKILL often means out of memory: see dmesg on "+f.Exit.Host)
	}
	return append(lines, f.Exit.lastWords()...)
}

func (e Exit) lastWords() (lines []string) {
	if e.Message != "" {
		lines = append(lines, "it reported: "+e.Message)
	}
	if len(e.Stderr) > 0 {
		lines = append(lines, "its last lines on stderr:")
	}
	for _, line := range e.Stderr {
		lines = append(lines, "  "+line)
	}
	return lines
}

// Report returns the report of the job, without its times.
func (o Outcome) Report() *report.Job {
	r := &report.Job{Schema: report.Schema, Command: "run", Status: report.Passed, WorldSize: o.Size, Restarts: o.Restarts}
	switch w := o.Watched; {
	case o.Size == 0:
	case w == nil:
		r.NotSeen = []string{"The ranks' calls, since the master was lost."}
	case !w.Python && len(w.NotSeen) == 0:
		r.NotSeen = []string{"The ranks' calls, since no rank imported torch, or --no-watch was given."}
	case !w.Python:
		r.NotSeen = w.NotSeen
	default:
		r.Findings, r.Activities, r.NotSeen = w.Findings, w.Activities, w.NotSeen
		r.Calls, r.CallsCompared = w.Calls, w.CallsCompared
	}
	r.Attempts = o.History.Attempts
	r.Findings = slices.Concat(r.Findings, o.History.LeftOut)
	if o.Failure == nil {
		r.Summary = fmt.Sprintf("%s succeeded", report.Count(o.Size, "rank"))
		if len(r.Findings) > 0 {
			r.Summary += ", with " + report.Count(len(r.Findings), "warning")
		}
		return r
	}
	r.Status = report.Failed
	if o.cause() != nil {
		r.Findings = r.Findings[1:]
	}
	r.Findings = slices.Concat([]report.Finding{o.finding()}, r.Findings)
	r.Summary = r.Findings[0].Summary
	return r
}

// finding returns why a job or an attempt has failed.
func (o Outcome) finding() report.Finding {
	if cause := o.cause(); cause != nil {
		return *cause
	}
	f := o.Failure
	id := string(f.Reason)
	if f.Reason == fault.Died {
		id = judge.Crashed
	}
	summary, rest, _ := strings.Cut(f.Text, "\n")
	return report.Finding{
		ID: id, Severity: report.Error, Ranks: f.Culprits, Hosts: f.Hosts, Summary: summary,
		Message: cmp.Or(strings.Join(f.Exit.lastWords(), "\n"), strings.TrimSpace(strings.ReplaceAll(rest, "\n  ", "\n"))), Fix: f.Fix,
	}
}
