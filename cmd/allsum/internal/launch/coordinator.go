package launch

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch"
	"github.com/allsum-go/allsum/internal/awake"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
	"github.com/allsum-go/allsum/internal/wire"
)

// linger is how long a coordinator stays after its verdict, for nodes that have yet
// to read it or to arrive.
const linger = 2 * time.Second

// A phase is the state of a coordinator. These are all the transitions:
//
//	joining -> running   all nodes have joined (onJoin)
//	joining -> decided   a node cannot start or disagrees, or time is up (fail)
//	running -> stopping  the attempt has its first failure (fail)
//	running -> decided   all nodes are done (endAttempt)
//	stopping -> running  all nodes are done, and restart (endAttempt)
//	stopping -> decided  all nodes are done, and cannot restart (endAttempt)
type phase int

const (
	joining  phase = iota // it waits for the nodes
	running               // the nodes run their ranks
	stopping              // the nodes end their ranks
	decided               // the verdict is out
)

// A coordinator makes a job's decisions, so that all nodes share them. It runs in
// the master's agent.
type coordinator struct {
	port     *masterPort
	server   *wire.Server
	job      Job
	host     string
	instance string
	addrFix  string // what may keep other hosts away; see node.masterFix
	events   chan participantEvent
	observe  chan chan *RunningJob // each is for the answer to one observer
	stopped  chan struct{}         // closed when run returns

	// Only the goroutine in run uses the rest.
	phase         phase
	participants  []*participant // in order of arrival, and once started in node order
	expected      int            // the nodes that may still arrive
	deadline      time.Time      // for them to arrive, by awake.Now
	attempts      int            // started so far
	failure       *Failure       // the first of this attempt
	noRestart     bool           // a restart is impossible, or would not help
	watcher       *watch.Watcher
	watched       *watch.Result // after an attempt
	observers     []chan *RunningJob
	passedSignals map[syscall.Signal]passedSignal
}

// A participant is a node, as the coordinator sees it.
type participant struct {
	*connection
	joinRequest
	done bool // it has no process left of this attempt
}

func (p *participant) String() string { return fmt.Sprintf("%s (pid %d)", p.Host, p.PID) }

// A participantEvent is a participant's message, or the end of its connection.
type participantEvent struct {
	from *participant
	message
	err error
}

func startCoordinator(port *masterPort, job Job, host, addrFix string) *coordinator {
	c := &coordinator{
		port: port, job: job, host: host, addrFix: addrFix, instance: randomID(),
		events: make(chan participantEvent), observe: make(chan chan *RunningJob), stopped: make(chan struct{}),
		expected: job.Nodes, deadline: awake.Now().Add(job.JoinTimeout), watcher: watch.New(job.Watch),
		passedSignals: map[syscall.Signal]passedSignal{},
	}
	c.server = port.serve(c.serveAgent)
	go c.run()
	return c
}

// close gives the coordinator time to finish with the other nodes, unless hurry is
// closed. Then it ends all connections.
func (c *coordinator) close(hurry <-chan struct{}) {
	select {
	case <-c.stopped:
	case <-hurry:
	case <-time.After(linger):
	}
	c.port.close()
	c.server.Close()
}

// serveAgent passes the messages of one connection to run, after the handshake.
func (c *coordinator) serveAgent(ctx context.Context, netConn net.Conn, keep func() bool) {
	conn := newConnection(netConn)
	defer conn.close()
	defer context.AfterFunc(ctx, conn.close)()
	first := make([]byte, len(magic))
	if _, err := io.ReadFull(netConn, first); err != nil || string(first) != magic {
		return
	}
	conn.send(message{Banner: &banner{Protocol: protocol, ID: c.job.ID, Host: c.host, Instance: c.instance, Advertise: c.job.Advertise}})
	if tokenKey(ownToken()).Accept(netConn, nil) != nil || !keep() {
		return
	}
	m, err := conn.receive()
	if m.Observe {
		c.serveObserver(conn)
	}
	if m.Join == nil {
		return
	}
	from := &participant{connection: conn, joinRequest: *m.Join}
	conn.keepAlive(c.job.Silence)
	for {
		select {
		case c.events <- participantEvent{from, m, err}:
		case <-c.stopped:
			return
		}
		if err != nil {
			return
		}
		m, err = conn.receive()
		m.Join = nil // a node joins only once
		if ctx.Err() != nil {
			return // this side has closed the connection, so the node must not be blamed
		}
	}
}

func (c *coordinator) run() {
	defer close(c.stopped)
	reminder := time.NewTimer(firstNotice)
	for !c.finished() {
		var remind, timeout <-chan time.Time
		if c.phase == joining {
			remind = reminder.C
			timeout = time.After(c.deadline.Sub(awake.Now()))
		}
		select {
		case e := <-c.events:
			c.onEvent(e)
		case <-remind:
			reminder.Reset(nextNotice)
			who, _ := c.missing()
			c.announce(withFix("waiting for "+who, c.joinFix()))
		case <-timeout:
			if !awake.Now().Before(c.deadline) { // or else the job was suspended
				c.onJoinTimeout()
			}
		case answer := <-c.observe:
			c.observers = append(c.observers, answer)
			if c.phase == running {
				c.watcher.Observe()
			}
		case <-c.watchDue():
		}
		c.stepWatcher()
	}
}

// finished reports whether every node that can be expected has got the verdict and
// has disconnected.
func (c *coordinator) finished() bool {
	allLeft := c.phase == decided && len(c.participants) == 0
	return allLeft && (c.expected <= 0 || c.failure.Reason == fault.Canceled)
}

func (c *coordinator) onEvent(e participantEvent) {
	switch {
	case e.Join != nil:
		c.onJoin(e.from)
	case !slices.Contains(c.participants, e.from): // it was refused
	case e.err != nil:
		c.onDisconnect(e.from, e.err)
	case e.Failed != nil:
		c.fail(e.Failed)
	case c.phase != running && c.phase != stopping:
	case e.Signal != 0:
		c.onUserSignal(e.from, e.Signal)
	case e.Reply != nil:
		c.watcher.Add(e.from.Node, e.Reply, time.Now())
	case e.Done != nil:
		e.from.done = true
		c.watcher.AddLast(e.from.Node, e.Done.Reply)
		c.failure.completeExit(e.Done.FirstExit)
	}
	inAttempt := c.phase == running || c.phase == stopping
	if inAttempt && !slices.ContainsFunc(c.participants, func(p *participant) bool { return !p.done }) {
		c.endAttempt()
	}
}

func (c *coordinator) onJoin(p *participant) {
	if f := c.refusal(p); f != nil {
		p.send(message{Verdict: &verdict{Failure: f}})
		return
	}
	problem := cmp.Or(p.Problem, c.conflict(p))
	c.participants = append(c.participants, p)
	c.expected--
	if theirs := awake.Now().Add(p.Timeout); !p.Quiet && theirs.Before(c.deadline) {
		c.deadline = theirs
	}
	switch {
	case c.phase == decided:
		c.sendVerdict(p)
	case problem != nil:
		c.fail(problem)
	case c.expected == 0:
		c.numberNodes()
		c.startAttempt()
	}
}

func (c *coordinator) onJoinTimeout() {
	who, nodes := c.missing()
	f := failf(NoJoin, "", "gave up waiting for %s", who)
	f.Nodes = nodes
	f.Fix = cmp.Or(c.joinFix(), "start the missing nodes with the same address and port; if they were started, their output says what stops them")
	c.expected = 0
	c.fail(f)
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

func (c *coordinator) onDisconnect(p *participant, err error) {
	c.participants = slices.DeleteFunc(c.participants, func(other *participant) bool { return other == p })
	switch {
	case c.phase == joining:
		c.expected++ // it may come back, as a pod does
	case c.phase == running && p.done:
		c.noRestart = true // its ranks have succeeded, but cannot be started again
	default:
		c.fail(cmp.Or(p.ownLinkDown(0, c.host), nodeLost(p.Node, p.Host, err.Error())))
	}
}

// fail handles any failure. Only the first of an attempt is reported.
func (c *coordinator) fail(f *Failure) {
	if f.Reason != fault.Died && f.Code != Hung {
		c.noRestart = true
	}
	switch c.phase {
	case joining:
		c.failure = f
		c.decide()
	case running:
		c.failure = f
		c.phase = stopping
		c.broadcast(message{Stop: f})
	}
}

// startAttempt starts the ranks on every node.
func (c *coordinator) startAttempt() {
	size := 0
	for _, p := range c.participants {
		size += p.Procs
	}
	public := c.publicAddr()
	firstRank := 0
	for _, p := range c.participants {
		// Ranks find their own address by their route to the master, so in a
		// job that spans hosts none may be given loopback. Nor is the master's
		// translated address sure to work from the master itself.
		addr := p.Via
		if p.Indirect {
			addr = cmp.Or(public, addr)
		}
		p.done = false
		p.send(message{Start: &start{
			Attempt: c.attempts, Node: p.Node, FirstRank: firstRank, Size: size, MasterAddr: addr,
		}})
		firstRank += p.Procs
	}
	c.attempts++
	c.failure = nil
	c.phase = running
	c.startWatching()
}

// endAttempt restarts the job or ends it, once no node has a process left.
func (c *coordinator) endAttempt() {
	why := c.endWatching()
	if c.phase == running || c.noRestart || c.attempts > c.job.MaxRestarts {
		c.port.close() // before any node can come back for its next job
		c.decide()
		return
	}
	// PyTorch's keys do not carry the attempt: its new ranks would read the
	// addresses of the dead ones.
	c.port.renewStore()
	c.announce(fmt.Sprintf("%s; restart %d of %d", why, c.attempts, c.job.MaxRestarts))
	c.startAttempt()
}

func (c *coordinator) decide() {
	c.phase = decided
	for _, p := range c.participants {
		c.sendVerdict(p)
	}
}

func (c *coordinator) sendVerdict(p *participant) {
	v := &verdict{c.failure, c.watched}
	if c.watched != nil && p.Node != 0 { // only node 0's launcher saves a report
		v.Watched = new(*c.watched)
		v.Watched.Activities = nil
	}
	p.send(message{Verdict: v})
}

// announce sends a notice that every launcher shows once.
func (c *coordinator) announce(text string) {
	for _, p := range c.participants {
		if !p.Quiet {
			p.send(message{Notice: text})
		}
	}
}

func (c *coordinator) broadcast(m message) {
	for _, p := range c.participants {
		p.send(m)
	}
}

// refusal says why a node may not join, or returns nil. The job goes on without it.
func (c *coordinator) refusal(p *participant) *Failure {
	switch {
	case c.attempts > 0:
		return refused(p.Host, fmt.Sprintf("job %q is already running on its %d nodes", c.job.ID, c.job.Nodes))
	case p.Problem == nil && (p.Procs < 1 || p.Procs > MaxRanksPerNode):
		return refused(p.Host, fmt.Sprintf("a node has 1 to %d ranks, not %d", MaxRanksPerNode, p.Procs))
	}
	return nil
}

func refused(host, why string) *Failure {
	return failf(NoJoin, host, "the master turned %s away: %s", host, why)
}

// conflict compares a new node with the master, and with those that came before.
// A conflict ends the job.
func (c *coordinator) conflict(p *participant) *Failure {
	differs := func(flag string, theirs, ours int) *Failure {
		return failf(NoJoin, p.Host, "%s has %s %d, but the master %s has %d", p, flag, theirs, c.host, ours)
	}
	switch {
	case p.Nodes != c.job.Nodes:
		return differs("--nnodes", p.Nodes, c.job.Nodes)
	case p.MaxRestarts != c.job.MaxRestarts:
		return differs("--max-restarts", p.MaxRestarts, c.job.MaxRestarts)
	case (p.Node == OnArrival) != (c.job.NodeRank == OnArrival):
		return failf(NoJoin, p.Host, "%s and the master %s differ in --rdzv-backend", p, c.host)
	case p.Node == OnArrival:
		return nil
	case p.Node < 0 || p.Node >= c.job.Nodes:
		return failf(NoJoin, p.Host, "%s has --node-rank %d, of %d nodes", p, p.Node, c.job.Nodes)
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

// missing describes the nodes that have not arrived. It also returns their numbers,
// if they have any.
func (c *coordinator) missing() (who string, nodes []int) {
	const maxNamed = 8
	const maxListed = 1000 // keeps the message within its limit
	present := map[int]bool{}
	var hosts []string
	for _, p := range c.participants {
		present[p.Node] = true
		hosts = append(hosts, p.Host)
	}
	if len(hosts) > maxNamed {
		hosts = append(hosts[:maxNamed], "...")
	}
	arrived := fmt.Sprintf("%d of %d have reached port %d on %s (%s)",
		len(c.participants), c.job.Nodes, c.port.number(), c.host, strings.Join(hosts, ", "))
	if c.job.NodeRank == OnArrival {
		return "more nodes: " + arrived, nil
	}
	for node := range c.job.Nodes {
		if !present[node] && len(nodes) < maxListed {
			nodes = append(nodes, node)
		}
	}
	return "node " + lists.Ranks(nodes) + ": " + arrived, nodes
}

// numberNodes puts the participants in node order. The master is node 0, so that
// MASTER_ADDR is rank 0's host.
func (c *coordinator) numberNodes() {
	key := func(p *participant) int {
		if p.Master {
			return OnArrival - 1 // before all others
		}
		return p.Node
	}
	slices.SortStableFunc(c.participants, func(a, b *participant) int { return key(a) - key(b) })
	for i, p := range c.participants {
		p.Node = i
	}
}
