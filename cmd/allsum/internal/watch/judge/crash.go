package judge

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/causes"
)

// cause looks the error up, once.
func (e *Error) cause() causes.Cause {
	if e.known == nil {
		cause, _ := causes.Of(e.Text)
		if e.Verdict() != nil {
			cause = verdictCause
		}
		e.known = &cause
	}
	return *e.known
}

// headline returns the start of the error's first line.
func (e *Error) headline() string {
	const longest = 200
	line, _, _ := strings.Cut(strings.TrimSpace(e.Text), "\n")
	if len(line) > longest {
		return strings.ToValidUTF8(line[:longest], "") + "..."
	}
	return line
}

func (r *Rank) hasError(kind causes.Kind) bool { return r.Error != nil && r.Error.cause().Kind == kind }

func (r *Rank) hasFailed() bool {
	return r.Error != nil || r.Exit != nil && r.Exit.Code != 0 && !r.Exit.Stopped
}

// isVictim reports whether the rank has failed in a way that points to other ranks, or to the network.
func (r *Rank) isVictim() bool { return r.callFailed || r.Error != nil && !r.hasError(causes.Own) }

// isFirstCause reports whether the rank has failed, and nothing shows that another made it fail.
func (r *Rank) isFirstCause() bool { return r.hasFailed() && !r.isVictim() }

// markFailedCalls finds the victims whose programs hid their error, or gave it other words.
// If a collective has ended although a member never made it, then it has failed.
func (j *Job) markFailedCalls() {
	leastIssued := map[string]uint64{} // by group
	for rank := range j.Ranks {
		r := &j.Ranks[rank]
		last := r.lastCollective()
		if !r.hasFailed() || !r.Recorded || last == nil || last.Done < last.Issued || !AllWait(last.Call.Kind) {
			continue
		}
		least, known := leastIssued[last.Group]
		if !known {
			least = last.Issued
			for _, member := range j.members(last.Group) {
				// A rank that has no Progress may have used the group before its record begins.
				if issued := j.Ranks[member].progress(last.Group).Issued; j.Ranks[member].Recorded && issued > 0 {
					least = min(least, issued)
				}
			}
			leastIssued[last.Group] = least
		}
		r.callFailed = least < last.Issued
	}
}

// failedAt returns when the rank failed, or a late time if that is not known.
func (r *Rank) failedAt() time.Time {
	switch {
	case r.Error != nil && !r.Error.At.IsZero():
		return r.Error.At
	case r.Exit != nil && !r.Exit.At.IsZero():
		return r.Exit.At
	}
	return time.Unix(1<<40, 0)
}

func (r *Rank) howItFailed() string {
	switch {
	case r.Error != nil:
		return "failed with " + r.Error.headline()
	case r.Exit.Signal != 0:
		return "got " + cmp.Or(unix.SignalName(r.Exit.Signal), fmt.Sprint("signal ", int(r.Exit.Signal)))
	}
	return fmt.Sprint("exited with code ", r.Exit.Code)
}

var digits = regexp.MustCompile(`\d+`)

// firstCauses returns the rank that failed first by its own fault, and those that failed
// in the same way, apart from numbers.
func (j *Job) firstCauses() []int {
	failed := j.ranksWhere((*Rank).isFirstCause)
	if len(failed) == 0 {
		return nil
	}
	earlier := func(a, b int) int { return j.Ranks[a].failedAt().Compare(j.Ranks[b].failedAt()) }
	// An exit code alone says least: a victim may catch its error, and exit.
	explained := slices.DeleteFunc(slices.Clone(failed), func(rank int) bool {
		return j.Ranks[rank].Error == nil && j.Ranks[rank].Exit.Signal == 0
	})
	if len(explained) == 0 {
		return []int{slices.MinFunc(failed, earlier)}
	}
	first := slices.MinFunc(explained, earlier)
	way := func(rank int) string { return digits.ReplaceAllString(j.Ranks[rank].howItFailed(), "") }
	firstWay := way(first)
	return slices.DeleteFunc(failed, func(rank int) bool { return way(rank) != firstWay })
}

// abortedWhileWaiting reports whether ranks without a known error ended as PyTorch's
// watchdog ends them: by SIGABRT, in a call that waits for others.
func (s *analysis) abortedWhileWaiting(ranks []int, waits []wait) bool {
	const shortestTimeout = 5 * time.Second
	return s.Ranks[ranks[0]].Exit.Signal == syscall.SIGABRT &&
		slices.ContainsFunc(waits, func(w wait) bool { return w.rank == ranks[0] && w.age > shortestTimeout })
}

// signalFixes has the fix for a rank that a signal has ended.
var signalFixes = map[syscall.Signal]string{
	syscall.SIGKILL: "SIGKILL often means out of memory: on its host, read `dmesg -T`, and check the job's memory limit",
	syscall.SIGBUS:  "SIGBUS often means that /dev/shm is full: give the container a larger one, or use fewer DataLoader workers",
	syscall.SIGSEGV: "native code has crashed: get its frames from a core dump, and check that all extensions were built for this PyTorch",
}

func (s *analysis) crashed(ranks []int) *report.Finding {
	first := &s.Ranks[ranks[0]]
	fix := "read that rank's output"
	lines := detailLines(ranks, func(rank int) []string { return s.Ranks[rank].stackLines() })
	if first.Error != nil {
		cause := first.Error.cause()
		fix = cmp.Or(cause.Advice(), "remove the cause that the error gives")
		if cause.Meaning != "" {
			lines = append(lines, cause.Meaning)
		}
	} else {
		fix = cmp.Or(signalFixes[first.Exit.Signal], fix)
	}
	if last := first.lastCollective(); len(first.stack()) == 0 && last != nil {
		lines = append(lines, "last known call: "+s.describeProgress(*last)+atSite(last.Call.Site))
	}
	return s.finding(Crashed, ranks, s.name(ranks)+" "+first.howItFailed(), append(lines, s.waiterLines(ranks)...), fix)
}

func (s *analysis) describeError(rank int) []string {
	r := &s.Ranks[rank]
	return append([]string{r.Error.headline()}, r.stackLines()...)
}

// networkError judges the errors that the network has caused. It returns nil if there are none.
func (s *analysis) networkError() *report.Finding {
	ranks := s.ranksWhere(func(r *Rank) bool { return r.hasError(causes.Network) })
	if len(ranks) == 0 {
		return nil
	}
	return s.reported(Network, ranks)
}

// reported returns a finding that blames nobody, for an error that some ranks have.
func (s *analysis) reported(id string, ranks []int) *report.Finding {
	cause := s.Ranks[ranks[0]].Error.cause()
	summary := fmt.Sprintf("%s %s: %s", s.name(ranks), oneOrMany(ranks, "reports", "report"), cause.Meaning)
	return s.finding(id, nil, summary, detailLines(ranks, s.describeError), cause.Advice())
}
