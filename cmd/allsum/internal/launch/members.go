package launch

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/internal/awake"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

// This file has the coordinator's part in choosing the members of an attempt, and in losing nodes.

// A node that has caused maxFailures gets ranks only while there is no spare.
const maxFailures = 2

func (p *participant) isOut() bool { return p.leftOut || p.leaving != nil }

func (c *coordinator) countUsable() (n int) {
	for _, p := range c.participants {
		if !p.isOut() {
			n++
		}
	}
	return n
}

// usable returns the nodes that can get ranks, in node order. The master is first, so that MASTER_ADDR is rank 0's host.
func (c *coordinator) usable() []*participant {
	usable := slices.DeleteFunc(slices.Clone(c.participants), (*participant).isOut)
	key := func(p *participant) int {
		if p.Master {
			return OnArrival - 1 // before all others
		}
		return p.Node
	}
	slices.SortStableFunc(usable, func(a, b *participant) int { return key(a) - key(b) })
	return usable
}

// choose returns the members of the next attempt, in node order. A spare takes the place of the
// node that it replaces, so that the others keep their ranks.
func (c *coordinator) choose(usable []*participant) []*participant {
	wasMember := setOf(c.lastMembers)
	preference := func(p *participant) int {
		switch {
		case p.failures >= maxFailures:
			return p.failures
		case wasMember[p]:
			return 0
		}
		return 1
	}
	chosen := slices.SortedStableFunc(slices.Values(usable), func(a, b *participant) int { return preference(a) - preference(b) })
	chosen = chosen[:min(len(chosen), c.job.Nodes)]
	isChosen := setOf(chosen)
	newcomers := slices.DeleteFunc(chosen, func(p *participant) bool { return wasMember[p] })

	var members []*participant
	for _, p := range c.lastMembers {
		switch {
		case isChosen[p]:
			members = append(members, p)
		case len(newcomers) > 0:
			members = append(members, newcomers[0])
			newcomers = newcomers[1:]
		}
	}
	return append(members, newcomers...)
}

func setOf(nodes []*participant) map[*participant]bool {
	set := map[*participant]bool{}
	for _, p := range nodes {
		set[p] = true
	}
	return set
}

func hostsOf(nodes []*participant) (hosts []string) {
	for _, p := range nodes {
		hosts = append(hosts, p.Host)
	}
	return hosts
}

// growIfDue ends an attempt that has room for nodes that have arrived. It first waits for the last
// call, unless they fill the job. A job that has begun to finish is left alone.
func (c *coordinator) growIfDue() {
	if len(c.members) == c.job.Nodes {
		return
	}
	isMember := setOf(c.members)
	arrived := slices.DeleteFunc(c.usable(), func(p *participant) bool { return isMember[p] })
	if len(arrived) == 0 || slices.ContainsFunc(c.members, func(p *participant) bool { return !p.busy }) {
		c.wait.growAt = time.Time{}
		return
	}
	if c.wait.growAt.IsZero() {
		c.wait.growAt = awake.Now().Add(c.job.LastCall)
	}
	if len(c.members)+len(arrived) >= c.job.Nodes || c.reached(c.wait.growAt) {
		c.fail(newFailure(Resized, "", "the job grows by "+lists.Names(hostsOf(arrived))))
	}
}

// leaveOut gives some nodes no ranks any more. Their launchers stay until the job ends.
func (c *coordinator) leaveOut(nodes []*participant, why *Failure) {
	for _, p := range nodes {
		p.leftOut = true
	}
	c.wait.shortage = why
	c.announce(c.history.leaveOut(hostsOf(nodes), why).Lines())
	c.sendHistory()
}

// onFailed takes a node's own report of a failure.
func (c *coordinator) onFailed(p *participant, f *Failure) {
	if p.leaving != nil || c.phase == decided {
		return
	}
	if f.Code == NoStart && p.busy && c.job.isElastic() && (c.last.Attempt > 0 || c.job.mayLeaveOut(f)) {
		c.leaveOut([]*participant{p}, f)
		if c.phase == running {
			c.stop(f)
		}
		return
	}
	if !c.mayLeave(p, f) {
		c.fail(f)
		return
	}
	p.leaving = f
	if f.Reason == fault.Canceled {
		f = nodeLost(c.numberOf(p), p.Host, "its launcher got "+signalName(f.Signal))
	}
	c.lose(p, f)
	if !p.busy {
		c.dismiss(p)
	}
}

// mayLeave reports whether the job goes on without a node that is told to stop. Ctrl-C on a node
// with ranks is meant for the whole job.
func (c *coordinator) mayLeave(p *participant, f *Failure) bool {
	if !c.job.isElastic() || p.Master || f.WholeJob {
		return false
	}
	canRestart := c.history.Restarts < c.job.MaxRestarts
	return f.Code == NodeLost || f.Reason == fault.Canceled && (!p.busy || f.Signal != syscall.SIGINT && canRestart)
}

// dismiss lets a node go that wants to leave.
func (c *coordinator) dismiss(p *participant) {
	p.send(message{Verdict: &verdict{Failure: p.leaving, Dismissed: true}})
	c.remove(p)
}

func (c *coordinator) remove(p *participant) {
	c.participants = slices.DeleteFunc(c.participants, func(other *participant) bool { return other == p })
	if c.phase == joining && !c.hasStarted() {
		c.wait.expected++ // it may come back, as a pod does
	}
}

func (c *coordinator) onDisconnect(p *participant, err error) {
	c.remove(p)
	if c.phase == decided {
		return
	}
	masterDown := p.ownLinkDown(0, c.host)
	lost := nodeLost(c.numberOf(p), p.Host, err.Error())
	if p.closedWhileFrozen(err) {
		lost = nodeLost(0, c.host, "it was frozen, so other nodes gave up on it")
		if c.job.Closed { // otherwise they may come back
			masterDown = lost
		}
	}
	switch {
	case !c.hasStarted():
	case c.job.isElastic() && masterDown == nil:
		c.fence(p, err)
		c.lose(p, lost)
	case c.phase == running && !p.busy:
		c.fatal = cmp.Or(c.fatal, lost) // its ranks have succeeded, but cannot be started again
	default:
		c.fail(cmp.Or(masterDown, lost))
	}
	p.busy = false
}

// numberOf returns a node's number for messages, or OnArrival if it has none.
func (c *coordinator) numberOf(p *participant) int {
	if slices.Contains(c.members, p) {
		return p.place
	}
	return OnArrival
}

// lose goes on without a node of an elastic job. The loss is the cause of whatever its peers' ranks have reported.
func (c *coordinator) lose(p *participant, why *Failure) {
	if c.hasStarted() && !p.leftOut {
		c.wait.shortage = why
	}
	switch {
	case !p.busy:
		c.announce(why.Text)
	case c.phase == running || c.fatal == nil && c.failure.Code != NodeLost:
		c.stop(why)
	}
}

// fence keeps the ranks of a node that is out of reach from running beside the next attempt.
func (c *coordinator) fence(p *participant, err error) {
	if !p.busy {
		return
	}
	if !errors.Is(err, errClosed) {
		c.wait.fence = awake.Now().Add(c.job.fenceTime())
	}
	sameAddr := func(other *participant) bool { return remoteIP(other.conn) == remoteIP(p.conn) }
	if !slices.ContainsFunc(c.participants, sameAddr) {
		c.port.setBanned(p.conn, true)
	}
}

// countFailure holds a failure against the member that has all of its culprits, if there is one.
func (c *coordinator) countFailure(culprits []int) {
	nodes := nodesWith(culprits, c.members, func(p *participant) int { return p.Procs })
	if len(nodes) != 1 {
		return
	}
	p := nodes[0]
	p.failures++
	if p.failures >= maxFailures && !slices.Contains(c.choose(c.usable()), p) {
		c.announce(fmt.Sprintf("%s has caused %d failures, so a spare takes its place", p.Host, p.failures))
	}
}

// nodesWith returns the members that have some ranks.
func nodesWith(ranks []int, members []*participant, procs func(*participant) int) (nodes []*participant) {
	ranks = lists.Distinct(ranks)
	first := 0
	for _, p := range members {
		end := first + procs(p)
		if i, _ := slices.BinarySearch(ranks, first); i < len(ranks) && ranks[i] < end {
			nodes = append(nodes, p)
		}
		first = end
	}
	return nodes
}
