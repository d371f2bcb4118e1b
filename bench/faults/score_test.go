package faults

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
)

// A violation is a way in which a run breaks the library's promise.
type violation string

const (
	hang          violation = "hang"
	crash         violation = "crash"
	badData       violation = "wrong data"
	innocentNamed violation = "innocent rank named"
	calledDead    violation = "living rank called dead"
	wrongVerdict  violation = "wrong culprit or reason"
	splitVerdict  violation = "verdicts differ"
	falseAlarm    violation = "false alarm"
	leak          violation = "left something behind"
)

var allViolations = []violation{hang, crash, badData, innocentNamed, calledDead, wrongVerdict, splitVerdict, falseAlarm, leak}

// needsVerdict reports whether a rank must end with the verdict. One that is killed
// cannot, and one that closes early may be gone before there is any.
func (r *run) needsVerdict(rank int) bool {
	kind, o := r.faultOf(rank), r.outcomes[rank]
	return (kind != kill || o.Reported) && (kind != leave || o.Text != "")
}

// cutOff is true for the ranks on one side of a partition, which cannot hear the others' verdict.
func (r *run) cutOff(rank int) bool {
	if r.kind == reject && !r.hasThirdHost() {
		return r.placement[rank] == 0
	}
	return r.kind == linkDown && slices.Contains(r.culprits(), rank)
}

func (r *run) violations() []violation {
	found := map[violation]bool{hang: r.hung}
	note := func(f violation, seen bool) { found[f] = found[f] || seen }
	first := map[bool]string{} // the first verdict on each side of a partition
	failed := slices.ContainsFunc(r.outcomes, func(o jobtest.Outcome) bool { return o.Text != "" })
	for rank, o := range r.outcomes {
		note(innocentNamed, slices.ContainsFunc(o.Culprits, r.innocent))
		note(calledDead, o.Reason == fault.Died && slices.ContainsFunc(o.Culprits, r.survived))
		note(badData, strings.HasPrefix(o.Text, wrongData))
		note(leak, len(o.Leaks) > 0)
		switch {
		case !r.needsVerdict(rank):
		case !o.Reported:
			note(crash, !r.hung)
		case r.kind.mustSucceed():
			note(falseAlarm, failed)
		case r.kind.maySucceed() && !failed:
		default:
			if _, ok := first[r.cutOff(rank)]; !ok {
				first[r.cutOff(rank)] = o.Verdict
			}
			note(splitVerdict, o.Verdict != first[r.cutOff(rank)])
			note(falseAlarm, r.injectedAt.IsZero() || o.At.Before(r.injectedAt))
			note(wrongVerdict, !r.explains(o))
		}
	}
	return slices.DeleteFunc(slices.Clone(allViolations), func(f violation) bool { return !found[f] })
}

func (r *run) innocent(rank int) bool { return !slices.Contains(r.culprits(), rank) }

func (r *run) survived(rank int) bool { return r.outcomes[rank].Reported }

// explains reports whether a verdict has the right reason, and leaves out no culprit. Of two
// faults at once, it may name only the one that showed first.
func (r *run) explains(o jobtest.Outcome) bool {
	switch {
	case r.kind == twoAtOnce:
		return slices.ContainsFunc(o.Culprits, func(rank int) bool { return slices.Contains(reasons[r.faultOf(rank)], o.Reason) })
	case r.kind.breaksLink() && !r.namesBothEnds(o.Verdict):
		return false
	}
	return slices.Equal(o.Culprits, r.culprits()) && slices.Contains(reasons[r.kind], o.Reason)
}

// rankList matches the "2" of "rank 2 on b", and the "0,2-4" of "ranks 0,2-4 on a".
var rankList = regexp.MustCompile(`ranks? ([\d,-]+) on `)

// namesBothEnds reports whether a verdict's text names ranks of hosts 0 and 1, and of no other.
// No rank is at fault for a broken link, so only the text has its ends.
func (r *run) namesBothEnds(verdict string) bool {
	var hosts []int
	for _, match := range rankList.FindAllStringSubmatch(verdict, -1) {
		for part := range strings.SplitSeq(match[1], ",") {
			var first, last int
			if n, _ := fmt.Sscanf(part, "%d-%d", &first, &last); n < 2 {
				last = first
			}
			hosts = append(hosts, r.placement[first:last+1]...)
		}
	}
	return slices.Equal(lists.Distinct(hosts), []int{0, 1})
}

// latency is the time from the fault until the last healthy rank has the verdict,
// or has finished, and has closed its group.
func (r *run) latency() time.Duration {
	var longest time.Duration
	for rank, o := range r.outcomes {
		if r.faultOf(rank) == "" && o.Reported && !r.injectedAt.IsZero() {
			longest = max(longest, o.At.Sub(r.injectedAt))
		}
	}
	return longest
}

// A scoreboard adds up runs. It is safe from any goroutine.
type scoreboard struct {
	mu         sync.Mutex
	latencies  map[faultKind][]time.Duration
	passed     map[faultKind]int
	violations map[violation]int
}

func newScoreboard() *scoreboard {
	return &scoreboard{latencies: map[faultKind][]time.Duration{}, passed: map[faultKind]int{}, violations: map[violation]int{}}
}

func (s *scoreboard) add(kind faultKind, latency time.Duration, violations []violation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latencies[kind] = append(s.latencies[kind], latency)
	if len(violations) == 0 {
		s.passed[kind]++
	}
	for _, f := range violations {
		s.violations[f]++
	}
}

// String gives the score in Markdown.
func (s *scoreboard) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var b strings.Builder
	if runs := len(s.latencies[healthy]); runs > 0 {
		fmt.Fprintf(&b, "%d of %d healthy runs passed\n", s.passed[healthy], runs)
	} else {
		b.WriteString("| Fault | Runs | Right | Median | Worst |\n|---|--:|--:|--:|--:|\n")
	}
	for _, kind := range faultKinds {
		if times := slices.Sorted(slices.Values(s.latencies[kind])); len(times) > 0 {
			fmt.Fprintf(&b, "| %s | %d | %d | %.2f s | %.2f s |\n", kind, len(times), s.passed[kind], times[len(times)/2].Seconds(), times[len(times)-1].Seconds())
		}
	}
	for _, f := range allViolations {
		fmt.Fprintf(&b, "\n%s: %d", f, s.violations[f])
	}
	return b.String()
}
