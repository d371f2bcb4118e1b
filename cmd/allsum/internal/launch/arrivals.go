package launch

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/awake"
	"github.com/allsum-go/allsum/internal/lists"
)

// This file has the coordinator's part in admitting nodes, and in waiting for enough of them.

// A joinWait is the state of the wait before an attempt.
type joinWait struct {
	expected int       // the nodes that have yet to arrive for the first attempt
	deadline time.Time // for enough of them
	remindAt time.Time
	lastCall time.Time // until when enough nodes wait for more; zero while there are too few
	fence    time.Time // when the ranks of all lost nodes are sure to be dead
	growAt   time.Time // when a running job restarts for its new nodes; zero if it has none
	shortage *Failure  // the latest that took a node away
}

func newJoinWait(job Job, expected int) joinWait {
	now := awake.Now()
	return joinWait{expected: expected, deadline: now.Add(job.JoinTimeout), remindAt: now.Add(firstNotice)}
}

func (w *joinWait) endBy(t time.Time) {
	if t.Before(w.deadline) {
		w.deadline = t
	}
}

func (c *coordinator) hasStarted() bool { return c.members != nil }

func (c *coordinator) onJoin(p *participant) {
	conflict := c.conflict(p)
	if f := c.refusal(p, conflict); f != nil {
		p.send(message{Verdict: &verdict{Failure: f, Dismissed: true}})
		return
	}
	c.participants = append(c.participants, p)
	c.port.setBanned(p.conn, false)
	if !c.hasStarted() {
		c.wait.expected--
	}
	excluded := p.Excluded || IsExcluded(c.job.Exclude, p.Host)
	switch {
	case c.phase == decided:
		c.sendVerdict(p)
	case p.Problem != nil && !excluded && !c.hasStarted() && !c.job.mayLeaveOut(p.Problem):
		c.fail(p.Problem)
	case conflict != nil:
		c.fail(conflict)
	case excluded:
		p.leftOut = true
		c.wait.shortage = failf(NoJoin, "", "--exclude names %s", p.Host)
	case p.Problem != nil:
		c.leaveOut([]*participant{p}, p.Problem)
	case !c.hasStarted() && !p.Quiet:
		c.wait.endBy(awake.Now().Add(p.Timeout))
	case c.programRuns() && len(c.members) == c.job.Nodes:
		c.announce(p.Host + " has joined, and waits as a spare")
	}
}

// IsExcluded reports whether a list names a host, with or without its domain and its user for ssh.
func IsExcluded(list []string, host string) bool {
	host = host[strings.LastIndexByte(host, '@')+1:]
	return slices.ContainsFunc(list, func(name string) bool {
		return strings.EqualFold(name, host) || strings.EqualFold(name, shortName(host)) || strings.EqualFold(shortName(name), host)
	})
}

// startIfReady starts an attempt, or its preflight, unless the job must wait for more nodes.
func (c *coordinator) startIfReady() {
	w := &c.wait
	usable := c.countUsable()
	if usable < c.job.minNodes() {
		c.awaitMinimum()
		return
	}
	if w.lastCall.IsZero() {
		w.lastCall = awake.Now().Add(c.job.LastCall)
	}
	mayGetMore := w.expected > 0 || !c.job.Closed && usable < c.job.Nodes
	if mayGetMore && !c.reached(w.lastCall) {
		if c.reached(w.remindAt) {
			w.remindAt = w.lastCall
			c.announce(fmt.Sprintf("%s could start, and more have %v to arrive (last_call_timeout)",
				report.Count(usable, "node"), w.lastCall.Sub(awake.Now()).Round(time.Second)))
		}
		return
	}
	if !c.reached(w.fence) {
		return
	}
	w.expected = 0
	chosen := c.choose(c.usable())
	if c.job.Preflight != NoPreflight && slices.ContainsFunc(chosen, func(p *participant) bool { return !p.checked }) {
		c.startPreflight(c.usable())
	} else {
		c.startAttempt(chosen)
	}
}

// awaitMinimum is startIfReady for a job that has too few nodes.
func (c *coordinator) awaitMinimum() {
	w := &c.wait
	w.lastCall = time.Time{}
	if w.shortage != nil && w.expected <= 0 && c.lastMembers == nil { // all have come, and a user is waiting for the start
		w.endBy(awake.Now().Add(c.job.LastCall))
	}
	if c.isHopeless() || c.reached(w.deadline) {
		c.giveUp()
		return
	}
	if c.reached(w.remindAt) {
		w.remindAt = awake.Now().Add(nextNotice)
		c.wakeBy(w.remindAt)
		who, _ := c.missing()
		c.announce(withFix("waiting for "+who, c.joinFix()))
	}
}

// isHopeless reports whether there are too few nodes, and no other can come.
func (c *coordinator) isHopeless() bool {
	return c.job.Closed && c.countUsable()+max(c.wait.expected, 0) < c.job.minNodes()
}

// giveUp ends a job that has too few nodes.
func (c *coordinator) giveUp() {
	if f := c.wait.shortage; f != nil && (c.wait.expected <= 0 || c.isHopeless()) {
		c.fail(f.withText(tooFewNodes(c.countUsable(), c.job)))
		return
	}
	who, nodes := c.missing()
	f := failf(NoJoin, "", "gave up waiting for %s", who)
	f.Nodes = nodes
	f.Fix = cmp.Or(c.joinFix(), "start the missing nodes with the same address and port; if they were started, their output says what stops them")
	c.wait.expected = 0
	c.fail(f)
}

// tooFewNodes continues the text of the failure that took the last node away.
func tooFewNodes(left int, job Job) string {
	return fmt.Sprintf(". That leaves %s, and the job needs %d", report.Count(left, "node"), job.minNodes())
}

// refusal says why a node may not join, or returns nil. The job goes on without it.
func (c *coordinator) refusal(p *participant, conflict *Failure) *Failure {
	badProcs := func(n int) bool { return n < 1 || n > MaxRanksPerNode }
	switch {
	case c.hasStarted() && !c.job.isElastic():
		return refused(p.Host, fmt.Sprintf("job %q is already running on its %d nodes", c.job.ID, c.job.Nodes))
	case c.hasStarted() && conflict != nil:
		return refused(p.Host, conflict.Text)
	case len(c.participants) == MaxNodes:
		return refused(p.Host, fmt.Sprintf("the job has %d nodes, which is the limit", MaxNodes))
	case p.Problem == nil && (badProcs(p.Procs) || p.Preflight != NoPreflight && badProcs(p.PreflightProcs)):
		return refused(p.Host, fmt.Sprintf("a node has 1 to %d ranks, not %d", MaxRanksPerNode, p.Procs))
	}
	return nil
}

// missing describes the nodes that have not arrived. It also returns their numbers,
// if they have any.
func (c *coordinator) missing() (who string, nodes []int) {
	const maxNamed = 8
	const maxListed = 1000 // keeps the message within its limit
	present := map[int]bool{}
	for _, p := range c.participants {
		present[p.Node] = true
	}
	hosts := hostsOf(c.usable())
	count := len(hosts)
	if count > maxNamed {
		hosts = append(hosts[:maxNamed], "...")
	}
	arrived := fmt.Sprintf("%d of %d have reached port %d on %s (%s)", count, c.job.minNodes(), c.port.number(), c.host, strings.Join(hosts, ", "))
	for node := range c.job.Launchers {
		if !present[node] && len(nodes) < maxListed {
			nodes = append(nodes, node)
		}
	}
	if c.job.NodeRank == OnArrival || nodes == nil {
		return "more nodes: " + arrived, nil
	}
	return "node " + lists.Ranks(nodes) + ": " + arrived, nodes
}

// joinFix returns addrFix, unless some node has shown that other hosts reach this one.
func (c *coordinator) joinFix() string {
	if c.publicAddr() != "" {
		return ""
	}
	return c.addrFix
}

// publicAddr returns the address at which another host has reached this one, or "".
func (c *coordinator) publicAddr() string {
	for _, p := range c.participants {
		if ip := p.conn.LocalAddr().(*net.TCPAddr).IP; !ip.IsLoopback() {
			return ip.String()
		}
	}
	return ""
}

func refused(host, why string) *Failure {
	return failf(NoJoin, host, "the master turned %s away: %s", host, why)
}

// conflict compares a new node with the master, and with those that came before.
// A conflict before the first start ends the job.
func (c *coordinator) conflict(p *participant) *Failure {
	differs := func(flag string, theirs, ours int) *Failure {
		return failf(NoJoin, p.Host, "%s has %s %d, but the master %s has %d", p, flag, theirs, c.host, ours)
	}
	switch {
	case p.Nodes != c.job.Nodes:
		return differs("--nnodes", p.Nodes, c.job.Nodes)
	case p.MinNodes != c.job.minNodes():
		return differs("a MIN in --nnodes of", p.MinNodes, c.job.minNodes())
	case p.Preflight != c.job.Preflight:
		return failf(NoJoin, p.Host, "%s and the master %s differ in --preflight", p, c.host)
	case p.MaxRestarts != c.job.MaxRestarts:
		return differs("--max-restarts", p.MaxRestarts, c.job.MaxRestarts)
	case (p.Node == OnArrival) != (c.job.NodeRank == OnArrival):
		return failf(NoJoin, p.Host, "%s and the master %s differ in --rdzv-backend", p, c.host)
	case p.Node == OnArrival:
		return nil
	case p.Node < 0 || p.Node >= c.job.Launchers:
		return failf(NoJoin, p.Host, "%s has --node-rank %d, of %d nodes", p, p.Node, c.job.Launchers)
	case c.hasStarted(): // it may replace a node whose silence has not been long enough yet
		return nil
	}
	for _, other := range c.participants {
		if other.Node == p.Node {
			f := failf(NoJoin, p.Host, "%s and %s both have --node-rank %d", other, p, p.Node)
			f.Hosts = append(f.Hosts, other.Host)
			return f
		}
	}
	return nil
}
