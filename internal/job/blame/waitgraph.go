package blame

import (
	"cmp"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/lists"
)

// A State is what a rank is doing, as an observer sees it.
type State string

// The states.
const (
	Running State = "running" // it has begun or ended a call within StallAfter
	Waiting State = "waiting" // it has been in one call for longer
	Outside State = "outside" // it has been outside any call for longer
	Silent  State = "silent"  // it did not respond
	Gone    State = "gone"    // it no longer listens
)

// A WaitGraph shows which ranks wait for which, at one moment.
type WaitGraph struct {
	Ranks    []Activity
	Blockers Blockers
	Culprits []int  // all of the Blockers, or none if only one of them need be at fault
	Awaited  string // the same in words, as in the verdict after a timeout
}

// An Activity is one rank in a WaitGraph.
type Activity struct {
	State    State
	InCall   bool          // also if that has not lasted long enough for Waiting
	Age      time.Duration // how long it has been in that state
	WaitsFor []int         // the ranks that it waits for directly; several ranks may share the slice

	// The call in progress, or else the last one, as in a Record.
	Group, Seq uint64
	Call, Site string
}

// WaitGraph works out who waits for whom.
func (e *Evidence) WaitGraph() WaitGraph { return e.WaitGraphAfter(StallAfter) }

// WaitGraphAfter is WaitGraph with the blockers of only those calls that have lasted so long.
func (e *Evidence) WaitGraphAfter(stalled time.Duration) WaitGraph {
	ranks := make([]Activity, len(e.hosts))
	for rank, s := range e.statuses {
		switch {
		case s != nil:
			ranks[rank] = s.activity()
		case e.gone[rank]:
			ranks[rank].State = Gone
		default:
			ranks[rank].State = Silent
		}
	}
	laggingAt := map[position][]int{}
	for _, w := range e.waiters(min(stalled, StallAfter)) {
		peers, known := laggingAt[w.position()]
		if !known {
			peers = e.lagging(w)
			laggingAt[w.position()] = peers
		}
		lack := e.unmatched(w)
		if more := slices.Concat(ranks[w.rank].WaitsFor, lack.all, lack.anyOf); len(more) > 0 {
			peers = lists.Distinct(append(more, peers...))
		}
		ranks[w.rank].WaitsFor = peers
	}
	b := e.findBlockers(e.waiters(stalled))
	graph := WaitGraph{Ranks: ranks, Blockers: *b, Culprits: b.culprits(), Awaited: e.describe(b)}
	if graph.Awaited != "" {
		graph.Awaited += e.unreceived(e.ranksWhere(func(rank int) bool { return ranks[rank].State == Waiting }))
	}
	return graph
}

// longestWait returns nil if the rank waits for nothing.
func (s *Status) longestWait() (longest *GroupStatus) {
	for i := range s.Groups {
		for _, wait := range s.Groups[i].Waits() {
			if longest == nil || wait.Age > longest.Age {
				longest = wait
			}
		}
	}
	return longest
}

// activity describes a rank by its longest wait, or else by the group that it used last.
func (s *Status) activity() Activity {
	if len(s.Groups) == 0 {
		return Activity{State: Running}
	}
	g := s.longestWait()
	if g == nil {
		g = new(slices.MinFunc(s.Groups, func(a, b GroupStatus) int { return cmp.Compare(a.Age, b.Age) }))
	}
	a := Activity{State: Outside, InCall: g.InCall, Age: g.Age, Group: g.ID}
	r := g.lastCall()
	if g.InCall {
		a.State = Waiting
		a.Call = "close" // unless there is a record
		r = g.inProgress()
	}
	if r != nil {
		a.Seq, a.Call, a.Site = r.Seq, r.String(), r.Site
	}
	if g.Age < StallAfter {
		a.State = Running
	}
	return a
}
