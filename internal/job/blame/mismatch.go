package blame

import (
	"fmt"
	"strings"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

// HasMismatch reports whether the flight records of some group differ on a collective.
func (e *Evidence) HasMismatch() bool {
	f, _ := e.collectiveMismatch()
	return f != nil
}

// collectiveMismatch judges the first collective on which the ranks of a group differ, or
// else their calls of Subgroup. It returns nil if there is none.
func (e *Evidence) collectiveMismatch() (*fault.Fault, Confidence) {
	for _, g := range e.distinctGroups() {
		members := e.members(g)
		if index := e.firstDifference(g.ID, members); index != 0 {
			if f, confidence := e.blameMinority(g.ID, members, index); f != nil {
				return f, confidence
			}
		}
	}
	return e.subgroupMismatch()
}

// firstDifference returns the lowest index at which the members' records differ, or 0.
func (e *Evidence) firstDifference(group uint64, members []int) (index uint64) {
	signatures := map[uint64]coll.Signature{} // by index, of the first member that has it
	for _, rank := range members {
		g := e.group(rank, group)
		if g == nil {
			continue
		}
		for _, r := range g.Recent {
			if signature, ok := signatures[r.Index]; !ok {
				signatures[r.Index] = r.Signature
			} else if signature != r.Signature && (index == 0 || r.Index < index) {
				index = r.Index
			}
		}
	}
	return index
}

// maxVariants is how many of the minority's calls a message quotes.
const maxVariants = 3

// blameMinority judges one collective: the call that most ranks made counts as the right one.
func (e *Evidence) blameMinority(group uint64, members []int, index uint64) (*fault.Fault, Confidence) {
	record := func(rank int) *Record { return e.group(rank, group).collective(index) }
	callers := filter(members, func(rank int) bool { return e.group(rank, group) != nil && record(rank) != nil })
	_, variants := lists.GroupBy(callers, func(rank int) coll.Signature { return record(rank).Signature })
	if len(variants) < 2 {
		return nil, Certain
	}
	culprits, largest := lists.Minority(variants)
	majority := variants[largest]
	usual := record(majority[0])

	var field string
	var calls []string
	for i, ranks := range variants {
		if i == largest || len(calls) == maxVariants {
			continue
		}
		r := record(ranks[0])
		field = r.Signature.Differs(usual.Signature)
		if r.Phase != usual.Phase {
			field = "collective"
		}
		calls = append(calls, fmt.Sprintf("%s called %v%s", e.name(ranks...), r, r.atSite()))
	}
	calls = append(calls, fmt.Sprintf("%s called %v%s", lists.Ranks(majority), usual, usual.atSite()))
	verb := "differs"
	if field == "counts" {
		verb = "differ"
	}
	f := &fault.Fault{
		Reason: fault.Mismatch, Culprits: culprits, Seq: usual.Seq, Call: usual.String(),
		Text: fmt.Sprintf("the %s %s: %s", field, verb, strings.Join(calls, "; ")),
	}
	return f, minorityConfidence(len(majority), len(callers), len(members))
}

// minorityConfidence says whether the members that have yet to call could change who the minority is.
func minorityConfidence(majority, callers, members int) Confidence {
	switch {
	case callers == members:
		return Certain
	case 2*majority > members:
		return Likely
	}
	return Doubtful
}

// pairMismatch judges mismatches that only two ranks can see, such as between a send and
// its receive. It blames a rank only if that rank, and no other, is part of all of them.
func (e *Evidence) pairMismatch(reporters []int) *fault.Fault {
	first := e.symptom(reporters[0])
	f := &fault.Fault{
		Reason: fault.Mismatch, Code: first.Code,
		Text: fmt.Sprintf("rank %d disagrees with rank %d: %s", reporters[0], first.Peer, first.Text),
	}
	common := []int{reporters[0], first.Peer}
	for _, reporter := range reporters {
		common = filter(common, func(rank int) bool { return rank == reporter || rank == e.symptom(reporter).Peer })
	}
	if len(common) == 1 {
		f.Culprits = common
		f.Text += "; " + e.name(common...) + " disagrees with several ranks"
	}
	return f
}
