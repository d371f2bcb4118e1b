package blame

import (
	"slices"

	"github.com/allsum-go/allsum/internal/lists"
)

// Evidence is the statuses of a job's ranks, as far as they are known.
type Evidence struct {
	hosts       []string  // by rank
	statuses    []*Status // by rank; nil for a rank that has not responded
	dead        map[int]bool
	gone        map[int]bool      // they said goodbye, have exited, or refuse dials
	ended       map[int]bool      // those of the gone of which more is known than a refusal
	exited      map[int]bool      // those of the ended that did not close
	closedAfter map[uint64]uint64 // by group: the most collectives that a rank issued before closing it
}

// NewEvidence returns empty evidence for a job. It takes the host name of each
// rank, or "" where that is not known.
func NewEvidence(hosts []string) *Evidence {
	return &Evidence{
		hosts: hosts, statuses: make([]*Status, len(hosts)),
		dead: map[int]bool{}, gone: map[int]bool{}, ended: map[int]bool{}, exited: map[int]bool{},
		closedAfter: map[uint64]uint64{},
	}
}

// Add takes a status in place of that rank's earlier one, and reports whether it is the
// rank's first. A status that mentions ranks which do not exist is not valid, and is ignored.
func (e *Evidence) Add(s *Status) (first, valid bool) {
	if !s.valid(len(e.hosts)) {
		return false, false
	}
	old := e.statuses[s.Rank]
	if old != nil && s.Serial < old.Serial { // a later status came first, on another path
		return false, true
	}
	e.statuses[s.Rank] = s
	for _, rank := range s.Dead {
		e.dead[rank] = true
	}
	for _, rank := range s.Gone.Ranks() {
		e.AddGone(rank)
	}
	for _, rank := range s.Exited.Ranks() {
		e.AddGone(rank)
		e.exited[rank] = true
	}
	for _, rank := range s.Refusing.Ranks() {
		e.gone[rank] = true
	}
	for _, c := range s.Closed {
		e.closedAfter[c.Group] = max(e.closedAfter[c.Group], c.Issued)
	}
	return old == nil, true
}

func (s *Status) valid(size int) bool {
	mentioned := slices.Concat([]int{s.Rank}, s.Dead, s.CutOff, s.Stalled)
	if s.Symptom != nil {
		mentioned = append(mentioned, s.Symptom.Peer)
	}
	for _, g := range s.Groups {
		if !g.Members.Valid(size) {
			return false
		}
		mentioned = append(mentioned, g.peers()...)
	}
	return slices.Min(mentioned) >= 0 && slices.Max(mentioned) < size &&
		s.Gone.Valid(size) && s.Exited.Valid(size) && s.Refusing.Valid(size)
}

// AddGone notes that a rank has left the job, or no longer listens.
func (e *Evidence) AddGone(rank int) { e.gone[rank], e.ended[rank] = true, true }

// NumGone returns how many ranks are known to be gone.
func (e *Evidence) NumGone() int { return len(e.gone) }

// Dead reports whether some rank saw this one end without a goodbye.
func (e *Evidence) Dead(rank int) bool { return e.dead[rank] }

// silent reports whether a rank has given no status, although it is not known to be gone.
func (e *Evidence) silent(rank int) bool { return e.statuses[rank] == nil && !e.gone[rank] }

// SilentRanks returns all ranks that are silent.
func (e *Evidence) SilentRanks() []int { return e.ranksWhere(e.silent) }

// AllAccountedFor reports whether every rank has responded, is dead, or is gone. A rank that
// only refuses dials may be behind a firewall, and yet respond through others. So it is
// waited for, unless ranks are known to be ending.
func (e *Evidence) AllAccountedFor(responded map[int]bool) bool {
	if len(responded)+len(e.dead)+len(e.gone) < len(e.hosts) {
		return false // the usual case, in constant time
	}
	ending := len(e.dead)+len(e.ended) > 0
	for rank := range e.hosts {
		gone := ending && e.gone[rank]
		if !responded[rank] && !e.dead[rank] && !gone {
			return false
		}
	}
	return true
}

// DoneByAll returns, for each group, how many collectives all of its ranks have finished.
func (e *Evidence) DoneByAll() map[uint64]uint64 {
	counts := map[uint64]uint64{}
	for _, g := range e.distinctGroups() {
		done := g.Done
		issued, closed := e.closedAfter[g.ID]
		for _, rank := range e.members(g) {
			switch member := e.group(rank, g.ID); {
			case member != nil:
				done = min(done, member.Done)
			case e.silent(rank):
				done = 0
			case closed:
				done = min(done, issued)
			}
		}
		counts[g.ID] = done
	}
	return counts
}

func (e *Evidence) ranksWhere(holds func(rank int) bool) []int {
	return filter(lists.UpTo(len(e.hosts)), holds)
}

func filter(ranks []int, holds func(rank int) bool) (kept []int) {
	for _, rank := range ranks {
		if holds(rank) {
			kept = append(kept, rank)
		}
	}
	return kept
}

// group returns what a rank said about a group, or nil.
func (e *Evidence) group(rank int, id uint64) *GroupStatus {
	if s := e.statuses[rank]; s != nil {
		for i := range s.Groups {
			if s.Groups[i].ID == id {
				return &s.Groups[i]
			}
		}
	}
	return nil
}

// distinctGroups returns each group once, as the lowest of its ranks that responded sees it.
func (e *Evidence) distinctGroups() []*GroupStatus {
	var groups []*GroupStatus
	seen := map[uint64]bool{}
	for _, s := range e.statuses {
		for i := 0; s != nil && i < len(s.Groups); i++ {
			if g := &s.Groups[i]; !seen[g.ID] {
				seen[g.ID] = true
				groups = append(groups, g)
			}
		}
	}
	return groups
}

func (e *Evidence) members(g *GroupStatus) []int {
	if g.Members == nil {
		return lists.UpTo(len(e.hosts))
	}
	return g.Members.Ranks()
}

// hostsOf returns the known names of the ranks' hosts, sorted and each once.
func (e *Evidence) hostsOf(ranks []int) []string {
	var hosts []string
	for _, rank := range ranks {
		if e.hosts[rank] != "" {
			hosts = append(hosts, e.hosts[rank])
		}
	}
	return lists.Distinct(hosts)
}

// name writes ranks with their hosts, as in "ranks 4-7 on b".
func (e *Evidence) name(ranks ...int) string { return lists.RanksOn(ranks, e.hostsOf(ranks)) }
