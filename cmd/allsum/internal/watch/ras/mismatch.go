package ras

import (
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/internal/lists"
)

// The judge compares calls by their number, and counts do not tell the order of calls.
// So these findings are made here.

const mismatchFix = "start the job with `allsum run`, which compares each call and shows its line"

// mismatch returns a finding if two ranks have each launched a call that the other has
// not. No order of calls explains that.
func (g *group) mismatch(ranks []judge.Rank) (report.Finding, bool) {
	differ := false
	for i := 1; i < len(g.cohorts); i++ {
		differ = differ || g.cohorts[i-1].counts.beyond(g.cohorts[i].counts).total() > 0
	}
	if !differ {
		return report.Finding{}, false
	}
	f := report.Finding{
		ID: judge.Mismatch, Severity: report.Error, Ranks: g.minority(), Fix: mismatchFix,
		Summary: "ranks have launched different collectives in " + g.title,
		Message: g.describeCounts(),
	}
	if len(f.Ranks) == 0 {
		f.Message += "\nthere is no majority, so the counts cannot tell who is wrong"
		return f, true
	}
	for _, rank := range f.Ranks {
		f.Hosts = append(f.Hosts, ranks[rank].Host)
	}
	f.Hosts = lists.Distinct(f.Hosts)
	f.Summary = lists.RanksOn(f.Ranks, f.Hosts) + " launched other collectives than the rest of " + g.title
	return f, true
}

// minority returns the ranks that contradict the largest cohort, or none if there is a tie.
// A rank that is only behind it, or only ahead of it, does not contradict it.
func (g *group) minority() []int {
	var sets [][]int
	for _, c := range g.cohorts {
		sets = append(sets, c.ranks)
	}
	others, largest := lists.Minority(sets)
	if len(others) == 0 {
		return nil
	}
	usual := g.cohorts[largest].counts
	var ranks []int
	for _, c := range g.cohorts {
		if c.counts.beyond(usual).total() > 0 && usual.beyond(c.counts).total() > 0 {
			ranks = append(ranks, c.ranks...)
		}
	}
	return lists.Distinct(ranks)
}

// extraCall returns a finding if up to half of the ranks are ahead by an unusual kind of
// call, and the others wait nowhere else. The judge would blame those others. But they
// may be waiting too, in a later call that the first ranks have also launched.
func (g *group) extraCall(waits map[int]bool) (report.Finding, bool) {
	if len(g.cohorts) != 2 || len(g.silent) > 0 {
		return report.Finding{}, false
	}
	behind, ahead := g.cohorts[0], g.cohorts[1]
	extra := ahead.counts.beyond(behind.counts)
	isUsual := behind.counts.total() == 0 || extra[behind.counts.commonest()] == extra.total()
	if isUsual || len(ahead.ranks) > len(behind.ranks) || slices.ContainsFunc(behind.ranks, func(rank int) bool { return waits[rank] }) {
		return report.Finding{}, false
	}
	return report.Finding{
		ID: judge.Mismatch, Severity: report.Warning, Fix: mismatchFix,
		Summary: fmt.Sprintf("%s launched %v more than %s, in %s", lists.Ranks(ahead.ranks), extra, lists.Ranks(behind.ranks), g.title),
		Message: g.describeCounts() + "\neither that is a call too many, or the others are late: the counts cannot tell which",
	}, true
}

func (g *group) describeCounts() string {
	var lines []string
	for _, c := range g.cohorts {
		lines = append(lines, fmt.Sprintf("%s launched %v", lists.Ranks(c.ranks), c.counts))
	}
	return strings.Join(lines, "\n")
}
