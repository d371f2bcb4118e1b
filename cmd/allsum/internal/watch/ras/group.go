package ras

import (
	"cmp"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/internal/lists"
)

// A group is a communicator, with its ranks in the job's numbering.
type group struct {
	key, title string
	cohorts    []cohort // of the ranks that answered, the one with the fewest calls first
	silent     []int    // the ranks that did not answer
}

// A cohort is the ranks of a group that have equal counts.
type cohort struct {
	ranks  []int
	counts counts
}

// A numbering gives each process its rank in the job.
type numbering map[process]int

// numberRanks numbers the processes as the largest communicator does, and any others after those.
func numberRanks(comms []communicator) (numbering, []judge.Rank) {
	rankOf := numbering{}
	ranks := make([]judge.Rank, comms[0].Size)
	for i, c := range comms {
		for _, m := range c.members() {
			if _, known := rankOf[m.process]; known || m.PID < 0 {
				continue
			}
			rank := m.Rank
			if i > 0 {
				rank = len(ranks)
				ranks = append(ranks, judge.Rank{})
			}
			rankOf[m.process] = rank
			ranks[rank] = judge.Rank{Host: m.Host, PID: m.PID}
		}
	}
	return rankOf, ranks
}

// ranks returns the members' ranks in the job.
func (n numbering) ranks(members []member) (ranks []int) {
	for _, m := range members {
		if rank, known := n[m.process]; known {
			ranks = append(ranks, rank)
		}
	}
	return lists.Distinct(ranks)
}

func (n numbering) group(c *communicator) group {
	stillRuns := func(m member) bool { return !m.State.Unresponsive && !m.State.Dead }
	g := group{
		key:    c.key(),
		title:  "communicator " + strings.TrimPrefix(c.Hash, "0x"), // as in NCCL's own report
		silent: n.ranks(slices.DeleteFunc(slices.Clone(c.Missing), stillRuns)),
	}
	all, members := lists.GroupBy(c.Ranks, func(m member) counts { return m.Counts })
	for i, counts := range all {
		g.cohorts = append(g.cohorts, cohort{n.ranks(members[i]), counts})
	}
	slices.SortStableFunc(g.cohorts, func(a, b cohort) int { return cmp.Compare(a.counts.total(), b.counts.total()) })
	return g
}

// shared returns the calls that all ranks have launched.
func (g *group) shared() (shared counts) {
	for i, c := range g.cohorts {
		if i == 0 {
			shared = c.counts
		}
		shared = shared.shared(c.counts)
	}
	return shared
}

// ahead returns the ranks that have launched a call that some other has not.
func (g *group) ahead() []int {
	shared := g.shared()
	var ranks []int
	for _, c := range g.cohorts {
		if c.counts != shared {
			ranks = append(ranks, c.ranks...)
		}
	}
	return lists.Distinct(ranks)
}

// members leaves out the ranks that run and do not have the communicator. A timeout may
// have ended their wait, so the judge must not take them for ranks that have yet to make a call.
func (g *group) members() []int {
	ranks := slices.Clone(g.silent)
	for _, c := range g.cohorts {
		ranks = append(ranks, c.ranks...)
	}
	return lists.Distinct(ranks)
}

// progress says how far a cohort has come. RAS does not show which calls have ended, so
// those count as ended that all ranks have launched. If a rank is silent, the last does not.
func (g *group) progress(c cohort, shared counts) judge.Progress {
	p := judge.Progress{Group: g.key, Issued: c.counts.total(), Done: shared.total()}
	switch {
	case p.Issued > p.Done:
		p.Call.Kind = g.firstBeyond(shared)
	case len(g.silent) > 0 && len(g.cohorts) == 1 && p.Done > 0:
		p.Done--
		p.Call.Kind = shared.kind()
	default:
		p.Call.Kind = shared.kind()
	}
	return p
}

// firstBeyond names the first call that not all ranks have launched, as far as counts tell.
func (g *group) firstBeyond(shared counts) string {
	i := slices.IndexFunc(g.cohorts, func(c cohort) bool { return c.counts != shared })
	return g.cohorts[i].counts.beyond(shared).kind()
}
