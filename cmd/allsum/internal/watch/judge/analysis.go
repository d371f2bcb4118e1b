package judge

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/job/blame"
	"github.com/allsum-go/allsum/internal/lists"
)

// An analysis is a job together with who waits for whom. Findings are written from it.
type analysis struct {
	*Job
	graph   blame.WaitGraph
	waiters []int
	waited  time.Duration // by the rank that has waited longest
}

func analyze(j *Job, graph blame.WaitGraph) *analysis {
	s := &analysis{Job: j, graph: graph}
	for rank, a := range graph.Ranks {
		if a.InCall {
			s.waiters = append(s.waiters, rank)
			s.waited = max(s.waited, a.Age)
		}
	}
	return s
}

// finding returns an error with a message of those lines.
func (j *Job) finding(id string, culprits []int, summary string, lines []string, fix string) *report.Finding {
	return &report.Finding{
		ID: id, Severity: report.Error, Ranks: culprits, Hosts: j.hosts(culprits),
		Summary: summary, Message: strings.Join(lines, "\n"), Fix: fix,
	}
}

// hosts returns the known names of the ranks' hosts.
func (j *Job) hosts(ranks []int) []string {
	var hosts []string
	for _, rank := range ranks {
		if host := j.Ranks[rank].Host; host != "" {
			hosts = append(hosts, host)
		}
	}
	return lists.Distinct(hosts)
}

// name writes ranks with their hosts, as in "ranks 4-7 on b".
func (j *Job) name(ranks []int) string { return lists.RanksOn(ranks, j.hosts(ranks)) }

// oneOrMany chooses the word that agrees with the number of ranks.
func oneOrMany(ranks []int, one, many string) string {
	if len(ranks) == 1 {
		return one
	}
	return many
}

// forSeconds writes ", for 61 s", or nothing if the time is short or not known.
func forSeconds(d time.Duration) string {
	if d < time.Second {
		return ""
	}
	return fmt.Sprintf(", for %d s", d/time.Second)
}

func atSite(site string) string {
	if site == "" {
		return ""
	}
	return ", at " + site
}

// folded describes ranks, and those with equal descriptions together. The largest sets
// come first. If there are more than most, a last line counts the rest.
func folded(ranks []int, most int, key func(rank int) string, write func(ranks []int) []string) (lines []string) {
	_, sets := lists.GroupBy(ranks, key)
	slices.SortStableFunc(sets, func(a, b []int) int { return len(b) - len(a) })
	for _, set := range sets[:min(len(sets), most)] {
		lines = append(lines, write(set)...)
	}
	if len(sets) > most {
		lines = append(lines, fmt.Sprintf("and %s elsewhere: --out has all", report.Count(len(slices.Concat(sets[most:]...)), "more rank")))
	}
	return lines
}

// waiterLines says what the waiting ranks other than the culprits wait in.
func (s *analysis) waiterLines(culprits []int) []string {
	const most = 4
	isCulprit := setOf(culprits)
	victims := slices.DeleteFunc(slices.Clone(s.waiters), func(rank int) bool { return isCulprit[rank] })
	direct := func(rank int) bool {
		return slices.ContainsFunc(s.graph.Ranks[rank].WaitsFor, func(other int) bool { return isCulprit[other] })
	}
	key := func(rank int) string {
		a := &s.graph.Ranks[rank]
		return fmt.Sprint(direct(rank), a.Call, a.Site)
	}
	return folded(victims, most, key, func(ranks []int) []string {
		whom := ""
		if direct(ranks[0]) {
			whom = oneOrMany(culprits, "it", "them")
		}
		return []string{s.waitLine(ranks, whom)}
	})
}

// waitLine says what some ranks all wait in. Without words for whom they wait for, it gives the numbers.
func (s *analysis) waitLine(ranks []int, whom string) string {
	a := &s.graph.Ranks[ranks[0]]
	namesPeer := s.Ranks[ranks[0]].AwaitsTransfer()
	if whom == "" && len(a.WaitsFor) > 0 && !namesPeer {
		whom = lists.Ranks(a.WaitsFor)
	}
	verb := oneOrMany(ranks, "waits", "wait")
	if whom != "" {
		verb += " for " + whom
	}
	return fmt.Sprintf("%s %s in %s%s", lists.Ranks(ranks), verb, a.Call, atSite(a.Site))
}

func setOf(ranks []int) map[int]bool {
	set := map[int]bool{}
	for _, rank := range ranks {
		set[rank] = true
	}
	return set
}

// detailLines describes ranks by a few lines each, and equal ones once.
func detailLines(ranks []int, describe func(rank int) []string) []string {
	const most = 3
	key := func(rank int) string { return strings.Join(describe(rank), "\n") }
	return folded(ranks, most, key, func(set []int) []string {
		lines := describe(set[0])
		if len(set) < len(ranks) && len(lines) > 0 {
			lines[0] = lists.Ranks(set) + ": " + lines[0]
			for i := 1; i < len(lines); i++ {
				lines[i] = "  " + lines[i]
			}
		}
		return lines
	})
}

// activities folds all ranks by what they are doing, the culprits first.
func (s *analysis) activities(culprits []int) []report.Activity {
	isCulprit := setOf(culprits)
	type key struct {
		culprit      bool
		doing, stack string
	}
	keys, sets := lists.GroupBy(lists.UpTo(len(s.Ranks)), func(rank int) key {
		return key{isCulprit[rank], s.doing(rank), strings.Join(s.Ranks[rank].stack().withoutHook().strings(), "\n")}
	})
	var first, rest []report.Activity
	for i, ranks := range sets {
		a := report.Activity{
			Ranks: ranks, Hosts: s.hosts(ranks), Culprit: keys[i].culprit, Doing: keys[i].doing,
			WaitingFor: s.graph.Ranks[ranks[0]].WaitsFor, Stack: s.Ranks[ranks[0]].stack().withoutHook().strings(),
		}
		if a.Culprit {
			first = append(first, a)
		} else {
			rest = append(rest, a)
		}
	}
	return append(first, rest...)
}

// doing says in a few words what a rank is doing.
func (s *analysis) doing(rank int) string {
	r, a := &s.Ranks[rank], &s.graph.Ranks[rank]
	switch {
	case r.isFirstCause():
		return r.howItFailed()
	case a.InCall:
		return "in " + a.Call
	case r.hasFailed():
		return r.howItFailed()
	case r.succeeded():
		return "has exited"
	case r.hasLeft():
		return "has left the group"
	case r.Condition != "":
		return string(r.Condition)
	case !r.Recorded:
		return "not seen"
	case a.Call == "":
		return "before its first collective"
	}
	if last := r.lastCollective(); last != nil && last.Queued > 0 {
		return "waits for its GPU, before " + a.Call
	}
	return "outside any collective, after " + a.Call
}
