package faults

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/allsum-go/allsum/internal/testenv/jobtest"
)

// A flaw is a way in which a run breaks the library's promise.
type flaw string

const (
	hang         flaw = "hang"
	crash        flaw = "crash"
	badData      flaw = "wrong data"
	wrongVerdict flaw = "wrong culprit or reason"
	splitVerdict flaw = "verdicts differ"
	falseAlarm   flaw = "false alarm"
	litter       flaw = "left something behind"
)

var allFlaws = []flaw{hang, crash, badData, wrongVerdict, splitVerdict, falseAlarm, litter}

// owed reports whether a rank must end with the verdict. One that is killed
// cannot, and one that closes early may be gone before there is any.
func (r *run) owed(rank int) bool {
	h, o := r.harmTo(rank), r.outcomes[rank]
	return (h != kill || o.Reported) && (h != leave || o.Text != "")
}

// side is true for the ranks behind a link that is down, which cannot hear the others' verdict.
func (r *run) side(rank int) bool { return r.kind == linkDown && slices.Contains(r.culprits(), rank) }

func (r *run) flaws() []flaw {
	found := map[flaw]bool{hang: r.hung}
	note := func(f flaw, seen bool) { found[f] = found[f] || seen }
	first := map[bool]string{}
	for rank, o := range r.outcomes {
		note(badData, strings.HasPrefix(o.Text, wrongData))
		note(litter, len(o.Leftovers) > 0)
		switch {
		case !r.owed(rank):
		case !o.Reported:
			note(crash, !r.hung)
		case r.kind == healthy:
			note(falseAlarm, o.Text != "")
		default:
			if _, ok := first[r.side(rank)]; !ok {
				first[r.side(rank)] = o.Verdict
			}
			note(splitVerdict, o.Verdict != first[r.side(rank)])
			note(falseAlarm, r.harmedAt.IsZero() || o.At.Before(r.harmedAt))
			note(wrongVerdict, !r.explains(o))
		}
	}
	return slices.DeleteFunc(slices.Clone(allFlaws), func(f flaw) bool { return !found[f] })
}

// explains reports whether a verdict is right. Of two faults at once, it may
// name only the one that showed first.
func (r *run) explains(o jobtest.Outcome) bool {
	culprits := r.culprits()
	if r.kind != twoAtOnce {
		return slices.Equal(o.Culprits, culprits) && slices.Contains(reasons[r.kind], o.Reason)
	}
	innocent := func(rank int) bool { return !slices.Contains(culprits, rank) }
	fits := func(rank int) bool { return slices.Contains(reasons[r.harmTo(rank)], o.Reason) }
	return !slices.ContainsFunc(o.Culprits, innocent) && slices.ContainsFunc(o.Culprits, fits)
}

// latency is the time from the harm until the last rank that was spared it has
// the verdict, and has closed its group.
func (r *run) latency() time.Duration {
	var longest time.Duration
	for rank, o := range r.outcomes {
		if r.harmTo(rank) == "" && o.Reported && !r.harmedAt.IsZero() {
			longest = max(longest, o.At.Sub(r.harmedAt))
		}
	}
	return longest
}

// A scoreboard adds up runs. It is safe from any goroutine.
type scoreboard struct {
	mu        sync.Mutex
	latencies map[harm][]time.Duration
	flawless  map[harm]int
	flaws     map[flaw]int
}

func newScoreboard() *scoreboard {
	return &scoreboard{latencies: map[harm][]time.Duration{}, flawless: map[harm]int{}, flaws: map[flaw]int{}}
}

func (s *scoreboard) add(kind harm, latency time.Duration, flaws []flaw) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latencies[kind] = append(s.latencies[kind], latency); len(flaws) == 0 {
		s.flawless[kind]++
	}
	for _, f := range flaws {
		s.flaws[f]++
	}
}

// String gives the score in Markdown.
func (s *scoreboard) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var b strings.Builder
	if runs := len(s.latencies[healthy]); runs > 0 {
		fmt.Fprintf(&b, "%d of %d healthy runs passed\n", s.flawless[healthy], runs)
	} else {
		b.WriteString("| Fault | Runs | Right | Median | Worst |\n|---|--:|--:|--:|--:|\n")
	}
	for _, kind := range harms {
		if times := slices.Sorted(slices.Values(s.latencies[kind])); len(times) > 0 {
			fmt.Fprintf(&b, "| %s | %d | %d | %.2f s | %.2f s |\n", kind, len(times), s.flawless[kind], times[len(times)/2].Seconds(), times[len(times)-1].Seconds())
		}
	}
	for _, f := range allFlaws {
		fmt.Fprintf(&b, "\n%s: %d", f, s.flaws[f])
	}
	return b.String()
}
