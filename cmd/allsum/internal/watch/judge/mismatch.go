package judge

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/causes"
	"github.com/allsum-go/allsum/internal/lists"
)

const sameCalls = "make the same calls, in the same order and with the same sizes and types, on all ranks of the group"

// blockingMismatch returns the first of the collectives in which ranks wait, and differ.
// If ranks wait for nobody, a mismatch of their group shortly before will do.
func (s *analysis) blockingMismatch(waits []wait) *collective {
	var first *collective
	for _, w := range waits {
		if c := s.Calls.collective(w.point.group, w.point.number); c.mismatched() && (first == nil || c.number < first.number) {
			first = c
		}
	}
	for _, c := range s.Calls.firstMismatches() {
		const recent = 64
		soonAfter := slices.ContainsFunc(waits, func(w wait) bool { return w.point.group == c.group && w.point.number <= c.number+recent })
		if first == nil && soonAfter && len(s.graph.Culprits) == 0 {
			return c
		}
		// One extra call makes many later ones differ too.
		if first != nil && c.group == first.group && slices.Equal(c.minority(), first.minority()) {
			return c
		}
	}
	return first
}

func (c *collective) minority() []int {
	minority, _ := lists.Minority(c.callers())
	return minority
}

// mismatch judges a collective: the call that most ranks made counts as the right one.
func (j *Job) mismatch(c *collective) *report.Finding {
	callers := c.callers()
	culprits, usual := lists.Minority(callers)
	order := lists.UpTo(len(callers))
	order = append(slices.Delete(order, usual, usual+1), usual)
	const most = 4
	if len(order) > most {
		order = slices.Delete(order, most-1, len(order)-1)
	}
	var lines []string
	for _, i := range order {
		call := c.variants[i].call
		site := cmp.Or(call.Site, j.siteIfIn(c, callers[i][0]))
		lines = append(lines, lists.Ranks(callers[i])+" called "+j.describeCollective(c.group, c.number, call)+atSite(site))
	}
	what := cmp.Or(c.variants[order[0]].call.differs(c.variants[usual].call), "collective")
	summary := fmt.Sprintf("%s passed a different %s to %s", j.name(culprits), what, c.variants[usual].call.name())
	switch {
	case len(culprits) == 0:
		summary = fmt.Sprintf("the %s differs between ranks, and no side has a majority", what)
	case what == "collective":
		summary = j.name(culprits) + " called a different collective"
	}
	return j.finding(Mismatch, culprits, summary, lines, sameCalls)
}

// siteIfIn returns the user's line of a rank that is still in a collective, or "".
func (j *Job) siteIfIn(c *collective, rank int) string {
	if r := &j.Ranks[rank]; r.progress(c.group).Issued == c.number {
		return r.stack().Site()
	}
	return ""
}

// PassedMismatches returns a warning for the first mismatch of each group, if some rank
// got past it. Unless the job has ended, it leaves out one that later calls could overturn.
func (j *Job) PassedMismatches(ended bool) (warnings []report.Finding) {
	const most = 3
	for _, c := range j.Calls.firstMismatches() {
		callers := slices.Concat(c.callers()...)
		unfinished := slices.ContainsFunc(callers, func(rank int) bool {
			r := &j.Ranks[rank]
			p := r.progress(c.group)
			failedInIt := p.Issued == c.number && r.hasFailed()
			return failedInIt || p.Done < c.number && !r.succeeded()
		})
		g := j.Calls.groups[c.group]
		minority := c.minority()
		hasMajority := len(minority) > 0 && 2*(len(callers)-len(minority)) > g.size
		decided := ended || g.complete(c) || hasMajority
		if decided && !unfinished && len(warnings) < most {
			f := j.mismatch(c)
			f.Severity = report.Warning
			f.Summary += "; the job went on, with a wrong result"
			warnings = append(warnings, *f)
		}
	}
	return warnings
}

// transferMismatch judges a send and a receive that wait for each other, and differ in size
// or type. It returns nil if there is none.
func (s *analysis) transferMismatch(waits []wait) *report.Finding {
	for _, w := range waits {
		t := w.point.transfer
		if t == nil || t.Peer < 0 || t.Peer >= len(s.Ranks) {
			continue
		}
		other := s.Ranks[t.Peer].counterpart(w.rank, t)
		if other == nil || other.Number != t.Number || !other.Awaited {
			continue
		}
		if conflict(t.Call.Count, other.Call.Count) || conflict(t.Call.Type, other.Call.Type) {
			summary := "a send does not fit its receive, between " + s.name([]int{w.rank, t.Peer})
			return s.finding(Mismatch, nil, summary, s.waiterLines(nil), "give both the same size and type")
		}
	}
	return nil
}

// memberMismatch judges ranks that wait in new_group, and have given it different members.
// It returns nil if there are none.
func (s *analysis) memberMismatch(waits []wait) *report.Finding {
	i := slices.IndexFunc(waits, func(w wait) bool { return s.Ranks[w.rank].stack().BlockedIn() == "new_group" })
	if i < 0 || s.Ranks[waits[i].rank].NewGroup == nil {
		return nil
	}
	name := s.Ranks[waits[i].rank].NewGroup.Name
	callers := s.ranksWhere(func(r *Rank) bool { return r.NewGroup != nil && r.NewGroup.Name == name })
	members := func(rank int) string { return s.Ranks[rank].NewGroup.Members }
	_, sets := lists.GroupBy(callers, members)
	if len(sets) < 2 {
		return nil
	}
	culprits, _ := lists.Minority(sets)
	const most = 4
	lines := folded(callers, most, members, func(ranks []int) []string {
		return []string{fmt.Sprintf("%s called new_group #%s with %s", lists.Ranks(ranks), name, members(ranks[0]))}
	})
	summary := s.name(culprits) + " passed a different list of ranks to new_group"
	if len(culprits) == 0 {
		summary = "the list for new_group differs between ranks, and no side has a majority"
	}
	return s.finding(Mismatch, culprits, summary, lines, "have all ranks make every call of new_group, with the same lists in the same order")
}

// mismatchError judges a library's own error about ranks that differ. It returns nil if there is none.
func (s *analysis) mismatchError() *report.Finding {
	reporters := s.ranksWhere(func(r *Rank) bool { return r.hasError(causes.Mismatch) })
	if len(reporters) == 0 {
		return nil
	}
	f := s.reported(Mismatch, reporters)
	others := s.ranksWhere(func(r *Rank) bool { return !r.hasError(causes.Mismatch) })
	what := "built a different model"
	switch text := s.Ranks[reporters[0]].Error.Text; {
	case strings.Contains(text, glooTooLong) && len(reporters) > 1 && len(others) == 1:
		f.Ranks = others
		what = "passed a different size, or called a different collective"
	case strings.Contains(text, shapeNotRank0s):
		f.Ranks, _ = lists.Minority([][]int{reporters, others})
	default:
		f.Ranks = s.otherParameterCounts(reporters)
	}
	if len(f.Ranks) > 0 {
		f.Summary = s.name(f.Ranks) + " " + what
	}
	f.Hosts = s.hosts(f.Ranks)
	return f
}

// Errors that tell which ranks differ, by who has them.
const (
	glooTooLong    = "op.preamble.length <= op.nbytes" // a rank has got a longer message than it expects
	shapeNotRank0s = "of the same param in process 0"  // from DistributedDataParallel
)

// parameterCount matches the rank's own count in an error of DistributedDataParallel.
var parameterCount = regexp.MustCompile(`but Rank \d+ has (\d+) params`)

// otherParameterCounts returns the minority by such errors, or nil.
func (j *Job) otherParameterCounts(reporters []int) []int {
	counts, sets := lists.GroupBy(reporters, func(rank int) string {
		match := parameterCount.FindStringSubmatch(j.Ranks[rank].Error.Text)
		if match == nil {
			return ""
		}
		return match[1]
	})
	if slices.Contains(counts, "") {
		return nil
	}
	minority, _ := lists.Minority(sets)
	return minority
}
