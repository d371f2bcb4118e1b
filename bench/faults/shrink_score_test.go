package faults

import (
	"fmt"
	"slices"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/lists"
	"github.com/allsum-go/allsum/internal/testenv/shrinktest"
)

// violations lists what is wrong with a run.
func (r *shrinkRun) violations() (found []string) {
	groups, agreed := r.groups()
	if !agreed {
		found = append(found, "two groups")
	}
	if r.hung {
		found = append(found, "a hang")
	}
	finishers := r.finishers()
	if len(finishers) > 0 && !slices.Equal(finishers, groups[len(groups)-1]) {
		found = append(found, "the ranks that finished are not the last group")
	}
	for rank, o := range r.outcomes {
		switch {
		case r.has(kill, rank):
		case !o.Reported || len(o.Leaks) > 0:
			found = append(found, fmt.Sprint("a crash or a leak on rank ", rank))
		case o.Text == "":
		case r.mustFinish(rank):
			found = append(found, fmt.Sprint("no group for rank ", rank))
		case !r.rightCause(rank):
			found = append(found, fmt.Sprint("a wrong cause on rank ", rank))
		}
	}
	return found
}

// groups returns the joined group and each one after it, and whether all ranks got the same ones.
func (r *shrinkRun) groups() (groups [][]int, agreed bool) {
	groups = [][]int{lists.UpTo(len(r.placement))}
	for _, records := range r.records {
		for i, record := range records {
			switch {
			case record.New == nil:
			case i+1 == len(groups):
				groups = append(groups, record.New)
			case !slices.Equal(record.New, groups[i+1]):
				return groups, false
			}
		}
	}
	return groups, true
}

func (r *shrinkRun) finishers() (ranks []int) {
	for rank, o := range r.outcomes {
		if o.Reported && o.Text == "" {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// apart reports whether the cut, if there is one, is between two ranks.
func (r *shrinkRun) apart(a, b int) bool {
	return slices.ContainsFunc(r.faults, func(f shrinkFault) bool {
		host := r.placement[f.rank]
		return f.kind == cut && (r.placement[a] == host) != (r.placement[b] == host)
	})
}

// cutEnds reports whether there is a cut that ends by itself. Either side may then get the
// other's verdict, or lose ranks to it.
func (r *shrinkRun) cutEnds() bool {
	return slices.ContainsFunc(r.faults, func(f shrinkFault) bool { return f.kind == cut && f.length > 0 })
}

// mustFinish reports whether a rank is among healthy ones that are a majority, however the faults are timed.
func (r *shrinkRun) mustFinish(rank int) bool {
	lead := 0
	for other := range r.placement {
		switch {
		case r.apart(rank, other) || r.has(stop, other):
			lead--
		case !r.has(kill, other):
			lead++
		}
	}
	return lead > 0 && !r.cutEnds() && !r.has(stop, rank)
}

// rightCause reports whether a rank has ended in Shrink with ErrPeerLost, and has blamed no healthy rank.
// When a stop or a cut ends, a rank may finish its last sum with data that came late, although
// that sum has failed on another rank. It then gets the error from Close.
func (r *shrinkRun) rightCause(rank int) bool {
	o := r.outcomes[rank]
	group, inShrink := lists.UpTo(len(r.placement)), false
	for _, record := range r.records[rank] {
		inShrink = record.New == nil
		if !inShrink {
			group = record.New
		}
	}
	failedElsewhere := slices.ContainsFunc(slices.Concat(r.records...), func(record shrinktest.Record) bool {
		return slices.Equal(record.Old, group)
	})
	mayEndInClose := failedElsewhere && (r.has(stop, rank) || r.cutEnds())
	if o.Kind != allsum.ErrPeerLost.Error() || !inShrink && !mayEndInClose {
		return false
	}
	return !slices.ContainsFunc(o.Culprits, func(culprit int) bool {
		first := group[culprit]
		return !r.has(kill, first) && !r.has(stop, first) && !r.apart(rank, first) && !r.cutEnds()
	})
}

// count adds what happened in the run to the campaign's counts.
func (r *shrinkRun) count(counts map[string]int) {
	groups, _ := r.groups()
	switch {
	case len(r.violations()) > 0:
		counts["runs were wrong"]++
	case len(r.finishers()) == 0:
		counts["runs ended with no majority"]++
	default:
		counts[fmt.Sprint("runs finished, with shrinks: ", len(groups)-1)]++
	}
	for i, f := range r.faults {
		counts[fmt.Sprint("faults: ", f.kind)]++
		hit := func(call shrinktest.Record) bool {
			return call.Began.Before(r.injectedAt[i]) && call.Ended.After(r.injectedAt[i])
		}
		if slices.ContainsFunc(slices.Concat(r.records...), hit) {
			counts[fmt.Sprint("faults: ", f.kind, " during a Shrink")]++
		}
	}
}
