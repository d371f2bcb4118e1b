package blame

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
)

// timeout judges the reporters' calls, which waited too long. Without reporters it
// judges all calls in progress, which may wait for a rank that has left.
func (e *Evidence) timeout(reporters []int) *fault.Fault {
	f := &fault.Fault{Reason: fault.Timeout}
	var waiters []waiter
	var waited time.Duration
	for _, rank := range reporters {
		s := e.symptom(rank)
		for _, g := range e.reportedWaits(rank) {
			waiters = append(waiters, waiter{rank, g})
			waited = max(waited, g.Age, s.Waited)
			f.Deadline = f.Deadline || s.Deadline
		}
	}
	if len(waiters) == 0 {
		waiters = e.waiters(0)
	}
	b := e.findBlockers(waiters)
	f.Culprits = b.culprits()
	if b.OneOf {
		f.Code = fault.CodeAnyRank
	}
	switch {
	case len(b.Left) > 0 && (len(reporters) == 0 || len(b.Left) == len(b.all())):
		left := e.leftEarly(b.Left)
		if b.OneOf && left.Reason == fault.Left {
			left.Culprits, left.Code = nil, f.Code
		}
		return left
	case len(reporters) == 0 && len(b.Silent) > 0: // the rank that reported a symptom is now silent itself
		return &fault.Fault{Reason: fault.Silent, Culprits: b.Silent, Text: e.name(b.Silent...) + ": frozen or unreachable"}
	case len(reporters) == 0:
		return &fault.Fault{Reason: fault.LinkBroken, Text: "a rank began to report a fault, and was not heard again"}
	case len(b.Cycle) > 0:
		f.Reason = fault.Deadlock
	}
	f.Text = "soon"
	if waited >= precision {
		f.Text = "after " + waited.Round(precision).String()
		f.Continues = true
	}
	starved, arrived := e.starved(b, waited), e.justArrived(waiters)
	switch {
	case len(starved) > 0:
		f.Culprits, f.Code = starved, ""
		paused := e.statuses[starved[0]].Paused.Round(precision)
		f.Text += fmt.Sprintf(", held up by %s (frozen or starved for %v)", e.name(starved...), paused)
	case len(b.all()) > 0:
		f.Text += ", waiting for " + e.describe(b)
	case len(arrived) == 1: // of several, all but one may have waited for that one in another group
		f.Culprits = arrived
		f.Text += ", waiting for " + e.name(arrived...) + " (came to the call only as the time ran out)"
	default:
		f.Text += ", though all ranks are alive and have made the call: a link is slow or drops packets, or the timeout is too short"
	}
	return f
}

// starved returns the ranks that had no CPU time for much of a wait, if nothing else explains it.
// Such a rank goes on making calls, slowly, and so makes those that it works with seem late.
func (e *Evidence) starved(b *Blockers, waited time.Duration) []int {
	isStuck := func(rank int) bool { return e.statuses[rank].activity().State == Outside }
	if waited < StallAfter || len(b.Silent)+len(b.Left)+len(b.Cycle) > 0 || slices.ContainsFunc(b.Late, isStuck) {
		return nil
	}
	starved := e.ranksWhere(func(rank int) bool { return e.statuses[rank] != nil && e.statuses[rank].Paused > waited/4 })
	if len(starved) == len(e.hosts) { // the whole job was suspended
		return nil
	}
	return starved
}

// justArrived returns the members that are in the first waiter's collective, but have only just begun it.
func (e *Evidence) justArrived(waiters []waiter) []int {
	if len(waiters) == 0 || waiters[0].group.Age < StallAfter {
		return nil
	}
	g := waiters[0].group
	return filter(e.members(g), func(rank int) bool {
		member := e.group(rank, g.ID)
		return member != nil && member.Issued == g.Issued && member.Done < g.Issued && member.Age < g.Age/4
	})
}

// reportedWaits returns the calls that a rank's symptom is about: the posted ones whose time is
// up, or else the one in progress in the symptom's group.
func (e *Evidence) reportedWaits(rank int) []*GroupStatus {
	g := e.group(rank, e.symptom(rank).Group)
	if g == nil {
		return nil
	}
	if expired := slices.DeleteFunc(g.Waits(), func(wait *GroupStatus) bool { return !wait.expired() }); len(expired) > 0 {
		return expired
	}
	return []*GroupStatus{g}
}

// withCall adds to a verdict the call in which the fault showed. That is the call of a
// reporter, or else the call that has been in progress for longest.
func (e *Evidence) withCall(f *fault.Fault, reporters []int) *fault.Fault {
	relevance := func(w waiter) int {
		switch {
		case f.Reason == fault.Left && slices.Contains(f.Culprits, w.rank): // its call is only Close
			return -1
		case !slices.Contains(reporters, w.rank) || e.symptom(w.rank).Group != w.group.ID:
			return 0
		case w.group.expired():
			return 3
		case !w.group.forPosted:
			return 2
		}
		return 1
	}
	var chosen waiter
	for _, w := range e.waiters(0) {
		if chosen.group == nil || cmp.Or(cmp.Compare(relevance(w), relevance(chosen)), cmp.Compare(w.group.Age, chosen.group.Age)) > 0 {
			chosen = w
		}
	}
	receivers := f.Culprits
	if chosen.group != nil {
		f.Seq, f.Call = chosen.group.Current()
		f.Caller = chosen.rank
		if at := chosen.group.inProgress().atSite(); at != "" {
			f.Text += "; the call is" + at
		}
		receivers = slices.Concat(receivers, []int{chosen.rank})
	}
	if f.Reason == fault.Timeout || f.Reason == fault.Deadlock || f.Reason == fault.Left {
		f.Text += e.unreceived(receivers)
	}
	return f
}
