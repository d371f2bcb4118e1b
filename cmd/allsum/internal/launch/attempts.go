package launch

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/awake"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

// This file has the coordinator's part in starting and ending attempts.

// A History is what a job has been through. It outlives a lost master.
type History struct {
	Started  int              // attempts
	Restarts int              // those that failures have caused
	Attempts []report.Attempt // the latest
	LeftOut  []report.Finding // likewise
}

// lastItems returns a copy of the end of a history's list, which leaves room for one more item.
func lastItems[T any](list []T) []T {
	return slices.Clone(list[max(len(list)+1-report.MaxAttempts, 0):])
}

// endAttempt records how the latest attempt has ended, unless that is done. The cause is nil if it has succeeded.
func (h *History) endAttempt(cause *report.Finding) {
	if len(h.Attempts) == 0 {
		return
	}
	if a := &h.Attempts[len(h.Attempts)-1]; a.Status == "" {
		a.End(cause, time.Now())
	}
}

// leaveOut records why the job goes on without some hosts, as a warning, which it returns.
func (h *History) leaveOut(hosts []string, why *Failure) report.Finding {
	f := Outcome{Failure: why}.finding()
	f.Severity = report.Warning
	f.Hosts = hosts
	f.Exclude = hosts
	f.Summary = "left out " + lists.Names(hosts) + ": " + f.Summary
	h.LeftOut = append(lastItems(h.LeftOut), f)
	return f
}

func (c *coordinator) sendHistory() {
	for _, p := range c.participants {
		if p.Master {
			p.send(message{History: &c.history})
		}
	}
}

// startAttempt starts the program's ranks.
func (c *coordinator) startAttempt(members []*participant) {
	if !slices.Equal(members, c.lastMembers) && (c.history.Started > 0 || len(members) != c.job.Nodes || len(c.participants) > len(members)) {
		c.announce(describeMembers(members, c.usable()))
	}
	h := &c.history
	procs := func(p *participant) int { return p.Procs }
	c.last = attemptInfo{Attempt: h.Started, Restarts: h.Restarts, Size: sizeOf(members, procs)}
	c.lastMembers = members
	h.Started++
	h.Attempts = append(lastItems(h.Attempts), report.Attempt{
		Number: h.Started, Hosts: hostsOf(members), WorldSize: c.last.Size, Began: time.Now().UTC().Truncate(time.Millisecond),
	})
	c.sendHistory()
	c.preflight = nil
	c.startRanks(members, start{attemptInfo: c.last}, procs)
	c.startWatching()
}

func describeMembers(members, usable []*participant) string {
	text := fmt.Sprintf("starting on %s: %s", report.Count(len(members), "node"), lists.Names(hostsOf(members)))
	isMember := setOf(members)
	if spares := slices.DeleteFunc(usable, func(p *participant) bool { return isMember[p] }); len(spares) > 0 {
		text += "; spare: " + lists.Names(hostsOf(spares))
	}
	return text
}

func sizeOf(members []*participant, procs func(*participant) int) (size int) {
	for _, p := range members {
		size += procs(p)
	}
	return size
}

// startRanks sends each member its own copy of s.
func (c *coordinator) startRanks(members []*participant, s start, procs func(*participant) int) {
	if c.hasStarted() {
		// PyTorch's keys do not carry the attempt: its new ranks would read the
		// addresses of the dead ones.
		c.port.renewStore()
	}
	c.members = members
	c.failure = nil
	c.phase = running
	public := c.publicAddr()
	s.Nodes = len(members)
	for place, p := range members {
		// Ranks find their own address by their route to the master, so in a
		// job that spans hosts none may be given loopback. Nor is the master's
		// translated address sure to work from the master itself.
		s.MasterAddr = p.Via
		if p.Indirect {
			s.MasterAddr = cmp.Or(public, p.Via)
		}
		s.Node = place
		p.place = place
		p.busy = true
		p.send(message{Start: &s})
		s.FirstRank += procs(p)
	}
}

// endAttempt restarts the job or ends it, once no member has a process left.
func (c *coordinator) endAttempt() {
	why := c.endWatching()
	f := c.failure
	ranksFailed := f != nil && (f.Reason == fault.Died || f.Code == Hung)
	if f != nil && c.fatal != nil && !ranksFailed && c.job.isElastic() { // the job would have survived f
		f = c.fatal
	}
	var cause *report.Finding
	if f != nil {
		cause = new(Outcome{Failure: f, Watched: c.watched}.finding())
	}
	c.history.endAttempt(cause)
	c.sendHistory()

	switch {
	case f == nil || c.fatal != nil:
		c.decide(f)
	case f.Reason == Resized:
		c.announce(why + "; all ranks restart")
		c.waitAgain(false)
	case c.history.Restarts < c.job.MaxRestarts:
		c.restart(why, cause.Ranks)
	case ranksFailed && c.job.Preflight != NoPreflight:
		c.startPreflight(c.usable())
		c.preflight.verdict = f
	default:
		c.decide(f)
	}
}

// restart uses one of the job's restarts.
func (c *coordinator) restart(why string, culprits []int) {
	if !c.isHopeless() {
		c.history.Restarts++
		c.sendHistory()
		c.announce(fmt.Sprintf("%s; restart %d of %d", why, c.history.Restarts, c.job.MaxRestarts))
		c.countFailure(culprits)
	}
	for _, p := range c.participants {
		p.checked = false
	}
	c.waitAgain(c.failure.Code == NodeLost)
}

// waitAgain begins the wait before the next attempt. Only after a loss is there a last call, in which the node may come back.
func (c *coordinator) waitAgain(lastCall bool) {
	old := c.wait
	c.wait = newJoinWait(c.job, 0)
	c.wait.fence, c.wait.shortage = old.fence, old.shortage
	if !lastCall {
		c.wait.lastCall = awake.Now()
	}
	c.phase = joining
}
