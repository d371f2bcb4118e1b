package judge

import (
	"fmt"
	"slices"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/causes"
	"github.com/allsum-go/allsum/internal/lists"
)

// stall judges calls that do not end, by the ranks at the ends of all waits.
func (s *analysis) stall() *report.Finding {
	b := s.graph.Blockers
	var cannotRun, unreachable, unseen []int
	for _, rank := range b.Silent {
		switch s.Ranks[rank].Condition {
		case "":
			unseen = append(unseen, rank)
		case Unreachable:
			unreachable = append(unreachable, rank)
		default:
			cannotRun = append(cannotRun, rank)
		}
	}
	// A rank of which nothing is known may be a victim. So it is named only if no other is.
	switch stuck := lists.Distinct(slices.Concat(b.Late, cannotRun)); {
	case len(stuck) > 0:
		return s.stuck(stuck)
	case len(b.Left) > 0:
		return s.left(b.Left)
	case len(unreachable) > 0:
		return s.unreachable(unreachable)
	case len(unseen) > 0:
		return s.unseen(unseen)
	case len(b.Cycle) > 0:
		return s.deadlock(b.Cycle)
	}
	return s.network()
}

// conditionFixes has the fix for a stuck rank, by its condition.
var conditionFixes = map[Condition]string{
	"":              "find out why it does not get past that line; if that is only slow, give the group a longer timeout",
	NoHeartbeat:     "on its host, see whether the process is stopped or swapping, and whether the network is up",
	HoldsGIL:        "find out why that native call does not return; `py-spy dump --native` shows its frames",
	Suspended:       "continue it with `kill -CONT`, or detach the debugger",
	Swapping:        "use less memory on its host, for example with fewer DataLoader workers",
	Uninterruptible: "on its host, check the mounts that it reads, and read `dmesg -T`",
}

const withoutStack = "find out what it does in place of that call: read its output, or while it runs, `py-spy dump --pid PID`"

func (s *analysis) stuck(ranks []int) *report.Finding {
	first := &s.Ranks[ranks[0]]
	summary := s.name(ranks) + oneOrMany(ranks, " is", " are") + " stuck outside any collective"
	fix := conditionFixes[first.Condition]
	switch last := first.lastCollective(); {
	case first.Condition == Suspended:
		summary = s.name(ranks) + oneOrMany(ranks, " is", " are") + " stopped"
	case first.Condition == NoHeartbeat:
		summary = s.name(ranks) + oneOrMany(ranks, " is", " are") + " frozen or unreachable"
	case last != nil && last.Queued > 0:
		summary = "the GPU of " + s.name(ranks) + " is stuck before a collective"
		fix = "a kernel on it does not end: run with CUDA_LAUNCH_BLOCKING=1 to see which, and look for Xid errors with `dmesg -T`"
	case slices.ContainsFunc(first.stack(), func(f Frame) bool { return f.Function == "_try_get_data" }):
		fix = "it waits for a DataLoader worker: with num_workers=0, its stack shows where the dataset is stuck"
	case first.Condition == "" && len(first.stack()) == 0:
		fix = withoutStack
	}
	lines := append(detailLines(ranks, s.describeStuck), s.waiterLines(ranks)...)
	return s.finding(StuckRank, ranks, summary+forSeconds(s.waited), lines, fix)
}

// describeStuck gives the evidence on a rank that others wait for.
func (s *analysis) describeStuck(rank int) []string {
	r, a := &s.Ranks[rank], &s.graph.Ranks[rank]
	lines := r.stackLines()
	if r.Condition != "" {
		lines = append(lines, "the process "+string(r.Condition))
	}
	switch last := r.lastCollective(); {
	case last != nil && last.Queued > 0:
		lines = append(lines, "enqueued, and not started on the GPU: "+a.Call)
	case len(r.stack()) == 0 && a.Call != "":
		lines = append(lines, "last call: "+a.Call+atSite(a.Site))
	case len(r.stack()) == 0 && last != nil:
		lines = append(lines, "last known call: "+s.describeProgress(*last)+atSite(last.Call.Site))
	}
	return lines
}

const equalSteps = "give all ranks the same number of steps, as DistributedSampler does, and make no collective on some ranks alone"

// left judges calls that wait for ranks which will make no more. The side that is smaller is at fault.
func (s *analysis) left(ranks []int) *report.Finding {
	isLeft := setOf(ranks)
	var callers []int
	for _, rank := range s.waiters {
		if slices.ContainsFunc(s.graph.Ranks[rank].WaitsFor, func(other int) bool { return isLeft[other] }) {
			callers = append(callers, rank)
		}
	}
	if len(callers) > 0 && len(callers) < len(ranks) {
		lines := append(s.waiterLines(nil), lists.Ranks(ranks)+" left the group without making that call")
		return s.finding(Mismatch, callers, s.name(callers)+" made a call that the others did not", lines, equalSteps)
	}
	lines := append(detailLines(ranks, s.describeStuck), s.waiterLines(ranks)...)
	return s.finding(StuckRank, ranks, s.name(ranks)+" left the group without making the call that others wait in", lines,
		"read its output for an error that it caught; if it has none, "+equalSteps)
}

func (s *analysis) unreachable(ranks []int) *report.Finding {
	summary := s.name(ranks) + oneOrMany(ranks, " does", " do") + " not answer"
	return s.finding(Network, ranks, summary, s.waiterLines(ranks), "see whether that host is up and on the network")
}

// unseen judges calls that wait for ranks of which there is no record.
func (s *analysis) unseen(ranks []int) *report.Finding {
	if len(ranks) > len(s.waiters) { // more likely, their records are missing
		lines := append(s.waiterLines(nil), "there is no record of "+s.name(ranks))
		summary := "ranks wait" + forSeconds(s.waited) + ", and too few were seen to tell for whom"
		return s.finding(StuckRank, nil, summary, lines, "get the records of all ranks")
	}
	summary := s.name(ranks) + oneOrMany(ranks, " has", " have") + " not been seen to make the call that others wait in"
	lines := append(detailLines(ranks, s.describeStuck), s.waiterLines(ranks)...)
	return s.finding(StuckRank, ranks, summary+forSeconds(s.waited), lines, withoutStack)
}

func (s *analysis) deadlock(cycle []int) *report.Finding {
	const most = 6
	key := func(rank int) string { return s.graph.Ranks[rank].Call + s.graph.Ranks[rank].Site }
	lines := folded(cycle, most, key, func(ranks []int) []string { return []string{s.waitLine(ranks, "")} })
	return s.finding(Deadlock, cycle, s.name(cycle)+" wait for each other"+forSeconds(s.waited), append(lines, s.waiterLines(cycle)...), orderCalls)
}

const orderCalls = "make these calls in the same order on all ranks, and with equal tags; ranks that both send and receive can use batch_isend_irecv"

// network judges a call that all its ranks have made.
func (s *analysis) network() *report.Finding {
	fix := "run `allsum check --links` on these hosts; if the call is only slow, give the group a longer timeout"
	lines := s.waiterLines(nil)
	warned := s.ranksWhere(func(r *Rank) bool { return r.networkWarning() != "" })
	texts, sets := lists.GroupBy(warned, func(rank int) string { return s.Ranks[rank].networkWarning() })
	const most = 3
	for i, text := range texts[:min(len(texts), most)] {
		lines = append(lines, s.name(sets[i])+": "+text)
	}
	for _, text := range slices.Backward(texts) {
		if cause, _ := causes.Of(text); cause.Kind == causes.Network {
			fix = cause.Advice()
		}
	}
	outcome := "it does not end"
	if s.waited >= time.Second {
		outcome = fmt.Sprintf("it has not ended after %d s", s.waited/time.Second)
	}
	if slices.ContainsFunc(s.waiters, func(rank int) bool { return s.Ranks[rank].hasError(causes.PeerLost) }) {
		outcome = "it has failed"
	}
	return s.finding(Network, nil, "all ranks have made the same call, and "+outcome, lines, fix)
}

// networkWarning returns NCCL's first warning on this rank, or else its error, or "".
func (r *Rank) networkWarning() string {
	switch {
	case len(r.Warnings) > 0:
		return r.Warnings[0]
	case r.Error != nil:
		return r.Error.headline()
	}
	return ""
}
