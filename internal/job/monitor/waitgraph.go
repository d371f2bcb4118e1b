package monitor

import (
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/lists"
)

// A State is what a rank is doing, as an observer sees it.
type State string

// The states.
const (
	Running State = "running" // it has begun or ended a call within the last second
	Waiting State = "waiting" // in one call for longer
	Outside State = "outside" // in no call for longer
	Silent  State = "silent"  // it did not answer
	Gone    State = "gone"    // it no longer listens
)

// A Post is one rank's place in a Picture.
type Post struct {
	State  State
	Age    time.Duration // of that state
	Group  uint64        // this and the next three: the call in progress, or else the last
	Seq    uint64        // 0 for sends, receives and joining
	Call   string
	Site   string
	Awaits []int // the ranks that it waits for directly; not to be changed
}

// A WaitGraph is a job at one moment.
type WaitGraph struct {
	Posts    []Post // by rank
	Culprits []int  // the ranks at the ends of all waits
	Awaited  string // the same in words, as a timeout would have them
}

// NewWaitGraph works out who waits for whom. A rank without a snapshot is silent,
// unless it is among those gone.
func NewWaitGraph(hosts []string, snapshots []*Snapshot, gone []int) WaitGraph {
	e := newEvidence(hosts)
	for _, s := range snapshots {
		if s != nil {
			e.add(&s.Status)
		}
	}
	for _, rank := range gone {
		e.gone[rank] = true
	}
	p := WaitGraph{Posts: make([]Post, len(hosts))}
	for rank, s := range e.statuses {
		switch {
		case s != nil:
			p.Posts[rank] = post(s)
		case e.gone[rank]:
			p.Posts[rank].State = Gone
		default:
			p.Posts[rank].State = Silent
		}
	}
	behind := map[place][]int{}
	waiters := e.stalled(stallAfter)
	for _, w := range waiters {
		at := w.place()
		if _, known := behind[at]; !known {
			behind[at] = e.behind(w, false)
		}
		awaits := behind[at]
		if more := slices.Concat(p.Posts[w.rank].Awaits, e.unmatched(w)); len(more) > 0 {
			awaits = lists.Distinct(append(more, awaits...))
		}
		p.Posts[w.rank].Awaits = awaits
	}
	t := e.trace(waiters)
	p.Culprits, p.Awaited = t.culprits(), t.describe(e)
	return p
}

// post describes a rank by its longest call, or else by the group it used last.
func post(s *Status) Post {
	var g *GroupStatus
	for i := range s.Groups {
		switch o := &s.Groups[i]; {
		case g == nil, o.busy() && (!g.busy() || o.Age > g.Age), !o.busy() && !g.busy() && o.Age < g.Age:
			g = o
		}
	}
	if g == nil {
		return Post{State: Running}
	}
	p, r := Post{State: Outside, Age: g.Age, Group: g.ID}, g.last()
	if g.busy() {
		p.State, p.Call, r = Waiting, "close", g.inProgress()
	}
	if r != nil {
		p.Seq, p.Call, p.Site = r.Seq, r.String(), r.Site
	}
	if g.Age < stallAfter {
		p.State = Running
	}
	return p
}
