package monitor

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

// A waiter is a rank's call in one group.
type waiter struct {
	rank  int
	group *GroupStatus
}

// A place is how far a waiter has come. Waiters at one place are behind the same
// ranks, so the judge works those out once: all ranks of a job may be waiting.
type place struct {
	group, issued, done uint64
	settling            bool
}

func (w waiter) place() place {
	return place{w.group.ID, w.group.Issued, w.group.Done, w.group.Settling}
}

// stalled returns the calls that have lasted at least so long.
func (e *evidence) stalled(age time.Duration) []waiter {
	var waiters []waiter
	for rank, g := range e.all() {
		if g.busy() && g.Age >= age {
			waiters = append(waiters, waiter{rank, g})
		}
	}
	return waiters
}

// hasLeft reports whether a rank will make no more calls in a group.
func (e *evidence) hasLeft(rank int, id uint64) bool {
	g := e.group(rank, id)
	return g == nil && !e.silent(rank) || g != nil && g.Closing
}

// behind returns the ranks that a waiter's collectives wait for. With proof, it
// leaves out a rank that left after an unknown number of calls.
func (e *evidence) behind(w waiter, proof bool) []int {
	g := w.group
	if g.Issued == g.Done && !g.Settling {
		return nil
	}
	var ranks []int
	for _, rank := range e.members(g) {
		var late bool
		switch m := e.group(rank, g.ID); {
		case m != nil:
			late = m.Issued < g.Issued || g.Settling && m.Done < g.Issued
		case e.silent(rank):
			late = true
		default:
			end, known := e.ends[g.ID]
			late = end < g.Issued && (known || !proof || e.vanished(rank))
		}
		if late {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// unmatched returns the peers that have not issued the other half of a waiter's
// sends and receives.
func (e *evidence) unmatched(w waiter) []int {
	var ranks []int
	for _, rank := range w.group.Sends {
		if m := e.group(rank, w.group.ID); m == nil || !slices.Contains(m.Recvs, w.rank) {
			ranks = append(ranks, rank)
		}
	}
	for _, rank := range w.group.Recvs {
		if m := e.group(rank, w.group.ID); m == nil || !slices.Contains(m.Sends, w.rank) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// A wait is one call's wait for one peer.
type wait struct {
	rank, peer  int
	group, turn uint64
}

// hopeless looks for calls that wait for a rank that has left. For a collective
// the counts prove it. A send or receive may have been served just before, so it
// is sure only if it was also among the last survey's, and has tried again since.
func (e *evidence) hopeless(last map[wait]uint64) (naps map[wait]uint64, sure bool) {
	naps = map[wait]uint64{}
	seen := map[place]bool{}
	for _, w := range e.stalled(0) {
		g := w.group
		if !seen[w.place()] {
			seen[w.place()] = true
			sure = sure || slices.ContainsFunc(e.behind(w, true), func(peer int) bool { return e.hasLeft(peer, g.ID) })
		}
		for _, peer := range e.unmatched(w) {
			if m := e.group(peer, g.ID); !e.hasLeft(peer, g.ID) || m != nil && !m.spent() {
				continue
			}
			key := wait{w.rank, peer, g.ID, g.Turn}
			before, again := last[key]
			if !again {
				before = g.Naps
			}
			naps[key], sure = before, sure || g.Naps >= before+2
		}
	}
	return naps, sure
}

// A trail is where waits lead. Ranks that only wait for others are not in it.
type trail struct {
	late   []int // alive, and in no call that has stalled
	silent []int
	left   []int
	cycle  []int // only if there are none of the above
}

func (t *trail) culprits() []int {
	return lists.Distinct(slices.Concat(t.late, t.silent, t.left, t.cycle))
}

// trace follows waits to their ends, through all groups.
func (e *evidence) trace(waiters []waiter) *trail {
	// A rank that began its call much later than the waiters is late for theirs,
	// whatever it now waits for.
	var longest time.Duration
	edges := map[int][]int{}
	for _, w := range waiters {
		longest, edges[w.rank] = max(longest, w.group.Age), nil
	}
	stuck := map[int][]waiter{}
	for _, w := range e.stalled(min(longest/4, stallAfter)) {
		stuck[w.rank] = append(stuck[w.rank], w)
	}
	late, silent, left := map[int]bool{}, map[int]bool{}, map[int]bool{}
	queue := slices.Clone(waiters)
	follow := func(from int, group uint64, peers []int) {
		for _, peer := range peers {
			switch {
			case e.silent(peer):
				silent[peer] = true
			case e.hasLeft(peer, group):
				left[peer] = true
			case stuck[peer] == nil:
				late[peer] = true
			default:
				edges[from] = append(edges[from], peer)
				if _, seen := edges[peer]; !seen {
					edges[peer], queue = nil, append(queue, stuck[peer]...)
				}
			}
		}
	}
	nodes := map[place]int{} // each place is a node too, with a negative number
	for ; len(queue) > 0; queue = queue[1:] {
		w := queue[0]
		node, seen := nodes[w.place()]
		if !seen {
			node = -1 - len(nodes)
			nodes[w.place()] = node
			follow(node, w.group.ID, e.behind(w, false))
		}
		edges[w.rank] = append(edges[w.rank], node)
		follow(w.rank, w.group.ID, e.unmatched(w))
	}
	t := &trail{late: keys(late), silent: keys(silent), left: keys(left)}
	if len(t.culprits()) == 0 {
		t.cycle = slices.DeleteFunc(cyclic(edges), func(node int) bool { return node < 0 })
	}
	return t
}

// cyclic strips a graph of the nodes that nothing waits for or that wait for
// nothing, until none is left to strip.
func cyclic(edges map[int][]int) []int {
	for {
		awaited, waiting := map[int]bool{}, map[int]bool{}
		for from, tos := range edges {
			for _, to := range tos {
				if _, ok := edges[to]; ok {
					waiting[from], awaited[to] = true, true
				}
			}
		}
		before := len(edges)
		maps.DeleteFunc(edges, func(rank int, _ []int) bool { return !awaited[rank] || !waiting[rank] })
		if len(edges) == before {
			return slices.Sorted(maps.Keys(edges))
		}
	}
}

// mostParts is how many kinds of rank a message describes one by one.
const mostParts = 4

// describe says who is waited for and in what state, or returns "".
func (t *trail) describe(e *evidence) string {
	var parts []string
	for _, ranks := range [][]int{t.late, t.cycle} {
		states, camps := fault.Camps(ranks, func(i int) string { return e.doing(ranks[i]) })
		for i := range min(len(camps), mostParts) {
			if i == mostParts-1 && len(camps) > mostParts {
				parts = append(parts, e.name(slices.Concat(camps[i:]...)...))
			} else {
				parts = append(parts, fmt.Sprintf("%s (%s)", e.name(camps[i]...), states[i]))
			}
		}
	}
	if len(t.silent) > 0 {
		parts = append(parts, e.name(t.silent...)+" (frozen or unreachable)")
	}
	if len(t.left) > 0 {
		parts = append(parts, e.name(t.left...)+" (left the group)")
	}
	if len(t.cycle) > 0 {
		return "ranks that wait for each other in a cycle: " + strings.Join(parts, "; ")
	}
	return strings.Join(parts, "; ")
}

// doing tells, from its flight record, what a rank that answered is doing.
func (e *evidence) doing(rank int) string {
	var last *Record
	for _, g := range e.statuses[rank].Groups {
		if g.busy() {
			seq, call := g.current()
			if g.Issued == g.Done {
				return "in " + call + g.inProgress().at()
			}
			return fmt.Sprintf("in call %d, %s%s", seq, call, g.inProgress().at())
		}
		if r := g.last(); r != nil && (last == nil || r.At < last.At) {
			last = r
		}
	}
	if last != nil && last.Signature.Kind.PointToPoint() {
		return fmt.Sprintf("alive but late; its last was %v%s, %v ago", last, last.at(), last.At.Round(time.Second))
	}
	if last == nil || last.Seq == 0 {
		return "alive but late; it has made no collective call"
	}
	return fmt.Sprintf("alive but late; its last was call %d, %v%s, %v ago", last.Seq, last, last.at(), last.At.Round(time.Second))
}
