package monitor

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/internal/lists"
)

// evidence is what a survey has gathered. Judging it is pure.
type evidence struct {
	hosts      []string
	statuses   []*Status // by rank; nil for a rank that has not answered
	answers    int       // statuses that are not nil
	dead, gone map[int]bool
	ends       map[uint64]uint64
}

func newEvidence(hosts []string) *evidence {
	return &evidence{
		hosts: hosts, statuses: make([]*Status, len(hosts)),
		dead: map[int]bool{}, gone: map[int]bool{}, ends: map[uint64]uint64{},
	}
}

// add files a status, unless it speaks of ranks that do not exist.
func (e *evidence) add(s *Status) bool {
	named := slices.Concat([]int{s.Rank}, s.Dead)
	if s.Complaint != nil {
		named = append(named, s.Complaint.Peer)
	}
	for _, g := range s.Groups {
		if named = append(append(named, g.Sends...), g.Recvs...); !g.Members.fit(len(e.hosts)) {
			return false
		}
	}
	if slices.Min(named) < 0 || slices.Max(named) >= len(e.hosts) || !s.Gone.fit(len(e.hosts)) {
		return false
	}
	switch old := e.statuses[s.Rank]; {
	case old == nil:
		e.answers++
	case s.Serial < old.Serial: // overtaken on another path
		return true
	}
	e.statuses[s.Rank] = s
	for _, rank := range s.Dead {
		e.dead[rank] = true
	}
	for _, rank := range s.Gone.ranks() {
		e.gone[rank] = true
	}
	for _, end := range s.Ends {
		e.ends[end.Group] = max(e.ends[end.Group], end.Issued)
	}
	return true
}

// complete reports whether each rank was heard, or is known not to be there.
func (e *evidence) complete(heard map[int]bool) bool {
	if len(heard)+len(e.dead)+len(e.gone) < len(e.hosts) {
		return false
	}
	for rank := range e.hosts {
		if !heard[rank] && !e.dead[rank] && !e.gone[rank] {
			return false
		}
	}
	return true
}

func (e *evidence) silent(rank int) bool { return e.statuses[rank] == nil && !e.gone[rank] }

// unheard returns the ranks that are silent.
func (e *evidence) unheard() []int {
	var ranks []int
	for rank := range e.hosts {
		if e.silent(rank) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// vanished reports whether a rank no longer listens, though none has closed the
// joined group. It died before it had a link on which that would have shown.
func (e *evidence) vanished(rank int) bool {
	_, closed := e.ends[0]
	return e.statuses[rank] == nil && e.gone[rank] && !closed
}

// group returns what a rank said of a group, or nil.
func (e *evidence) group(rank int, id uint64) *GroupStatus {
	if e.statuses[rank] == nil {
		return nil
	}
	return e.statuses[rank].group(id)
}

// all yields each group of each rank that answered, by rank.
func (e *evidence) all() iter.Seq2[int, *GroupStatus] {
	return func(yield func(int, *GroupStatus) bool) {
		for rank, s := range e.statuses {
			for i := 0; s != nil && i < len(s.Groups); i++ {
				if !yield(rank, &s.Groups[i]) {
					return
				}
			}
		}
	}
}

// groups yields each group once, as its lowest rank that answered sees it.
func (e *evidence) groups() iter.Seq[*GroupStatus] {
	return func(yield func(*GroupStatus) bool) {
		seen := map[uint64]bool{}
		for _, g := range e.all() {
			if !seen[g.ID] && !yield(g) {
				return
			}
			seen[g.ID] = true
		}
	}
}

func (e *evidence) members(g *GroupStatus) []int {
	if g.Members != nil {
		return g.Members.ranks()
	}
	members := make([]int, len(e.hosts))
	for i := range members {
		members[i] = i
	}
	return members
}

// settled returns, for each group, how many collectives are over on all its ranks.
func (e *evidence) settled() []End {
	var ends []End
	for g := range e.groups() {
		done := g.Done
		for _, rank := range e.members(g) {
			if m := e.group(rank, g.ID); m != nil {
				done = min(done, m.Done)
			} else if e.silent(rank) {
				done = 0
			} else if end, ok := e.ends[g.ID]; ok {
				done = min(done, end)
			}
		}
		ends = append(ends, End{g.ID, done})
	}
	return ends
}

// hostsOf returns the names of the ranks' hosts, sorted and each once, or nil if none is known.
func (e *evidence) hostsOf(ranks []int) []string {
	var hosts []string
	for _, rank := range ranks {
		if e.hosts[rank] != "" {
			hosts = append(hosts, e.hosts[rank])
		}
	}
	return lists.Distinct(hosts)
}

// name writes ranks with their hosts, as in "ranks 4-7 on b".
func (e *evidence) name(ranks ...int) string {
	var hosts []string
	for _, rank := range ranks {
		hosts = append(hosts, e.hosts[rank])
	}
	switch hosts = lists.Distinct(hosts); {
	case len(hosts) == 1 && hosts[0] == "":
		return lists.Ranks(ranks)
	case len(hosts) > 4:
		return fmt.Sprintf("%s on %d hosts", lists.Ranks(ranks), len(hosts))
	}
	return lists.Ranks(ranks) + " on " + strings.Join(hosts, ", ")
}
