package blame

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/lists"
)

// Blockers are the ranks at the ends of chains of waits. A rank that only waits for
// others is a victim, and is not among them.
type Blockers struct {
	Late   []int // alive, and in no call that has stalled
	Silent []int
	Left   []int
	Cycle  []int // ranks that wait for each other; only if there are no other blockers

	// OneOf says that a receive from any rank waits, and that any one of the blockers could end the wait.
	OneOf bool
	// unsure are the ranks of the Cycle that may not be blocked at all.
	unsure []int
}

// culprits returns the blockers, unless it cannot be told which of them is at fault.
func (b *Blockers) culprits() []int {
	if b.OneOf {
		return nil
	}
	if len(b.unsure) > 0 {
		return b.unsure
	}
	return b.all()
}

func (b *Blockers) all() []int {
	return lists.Distinct(slices.Concat(b.Late, b.Silent, b.Left, b.Cycle))
}

// Awaited says in words which ranks hold up the calls that have stalled, or returns "".
func (e *Evidence) Awaited() string { return e.describe(e.findBlockers(e.waiters(StallAfter))) }

// findBlockers follows the waiters' waits to their ends, through all groups.
// It follows a receive from any rank only if the other waits lead nowhere.
func (e *Evidence) findBlockers(waiters []waiter) *Blockers {
	b := e.followWaits(waiters, false)
	if len(b.all()) == 0 {
		b = e.followWaits(waiters, true)
		b.OneOf = len(b.Cycle) == 0 && len(b.all()) > 1
	}
	b.unsure = filter(b.Cycle, e.onlyAskedForDone)
	return b
}

// onlyAskedForDone reports whether all that a rank waits for is posted calls whose Done it has
// called. If a cycle leads through it, it is either stuck elsewhere, or a true part of the cycle.
func (e *Evidence) onlyAskedForDone(rank int) bool {
	for _, g := range e.statuses[rank].Groups {
		for _, wait := range g.Waits() {
			if !wait.forPosted || wait.Transfers[0].Awaited != coll.ByDone {
				return false
			}
		}
	}
	return true
}

func (e *Evidence) followWaits(waiters []waiter, fromAnyRank bool) *Blockers {
	// The graph has a vertex for each waiting rank, and one with a negative number for
	// each position. A rank's edge leads to its position, and from there to the lagging ranks.
	edges := map[int][]int{}
	vertexOf := map[position]int{}
	var longest time.Duration
	for _, w := range waiters {
		edges[w.rank] = nil
		longest = max(longest, w.group.Age)
	}
	// A rank that began its call much later than the waiters is late for their calls,
	// whatever it waits for now. So only older calls are followed.
	stalledCalls := map[int][]waiter{}
	for _, w := range e.waiters(min(longest/4, StallAfter)) {
		stalledCalls[w.rank] = append(stalledCalls[w.rank], w)
	}

	var late, silent, left []int
	queue := slices.Clone(waiters)
	follow := func(from int, group uint64, peers []int) {
		for _, peer := range peers {
			switch {
			case e.silent(peer):
				silent = append(silent, peer)
			case e.hasLeft(peer, group):
				left = append(left, peer)
			case stalledCalls[peer] == nil:
				late = append(late, peer)
			default:
				edges[from] = append(edges[from], peer)
				if _, visited := edges[peer]; !visited {
					edges[peer] = nil
					queue = append(queue, stalledCalls[peer]...)
				}
			}
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		w := queue[0]
		vertex, visited := vertexOf[w.position()]
		if !visited {
			vertex = -1 - len(vertexOf)
			vertexOf[w.position()] = vertex
			follow(vertex, w.group.ID, e.lagging(w))
		}
		edges[w.rank] = append(edges[w.rank], vertex)
		lack := e.unmatched(w)
		follow(w.rank, w.group.ID, lack.all)
		if fromAnyRank {
			follow(w.rank, w.group.ID, lack.anyOf)
		}
	}
	b := &Blockers{Late: lists.Distinct(late), Silent: lists.Distinct(silent), Left: lists.Distinct(left)}
	if len(b.all()) == 0 {
		b.Cycle = slices.DeleteFunc(cycleVertices(edges), func(vertex int) bool { return vertex < 0 })
	}
	return b
}

// cycleVertices returns the vertices of a graph that lie on cycles, or between them.
// Those are the ones that a cycle leads to, along the edges and also against them.
func cycleVertices(edges map[int][]int) []int {
	reversed := map[int][]int{}
	for from, targets := range edges {
		for _, to := range targets {
			reversed[to] = append(reversed[to], from)
		}
	}
	after, before := reachedFromCycles(edges), reachedFromCycles(reversed)
	return filter(slices.Sorted(maps.Keys(edges)), func(vertex int) bool { return after[vertex] > 0 && before[vertex] > 0 })
}

// reachedFromCycles deletes the vertices without incoming edges, until none of them is
// left. It returns how many such edges each vertex then has.
func reachedFromCycles(edges map[int][]int) (incoming map[int]int) {
	incoming = map[int]int{}
	for _, targets := range edges {
		for _, to := range targets {
			incoming[to]++
		}
	}
	queue := filter(slices.Collect(maps.Keys(edges)), func(vertex int) bool { return incoming[vertex] == 0 })
	for ; len(queue) > 0; queue = queue[1:] {
		for _, to := range edges[queue[0]] {
			incoming[to]--
			if incoming[to] == 0 {
				queue = append(queue, to)
			}
		}
	}
	return incoming
}

// maxActivities is how many different activities of ranks a message describes.
const maxActivities = 4

// describe says who the blockers are and what they are doing, or returns "".
func (e *Evidence) describe(b *Blockers) string {
	var parts []string
	activities, groups := lists.GroupBy(slices.Concat(b.Late, b.Cycle), e.describeRank)
	for i, ranks := range groups {
		if i == maxActivities-1 && len(groups) > maxActivities {
			parts = append(parts, e.name(slices.Concat(groups[i:]...)...))
			break
		}
		parts = append(parts, fmt.Sprintf("%s (%s)", e.name(ranks...), activities[i]))
	}
	if len(b.Silent) > 0 {
		parts = append(parts, e.name(b.Silent...)+" (frozen or unreachable)")
	}
	if len(b.Left) > 0 {
		parts = append(parts, e.name(b.Left...)+" (left the group)")
	}
	text := strings.Join(parts, "; ")
	switch {
	case b.OneOf:
		return "any one of " + text
	case len(b.Cycle) == 0:
		return text
	case slices.ContainsFunc(b.Cycle, e.queuesMessages):
		text += "; a call of Start holds up those issued after it, so use Post for sends and receives that must not wait"
	}
	return "ranks that wait for each other in a cycle: " + text
}

func (e *Evidence) queuesMessages(rank int) bool {
	return slices.ContainsFunc(e.statuses[rank].Groups, func(g GroupStatus) bool { return g.QueuedMessages })
}

// describeRank says what a rank that responded is doing, by its flight record.
func (e *Evidence) describeRank(rank int) string {
	if g := e.statuses[rank].longestWait(); g != nil {
		seq, call := g.Current()
		if g.Issued == g.Done || seq == 0 { // the call is no collective of the user's, and so has no number
			return "in " + call + g.inProgress().atSite()
		}
		return fmt.Sprintf("in call %d, %s%s", seq, call, g.inProgress().atSite())
	}
	var last *Record
	for _, g := range e.statuses[rank].Groups {
		if r := g.lastCall(); r != nil && (last == nil || r.Age < last.Age) {
			last = r
		}
	}
	switch {
	case last != nil && last.Signature.Kind.PointToPoint():
		return fmt.Sprintf("alive but late; its last was %v%s, %v ago", last, last.atSite(), last.Age.Round(time.Second))
	case last != nil && last.Seq != 0:
		return fmt.Sprintf("alive but late; its last was call %d, %v%s, %v ago", last.Seq, last, last.atSite(), last.Age.Round(time.Second))
	}
	return "alive but late; it has made no collective call"
}
