package launch

import (
	"cmp"
	"context"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/procgroup"
)

// minRepeat tells a second Ctrl-C from one signal that is delivered twice.
const minRepeat = 200 * time.Millisecond

// A supervision is a launcher's state from the start of its agents to their outcomes.
// Nodes are numbered here as in launcher.agents.
type supervision struct {
	*launcher
	events   chan nodeEvent
	returned chan struct{} // closed when supervise returns
	inHook   sync.Mutex    // the hooks are called one at a time

	// Only the goroutine in supervise uses the rest.
	pending    map[int]bool // the nodes that have their assignment, and owe an outcome
	dials      []dialStatus // by node
	masterPort int
	outcome    Outcome
	cause      *Failure // the launcher's own reason to stop
	stoppedAt  time.Time
	giveUp     <-chan time.Time // ends the wait for the pending nodes
}

// A nodeEvent is an agent's event, or its end.
type nodeEvent struct {
	node int
	event
	lost error // why the agent ended without an outcome
}

// supervise hands out the job, and gathers the nodes' outcomes.
func supervise(ctx context.Context, l *launcher) Outcome {
	s := &supervision{
		launcher: l, events: make(chan nodeEvent), returned: make(chan struct{}),
		pending: map[int]bool{}, dials: make([]dialStatus, len(l.agents)),
	}
	defer close(s.returned)
	s.assign(0, nil) // the others follow once the master's port is known
	canceled := ctx.Done()
	for len(s.pending) > 0 {
		select {
		case <-canceled:
			canceled = nil
			s.stop(s.canceled(ctx))
		case sig := <-s.signals:
			s.onSignal(sig.(syscall.Signal))
		case e := <-s.events:
			s.onEvent(e)
		case <-s.giveUp:
			clear(s.pending)
		}
	}

	outcome := s.outcome
	if len(outcome.Ranks) == 0 {
		outcome.Failure = cmp.Or(outcome.Failure, s.cause)
	}
	if f := outcome.Failure; f != nil && outcome.Size == 0 {
		noCulprit := f.Code == NoJoin && f.Hosts == nil
		if noCulprit || ctx.Err() != nil {
			outcome.Failure = cmp.Or(unreached(s.job.Hosts, s.dials, s.masterPort), f)
		}
	}
	return outcome
}

func (s *supervision) onSignal(sig syscall.Signal) {
	if s.cause != nil && sig == syscall.SIGINT && time.Since(s.stoppedAt) > minRepeat {
		s.broadcast(request{Kill: true})
		s.giveUp = time.After(linger) // outcomes may be stuck behind a console that nobody reads
	}
	s.stop(interrupted(s.host, sig))
}

func (s *supervision) onEvent(e nodeEvent) {
	switch {
	case !s.pending[e.node]:
	case e.Dial != nil:
		s.dials[e.node] = *e.Dial
	case e.Listening != nil && s.cause == nil:
		s.masterPort = e.Listening.Port
		for node := 1; node < len(s.agents); node++ {
			s.assign(node, e.Listening)
		}
	case e.Outcome != nil:
		delete(s.pending, e.node)
		s.onOutcome(*e.Outcome)
	case e.lost != nil:
		delete(s.pending, e.node)
		nodeRank := e.node
		if len(s.job.Hosts) == 0 {
			nodeRank = max(0, s.job.NodeRank)
		}
		s.stop(nodeLost(nodeRank, s.agents[e.node].host.Name, e.lost.Error()))
		s.outcome.Failure = cmp.Or(s.outcome.Failure, s.cause)
	}
}

func (s *supervision) onOutcome(o Outcome) {
	s.outcome.add(o)
	switch f := o.Failure; {
	case f == nil:
	case f.Code == NodeLost:
		for _, node := range f.Nodes {
			delete(s.pending, node) // it may never answer
		}
	case o.Size == 0:
		s.stop(f) // the node may not have reached the coordinator, which would tell the others
	}
}

// stop asks all nodes to end the job, unless it has done so before.
func (s *supervision) stop(f *Failure) {
	if s.cause != nil {
		return
	}
	s.cause = f
	s.stoppedAt = time.Now()
	s.giveUp = time.After(s.job.Grace + s.job.StopTimeout + 2*procgroup.KillTimeout)
	s.broadcast(request{Stop: f})
}

func (s *supervision) broadcast(r request) {
	for node := range s.pending {
		s.agents[node].send(r)
	}
}

// assign gives an agent its part of the job, and starts to read its events.
func (s *supervision) assign(node int, master *listening) {
	a := s.agents[node]
	part := assignment{
		Job: s.job, Host: a.host.Name, Quiet: node > 0, OneHost: s.job.Nodes == 1,
		Remote: a.remote(), Stdin: !a.remote() && s.hooks.Stdin != nil,
	}
	if len(s.job.Hosts) > 0 {
		part.Job.Hosts = nil
		part.Job.NodeRank = node
		part.OneHost = !slices.ContainsFunc(s.agents, (*agentConn).remote)
		part.Dir, _ = os.Getwd() // without one, remote ranks start at home
	}
	if node == 0 && len(s.agents) > 1 {
		part.Job.JoinTimeout += dialTimeout // so that a host that cannot reach it says why first
	}
	if a.host.Slots > 0 {
		part.Job.Procs = Procs{N: a.host.Slots}
	}
	if master != nil {
		part.Job.MasterPort = master.Port
		if s.job.MasterAddr == "" && (a.remote() || s.agents[0].remote()) {
			part.Masters = master.Addrs
		}
	}
	s.pending[node] = true
	go a.sendRequests(part)
	go s.readEvents(node)
}

// readEvents passes on an agent's events, up to its last.
func (s *supervision) readEvents(node int) {
	a := s.agents[node]
	var groups []int
	for {
		e, data, err := a.child.ReceiveData(context.Background())
		switch {
		case err != nil:
			if !a.remote() {
				procgroup.KillGroups(groups) // the agent no longer can
			}
			s.post(nodeEvent{node: node, lost: a.closeAfter(err)})
			return
		case e.Groups != nil:
			groups = e.Groups
		case e.Output != nil || e.Notice != nil:
			s.callHook(a, e, data)
		default:
			s.post(nodeEvent{node: node, event: e})
		}
		if e.Outcome != nil {
			return
		}
	}
}

// post hands an event to supervise, unless that has returned.
func (s *supervision) post(e nodeEvent) {
	select {
	case s.events <- e:
	case <-s.returned:
	}
}

func (s *supervision) callHook(from *agentConn, e event, data []byte) {
	s.inHook.Lock()
	defer s.inHook.Unlock()
	switch {
	case from.open.Err() != nil: // Run is about to return
	case e.Output != nil && s.hooks.Output != nil:
		e.Output.Text = data
		s.hooks.Output(*e.Output)
	case e.Notice != nil && s.hooks.Notice != nil:
		s.hooks.Notice(string(e.Notice))
	}
}
