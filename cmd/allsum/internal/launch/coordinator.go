package launch

import (
	"cmp"
	"crypto/hmac"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/allsum-go/allsum/internal/lists"
)

// linger is how long a hub stays after its verdict, for nodes that have yet to
// read it or to arrive.
const linger = 2 * time.Second

// A coordinator makes a job's decisions, so that all nodes share them. One goroutine,
// in run, owns everything below events.
type coordinator struct {
	door    *masterPort
	job     Job
	host    string
	id      string
	events  chan hubEvent
	stopped chan struct{} // closed when run returns

	members  []*participant // in order of arrival, and once started in node order
	arrivals int
	deadline time.Time // for all nodes to arrive
	attempt  int       // -1 until the ranks start
	failure  *Failure  // the first of this attempt
	fatal    bool      // a restart would not help
	decided  bool      // the verdict is out
}

// A participant is a node, as the hub sees it.
type participant struct {
	*connection
	joinRequest
	done bool
}

func (m *participant) String() string { return fmt.Sprintf("%s (pid %d)", m.Host, m.PID) }

// A hubEvent is a member's message, or the end of its link.
type hubEvent struct {
	from *participant
	message
	err error
}

func startCoordinator(d *masterPort, job Job, host string) *coordinator {
	h := &coordinator{
		door: d, job: job, host: host, id: randomID(), events: make(chan hubEvent), stopped: make(chan struct{}),
		attempt: -1, deadline: time.Now().Add(job.JoinTimeout),
	}
	go d.serve(h.greet)
	go h.run()
	return h
}

// close waits for the hub to finish with the other nodes, unless hurried.
func (h *coordinator) close(hurry <-chan struct{}) {
	select {
	case <-h.stopped:
	case <-hurry:
	case <-time.After(linger):
	}
	h.door.close()
}

// greet serves one connection that the door took for an agent's.
func (h *coordinator) greet(conn net.Conn, known func() bool) {
	l := newConnection(conn)
	defer l.close()
	challenge := randomID()
	if line, err := l.line(); err != nil || string(line)+"\n" != knock {
		return
	}
	l.send(message{Greeting: &greeting{Protocol: protocol, ID: h.job.ID, Host: h.host, Hub: h.id, Challenge: challenge}})
	m, err := l.receive()
	if err != nil || m.Hello == nil {
		return
	}
	from := &participant{connection: l, joinRequest: *m.Hello}
	if !hmac.Equal(from.Proof, prove(byAgent, challenge)) {
		l.send(refusal(from, "its %s differs from the master's", tokenVar))
		return
	}
	if !known() {
		return
	}
	l.keepAlive(h.job.Silence)
	for {
		select {
		case h.events <- hubEvent{from, m, err}:
		case <-h.stopped:
			return
		}
		if err != nil {
			return
		}
		for m = (message{}); m == (message{}) && err == nil; m.Hello = nil {
			m, err = l.receive() // skips heartbeats, and a second hello
		}
	}
}

func refusal(m *participant, format string, args ...any) message {
	return message{Verdict: &verdict{failf(NoJoin, m.Host, "the master turned %s away: %s", m.Host, fmt.Sprintf(format, args...))}}
}

func (h *coordinator) run() {
	defer close(h.stopped)
	remind := time.After(firstNotice)
	for !h.over() {
		var timeout <-chan time.Time
		if h.gathering() {
			timeout = time.After(time.Until(h.deadline))
		}
		select {
		case e := <-h.events:
			h.handle(e)
		case <-remind:
			if h.gathering() {
				remind = time.After(nextNotice)
				who, _ := h.missing()
				h.announce("waiting for " + who)
			}
		case <-timeout:
			who, nodes := h.missing()
			f := failf(NoJoin, "", "gave up waiting for %s", who)
			f.Nodes = nodes
			h.fail(f)
			h.arrivals = h.job.Nodes // they have had their time
		}
	}
}

func (h *coordinator) gathering() bool { return h.attempt < 0 && !h.decided }

// over reports whether every node that can be expected has heard the verdict
// and hung up.
func (h *coordinator) over() bool {
	return h.decided && len(h.members) == 0 && (h.arrivals >= h.job.Nodes || h.failure.Kind == Interrupted)
}

func (h *coordinator) handle(e hubEvent) {
	m := e.from
	switch {
	case e.Hello != nil:
		h.admit(m)
	case !slices.Contains(h.members, m):
	case e.err != nil:
		h.members = slices.DeleteFunc(h.members, func(other *participant) bool { return other == m })
		if h.gathering() {
			h.arrivals-- // it may come back, as a pod does
		} else if !m.done || h.failure != nil {
			h.fail(nodeLost(m.Node, m.Host, e.err.Error()))
		} else {
			h.fatal = true // its ranks succeeded, but cannot be restarted
		}
	case e.Failed != nil:
		h.fail(e.Failed)
	case e.Done != nil:
		m.done = true
		h.failure.complete(e.Done.FirstExit)
	}
	if h.attempt >= 0 && !h.decided && !slices.ContainsFunc(h.members, func(m *participant) bool { return !m.done }) {
		h.endAttempt()
	}
}

func (h *coordinator) admit(m *participant) {
	switch {
	case h.attempt >= 0:
		m.send(refusal(m, "job %q is already running on its %d nodes", h.job.ID, h.job.Nodes))
		return
	case m.Problem == nil && (m.Procs < 1 || m.Procs > MaxRanksPerNode):
		m.send(refusal(m, "a node has 1 to %d ranks, not %d", MaxRanksPerNode, m.Procs))
		return
	}
	problem := cmp.Or(m.Problem, h.conflict(m))
	h.members = append(h.members, m)
	h.arrivals++
	if theirs := time.Now().Add(m.Patience); !m.Quiet && theirs.Before(h.deadline) {
		h.deadline = theirs
	}
	switch {
	case h.decided:
		m.send(message{Verdict: &verdict{h.failure}})
	case problem != nil:
		h.fail(problem)
	case len(h.members) == h.job.Nodes:
		h.number()
		h.start()
	}
}

// conflict compares a newcomer with the master, and with those who came before.
func (h *coordinator) conflict(m *participant) *Failure {
	differs := func(flag string, theirs, ours int) *Failure {
		return failf(NoJoin, m.Host, "%s has %s %d, but the master %s has %d", m, flag, theirs, h.host, ours)
	}
	switch {
	case m.Nodes != h.job.Nodes:
		return differs("--nnodes", m.Nodes, h.job.Nodes)
	case m.MaxRestarts != h.job.MaxRestarts:
		return differs("--max-restarts", m.MaxRestarts, h.job.MaxRestarts)
	case (m.Node == OnArrival) != (h.job.NodeRank == OnArrival):
		return failf(NoJoin, m.Host, "%s and the master %s differ in --rdzv-backend", m, h.host)
	case m.Node == OnArrival:
		return nil
	case m.Node < 0 || m.Node >= h.job.Nodes:
		return failf(NoJoin, m.Host, "%s has --node-rank %d, of %d nodes", m, m.Node, h.job.Nodes)
	}
	for _, other := range h.members {
		if other.Node == m.Node {
			f := failf(NoJoin, m.Host, "%s and %s both have --node-rank %d", other, m, m.Node)
			f.Hosts = append(f.Hosts, other.Host)
			return f
		}
	}
	return nil
}

// missing describes the nodes that have not arrived, and numbers them if it can.
func (h *coordinator) missing() (string, []int) {
	const maxNamed = 8
	present := map[int]bool{}
	var hosts []string
	for _, m := range h.members {
		present[m.Node] = true
		if len(hosts) < maxNamed {
			hosts = append(hosts, m.Host)
		}
	}
	if len(h.members) > maxNamed {
		hosts = append(hosts, "...")
	}
	tally := fmt.Sprintf("%d of %d have reached port %d on %s (%s)",
		len(h.members), h.job.Nodes, h.door.port(), h.host, strings.Join(hosts, ", "))
	if h.job.NodeRank == OnArrival {
		return "more nodes: " + tally, nil
	}
	var nodes []int
	for node := range h.job.Nodes {
		if !present[node] {
			nodes = append(nodes, node)
		}
	}
	const maxListed = 1000 // keeps the message within its limit
	nodes = nodes[:min(len(nodes), maxListed)]
	return "node " + lists.Ranks(nodes) + ": " + tally, nodes
}

// number puts the members in node order. The master is node 0, so that
// MASTER_ADDR is rank 0's host.
func (h *coordinator) number() {
	key := func(m *participant) int {
		if m.Master {
			return OnArrival - 1
		}
		return m.Node
	}
	slices.SortStableFunc(h.members, func(a, b *participant) int { return key(a) - key(b) })
	for i, m := range h.members {
		m.Node = i
	}
}

// start begins an attempt on every node.
func (h *coordinator) start() {
	h.attempt++
	h.failure = nil
	size := 0
	public := "" // the address at which another host reached this one
	for _, m := range h.members {
		size += m.Procs
		if ip := m.conn.LocalAddr().(*net.TCPAddr).IP; !ip.IsLoopback() {
			public = cmp.Or(public, ip.String())
		}
	}
	first := 0
	for _, m := range h.members {
		// Ranks find their own address by their route to the master, so in a
		// job that spans hosts none may be given loopback.
		addr := m.Via
		if isLoopback(addr) {
			addr = cmp.Or(public, addr)
		}
		m.done = false
		m.send(message{Start: &start{
			Proof:   prove(byHub, m.Challenge),
			Attempt: h.attempt, Node: m.Node, FirstRank: first, Size: size, MasterAddr: cmp.Or(h.job.Advertise, addr),
		}})
		first += m.Procs
	}
}

func (h *coordinator) fail(f *Failure) {
	if h.decided {
		return
	}
	first := h.failure == nil
	h.failure = cmp.Or(h.failure, f)
	h.fatal = h.fatal || f.Kind != RankFailed
	switch {
	case h.attempt < 0:
		h.decide()
	case first:
		h.broadcast(message{Stop: f})
	}
}

// endAttempt restarts the job or ends it, now that no node has a process left.
func (h *coordinator) endAttempt() {
	if h.failure == nil || h.fatal || h.attempt >= h.job.MaxRestarts {
		h.decide()
		return
	}
	// PyTorch's keys do not carry the attempt: its new ranks would read the
	// addresses of the dead ones.
	h.door.renewStore()
	h.announce(fmt.Sprintf("%s; restart %d of %d", h.failure.Message, h.attempt+1, h.job.MaxRestarts))
	h.start()
}

func (h *coordinator) decide() {
	h.decided = true
	if h.attempt >= 0 {
		h.door.close() // before any node can come back for its next job
	}
	h.broadcast(message{Verdict: &verdict{h.failure}})
}

// announce tells every launcher once.
func (h *coordinator) announce(text string) {
	for _, m := range h.members {
		if !m.Quiet {
			m.send(message{Notice: text})
		}
	}
}

func (h *coordinator) broadcast(msg message) {
	for _, m := range h.members {
		m.send(msg)
	}
}
