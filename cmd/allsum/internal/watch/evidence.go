package watch

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/hook"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
)

// evidence is what the nodes' replies have said in one attempt. Its times are by the master's clock.
type evidence struct {
	nodes    []nodeState
	job      judge.Job
	arrivals judge.Arrivals
	idle     []time.Duration // by rank
	python   bool            // some rank has imported torch
}

type nodeState struct {
	Node
	clock  clock
	done   bool // it has no ranks left
	looked bool // at its ranks, before it ended them
}

func newEvidence(nodes []Node) evidence {
	e := evidence{job: judge.Job{Groups: map[string]judge.Group{}}, arrivals: judge.Arrivals{TransferWaits: map[int]float64{}}}
	for _, n := range nodes {
		e.nodes = append(e.nodes, nodeState{Node: n})
		e.job.Ranks = append(e.job.Ranks, slices.Repeat([]judge.Rank{{Host: n.Host}}, n.Ranks)...)
	}
	e.idle = make([]time.Duration, len(e.job.Ranks))
	return e
}

func (e *evidence) addReply(node int, reply *hook.Reply) {
	n := &e.nodes[node]
	e.python = e.python || reply.Python
	copy(e.idle[n.FirstRank:][:n.Ranks], reply.Idle)
	maps.Copy(e.job.Groups, reply.Groups)
	offset := n.clock.offset()
	for local, s := range reply.Ranks[:min(len(reply.Ranks), n.Ranks)] {
		rank := n.FirstRank + local
		if s.Error != nil {
			s.Error.At = s.Error.At.Add(-offset)
		}
		if s.Exit != nil {
			s.Exit.At = s.Exit.At.Add(-offset)
		}
		e.job.Ranks[rank] = s.Rank
		e.arrivals.TransferWaits[rank] = s.TransferShare
		for _, h := range s.History {
			e.addHistory(rank, h, offset)
		}
		for _, a := range s.Arrivals {
			for _, call := range a.Calls {
				arrival := judge.Arrival{Enqueued: time.UnixMicro(call.Time).Add(-offset)}
				e.arrivals.Add(a.Group, e.job.Groups[a.Group].Members, call.Number, rank, arrival)
			}
		}
	}
}

func (e *evidence) addHistory(rank int, h hook.History, offset time.Duration) {
	members := e.job.Groups[h.Group].Members
	compared := e.job.Calls.Latest(h.Group, rank)
	for _, entry := range h.Entries {
		if entry.Call < 0 || entry.Call >= len(h.Calls) {
			continue
		}
		call := h.Calls[entry.Call]
		if entry.Number > compared {
			e.job.Calls.Add(h.Group, cmp.Or(len(members), len(e.job.Ranks)), entry.Number, rank, call)
		}
		if entry.Enqueued != 0 && judge.AllWait(call.Kind) {
			arrival := judge.Arrival{Enqueued: time.UnixMicro(entry.Enqueued).Add(-offset), OnGPU: entry.OnGPU}
			e.arrivals.Add(h.Group, members, entry.Number, rank, arrival)
		}
	}
}

func (e *evidence) stragglers() *report.Finding {
	e.arrivals.Measure()
	return e.job.Stragglers(&e.arrivals)
}

// forgetNode drops what a node has said of its ranks' state, which is out of date.
func (e *evidence) forgetNode(node int, why judge.Condition) {
	n := e.nodes[node]
	for rank := n.FirstRank; rank < n.FirstRank+n.Ranks; rank++ {
		e.job.Ranks[rank] = judge.Rank{Host: n.Host, PID: e.job.Ranks[rank].PID, Condition: why}
	}
}

// A clock estimates by how much a node's clock is ahead of the master's, as NTP does.
type clock struct{ samples []clockSample }

type clockSample struct{ offset, roundTrip time.Duration }

// add takes the four times of one request and its reply. The middle two are by the node's clock.
func (c *clock) add(sent, received, replied, answered time.Time) {
	const kept = 16 // so few that the clocks drift by under a millisecond
	sample := clockSample{
		offset:    (received.Sub(sent) + replied.Sub(answered)) / 2,
		roundTrip: answered.Sub(sent) - replied.Sub(received),
	}
	c.samples = append(c.samples[max(len(c.samples)-kept+1, 0):], sample)
}

// offset returns that of the shortest round trip, which bounds its error.
func (c *clock) offset() time.Duration {
	if len(c.samples) == 0 {
		return 0
	}
	return slices.MinFunc(c.samples, func(a, b clockSample) int { return cmp.Compare(a.roundTrip, b.roundTrip) }).offset
}
