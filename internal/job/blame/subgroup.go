package blame

import (
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

// SubgroupPhase is the Phase of the calls that make a subgroup.
const SubgroupPhase = "subgroup"

// SubgroupExchange returns the first call in a subgroup's flight record. It stands for the
// messages that its members exchange in the parent group, and holds that group's id.
func SubgroupExchange(parent uint64) coll.Signature {
	return coll.Signature{Kind: coll.Broadcast, CountsDigest: parent}
}

// exchange returns that call's record, as long as the rank has not heard from all members.
func (g *GroupStatus) exchange() *Record {
	if r := g.collective(1); r != nil && r.Phase == SubgroupPhase && g.Done <= 1 {
		return r
	}
	return nil
}

// A pendingSubgroup is a list of members, and those of them that wait in Subgroup with it.
type pendingSubgroup struct {
	id      uint64
	call    *Record
	members []int
	callers []int
	stalled []int // the callers that have waited for StallAfter
	failed  []int // the callers that have a symptom, and so will get no further
}

// pendingSubgroups leaves out a group that some rank has closed, since all members have made that.
func (e *Evidence) pendingSubgroups() (all []*pendingSubgroup) {
	byID := map[uint64]*pendingSubgroup{}
	for rank, g := range e.allGroups() {
		if _, closed := e.closedAfter[g.ID]; closed || g.exchange() == nil {
			continue
		}
		s := byID[g.ID]
		if s == nil {
			s = &pendingSubgroup{id: g.ID, call: g.exchange(), members: e.members(g)}
			byID[g.ID] = s
			all = append(all, s)
		}
		s.callers = append(s.callers, rank)
		if g.Age >= StallAfter {
			s.stalled = append(s.stalled, rank)
		}
		if e.statuses[rank].Symptom != nil {
			s.failed = append(s.failed, rank)
		}
	}
	return all
}

// holdsUp reports whether one of the callers is a member of a subgroup, and has not begun to make it.
func (e *Evidence) holdsUp(callers []int, s *pendingSubgroup) bool {
	return slices.ContainsFunc(callers, func(rank int) bool { return e.group(rank, s.id) == nil && slices.Contains(s.members, rank) })
}

// blockEachOther reports whether neither subgroup can be made before the other. Statuses are
// taken at different times, so two ranks that have only just begun to wait prove nothing.
func (e *Evidence) blockEachOther(a, b *pendingSubgroup) bool {
	return e.holdsUp(a.stalled, b) && e.holdsUp(b.stalled, a) || e.holdsUp(a.failed, b) && e.holdsUp(b.callers, a)
}

// subgroupMismatch judges ranks that wait for each other in Subgroup calls of one parent,
// with different lists. It returns nil if there are none.
func (e *Evidence) subgroupMismatch() (*fault.Fault, Confidence) {
	pending := e.pendingSubgroups()
	for _, a := range pending {
		siblings := slices.DeleteFunc(slices.Clone(pending), func(b *pendingSubgroup) bool { return b.call.Signature != a.call.Signature })
		if slices.ContainsFunc(siblings, func(b *pendingSubgroup) bool { return e.blockEachOther(a, b) }) {
			return e.blameListMinority(slices.DeleteFunc(siblings, func(b *pendingSubgroup) bool {
				return b != a && (!e.holdsUp(a.callers, b) || !e.holdsUp(b.callers, a))
			}))
		}
	}
	return nil, Certain
}

// blameListMinority takes the list that most ranks gave for the right one. A rank that is not in all
// lists has no vote: if the others only make two subgroups in different orders, it has chosen none.
func (e *Evidence) blameListMinority(variants []*pendingSubgroup) (*fault.Fault, Confidence) {
	inAllLists := func(rank int) bool {
		return !slices.ContainsFunc(variants, func(s *pendingSubgroup) bool { return !slices.Contains(s.members, rank) })
	}
	var callers, voters [][]int
	var listed []int
	for _, s := range variants {
		callers = append(callers, s.callers)
		voters = append(voters, filter(s.callers, inAllLists))
		listed = append(listed, s.members...)
	}
	culprits, largest := lists.Minority(voters)
	var calls []string
	for i, s := range variants {
		if i != largest && len(calls) < maxVariants {
			calls = append(calls, e.name(s.callers...)+" gave "+s.String())
		}
	}
	calls = append(calls, lists.Ranks(callers[largest])+" gave "+variants[largest].String())
	f := &fault.Fault{
		Reason: fault.Mismatch, Culprits: culprits, Call: SubgroupPhase,
		Text: "the lists of ranks differ, or the subgroups are made in different orders: " + strings.Join(calls, "; "),
	}
	return f, minorityConfidence(len(callers[largest]), len(slices.Concat(callers...)), len(lists.Distinct(listed)))
}

// String returns the list and its call site. A long list has ranges, as in [0-63 65 64].
func (s *pendingSubgroup) String() string {
	var parts []string
	for _, r := range RangesOf(s.members) {
		if r.Step == 1 && r.Count > 8 {
			parts = append(parts, fmt.Sprintf("%d-%d", r.First, r.First+r.Count-1))
		} else {
			parts = append(parts, strings.Trim(fmt.Sprint(Ranges{r}.Ranks()), "[]"))
		}
	}
	const maxLen = 400
	list := strings.Join(parts, " ")
	if len(list) > maxLen {
		list = list[:maxLen] + "..."
	}
	return "[" + list + "]" + s.call.atSite()
}
