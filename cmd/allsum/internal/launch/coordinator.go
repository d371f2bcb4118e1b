package launch

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch"
	"github.com/allsum-go/allsum/internal/awake"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/wire"
)

// linger is how long a coordinator stays after its verdict, for nodes that have yet
// to read it or to arrive.
const linger = 2 * time.Second

// A phase is the state of a coordinator. These are all the transitions:
//
//	joining -> running   enough nodes are there (startIfReady)
//	joining -> decided   a node cannot start or disagrees, too few are left, or time is up (fail)
//	running -> stopping  the attempt has its first failure, or more nodes have come (fail)
//	running -> decided   all members are done (endAttempt)
//	stopping -> joining  all members are done, and the job restarts (endAttempt)
//	stopping -> decided  all members are done, and it cannot restart (endAttempt)
//
// A preflight goes through the same phases as an attempt, and ends in endPreflight.
type phase int

const (
	joining  phase = iota // it waits for the nodes
	running               // the members run their ranks
	stopping              // the members end their ranks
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

	// Only the goroutine in run uses the rest. Its times are by awake.Now.
	phase        phase
	wakeAt       time.Time      // the earliest that advance waits for
	participants []*participant // in order of arrival
	wait         joinWait

	// These are of the current attempt or preflight, or else of the last one.
	members   []*participant // in node order, with those that were lost
	preflight *preflightRun  // nil in an attempt
	failure   *Failure       // the first

	history       History
	last          attemptInfo
	lastMembers   []*participant // of the last attempt
	fatal         *Failure       // why a restart is impossible, or would not help
	watcher       *watch.Watcher
	watched       *watch.Result // after an attempt
	observers     []chan *RunningJob
	passedSignals map[syscall.Signal]passedSignal
}

// A participant is a node, as the coordinator sees it.
type participant struct {
	*connection
	joinRequest
	place   int      // among the members, when it last was one
	busy    bool     // it has processes of the current attempt or preflight
	leaving *Failure // its verdict, once it is not busy

	leftOut  bool // it gets no ranks any more
	checked  bool // it has passed a preflight since the last failure
	failures int  // of which it alone was the cause
}

func (p *participant) String() string { return fmt.Sprintf("%s (pid %d)", p.Host, p.PID) }

// A participantEvent is a participant's message, or the end of its connection.
type participantEvent struct {
	from *participant
	message
	err error
}

func startCoordinator(port *masterPort, job Job, host, addrFix string, history History) *coordinator {
	c := &coordinator{
		port: port, job: job, host: host, addrFix: addrFix, instance: randomID(),
		events: make(chan participantEvent), observe: make(chan chan *RunningJob), stopped: make(chan struct{}),
		wait: newJoinWait(job, cmp.Or(job.Launchers, job.Nodes)), history: history, watcher: watch.New(job.Watch),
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
	b := &banner{Protocol: protocol, ID: c.job.ID, Host: c.host, Instance: c.instance, Advertise: c.job.Advertise}
	if c.job.isElastic() {
		b.Silence = c.job.Silence
	}
	conn.send(message{Banner: b})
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
	c.advance()
	for !c.finished() {
		var wake <-chan time.Time
		if !c.wakeAt.IsZero() {
			wake = time.After(c.wakeAt.Sub(awake.Now()))
		}
		select {
		case e := <-c.events:
			c.onEvent(e)
		case answer := <-c.observe:
			c.observers = append(c.observers, answer)
			if c.programRuns() {
				c.watcher.Observe()
			}
		case <-wake:
		case <-c.watchDue():
		}
		c.advance()
		c.stepWatcher()
	}
}

// finished reports whether every node that can be expected has got the verdict and
// has disconnected.
func (c *coordinator) finished() bool {
	allLeft := c.phase == decided && len(c.participants) == 0
	return allLeft && (c.wait.expected <= 0 || c.failure.Reason == fault.Canceled)
}

func (c *coordinator) inAttempt() bool { return c.phase == running || c.phase == stopping }

func (c *coordinator) programRuns() bool { return c.phase == running && c.preflight == nil }

// advance does what the last event, or the time, has made due.
func (c *coordinator) advance() {
	c.wakeAt = time.Time{}
	allDone := c.inAttempt() && !slices.ContainsFunc(c.members, func(p *participant) bool { return p.busy })
	switch {
	case allDone && c.preflight != nil:
		c.endPreflight()
	case allDone:
		c.endAttempt()
	}
	if c.phase == joining {
		c.startIfReady()
	}
	switch {
	case c.programRuns():
		c.growIfDue()
	case c.phase == running && c.reached(c.preflight.deadline):
		c.fail(failf(FailedPreflight, "", "the preflight has not ended in %v", preflightLimit))
	}
}

// reached reports whether a time has come. If not, advance is called again then.
func (c *coordinator) reached(t time.Time) bool {
	if !awake.Now().Before(t) {
		return true
	}
	c.wakeBy(t)
	return false
}

func (c *coordinator) wakeBy(t time.Time) {
	if c.wakeAt.IsZero() || t.Before(c.wakeAt) {
		c.wakeAt = t
	}
}

func (c *coordinator) onEvent(e participantEvent) {
	p := e.from
	switch {
	case e.Join != nil:
		c.onJoin(p)
	case !slices.Contains(c.participants, p): // it was refused or dismissed
	case e.err != nil:
		c.onDisconnect(p, e.err)
	case e.Failed != nil:
		c.onFailed(p, e.Failed)
	case e.Signal != 0 && c.inAttempt() && c.preflight == nil:
		c.onUserSignal(p, e.Signal)
	case !p.busy:
	case e.Reply != nil:
		c.watcher.Add(p.place, e.Reply, time.Now())
	case e.Done != nil:
		c.onDone(p, e.Done)
	}
}

func (c *coordinator) onDone(p *participant, d *done) {
	p.busy = false
	c.failure.completeExit(d.FirstExit)
	if c.preflight != nil {
		c.preflight.add(d.Preflight)
	} else {
		c.watcher.AddLast(p.place, d.Reply)
	}
	if p.leaving != nil {
		c.dismiss(p)
	}
}

// fail handles any failure. Only the first of an attempt is reported.
func (c *coordinator) fail(f *Failure) {
	if f.Reason != fault.Died && f.Reason != Resized && f.Code != Hung {
		c.fatal = cmp.Or(c.fatal, f)
	}
	switch c.phase {
	case joining:
		c.decide(f)
	case running:
		c.stop(f)
	}
}

// stop ends the attempt, for a reason that replaces any earlier one.
func (c *coordinator) stop(f *Failure) {
	c.failure = f
	c.phase = stopping
	c.tellMembers(message{Stop: f})
}

func (c *coordinator) decide(f *Failure) {
	if c.hasStarted() {
		c.port.close() // before any node can come back for its next job
	}
	c.failure = f
	c.phase = decided
	for _, p := range c.participants {
		c.sendVerdict(p)
	}
}

func (c *coordinator) sendVerdict(p *participant) {
	v := &verdict{Failure: c.failure, Watched: c.watched, Last: c.last}
	if c.watched != nil && !p.Master { // only its launcher saves a report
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

func (c *coordinator) tellMembers(m message) {
	for _, p := range c.members {
		p.send(m)
	}
}
