package launch

import (
	"cmp"
	"context"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/procgroup"
	"github.com/allsum-go/allsum/internal/awake"
)

// minRepeat is the least time before a second Ctrl-C. Any sooner, it is the first one delivered twice.
const minRepeat = 200 * time.Millisecond

// A nodeEvent is an agent's event, or its end.
type nodeEvent struct {
	node int
	event
	lost *Failure // why the agent ended without an outcome
}

// supervise hands out the job, and gathers the nodes' outcomes.
func (l *launcher) supervise(ctx context.Context) Outcome {
	l.events = make(chan nodeEvent)
	l.returned = make(chan struct{})
	l.pending = map[int]bool{}
	l.dials = make([]dialStatus, len(l.agents))
	if len(l.job.Hosts) > 0 {
		l.env = forwardedEnv(os.Environ())
	}
	defer close(l.returned)
	l.assign(0, nil) // the others follow once the master's port is known
	canceled := ctx.Done()
	for len(l.pending) > 0 {
		select {
		case <-canceled:
			canceled = nil
			l.stop(l.canceled(ctx))
		case sig := <-l.signals:
			l.onSignal(sig.(syscall.Signal))
		case sig := <-l.userSignals:
			l.agents[0].send(request{Signal: sig.(syscall.Signal)})
		case e := <-l.events:
			l.onEvent(e)
		case <-l.giveUp:
			clear(l.pending)
		}
	}

	l.judgeCutOffs()
	if len(l.outcome.Ranks) == 0 {
		l.outcome.Failure = cmp.Or(l.outcome.Failure, l.cause)
	}
	if f := l.outcome.Failure; f != nil && l.outcome.Size == 0 {
		noCulprit := f.Code == NoJoin && f.Hosts == nil
		if noCulprit || ctx.Err() != nil {
			l.outcome.Failure = cmp.Or(l.unreached(), f)
		}
	}
	return l.outcome
}

func (l *launcher) onSignal(sig syscall.Signal) {
	if l.cause != nil && sig == syscall.SIGINT && time.Since(l.stoppedAt) > minRepeat {
		l.broadcast(request{Kill: true})
		l.giveUp = time.After(linger) // an agent may be frozen
	}
	l.stop(interrupted(l.host, sig))
}

func (l *launcher) onEvent(e nodeEvent) {
	switch {
	case !l.pending[e.node]:
	case e.Dial != nil:
		l.dials[e.node] = *e.Dial
	case e.Listening != nil && l.cause == nil:
		l.master = *e.Listening
		l.publishIfNoNode(e.Listening)
		for node := 1; node < len(l.agents); node++ {
			l.assign(node, e.Listening)
		}
	case e.History != nil:
		l.history = *e.History
	case l.outlivesHosts() && (e.Outcome != nil || e.lost != nil):
		delete(l.pending, e.node)
		l.onHostEnd(e)
	case e.Outcome != nil:
		delete(l.pending, e.node)
		l.onOutcome(e.node, *e.Outcome)
	case e.lost != nil:
		delete(l.pending, e.node)
		l.stop(e.lost)
		l.outcome.Failure = cmp.Or(l.outcome.Failure, l.cause)
	}
}

// onOutcome takes a node's outcome, in a job that does not go on without a host.
func (l *launcher) onOutcome(node int, o Outcome) {
	l.outcome.add(o)
	if !o.Left {
		l.verdict = &o
	}
	switch f := o.Failure; {
	case f == nil:
	case o.CutOff && node != 0:
		l.losses.addCutOff(node, o)
	case f.Code == NodeLost:
		l.stopWaitingFor(f.Nodes)
	case o.Size == 0:
		l.stop(f) // the node may not have reached the coordinator, which would tell the others
	}
}

// stopWaitingFor gives up nodes that are lost, since they may never answer.
func (l *launcher) stopWaitingFor(nodes []int) {
	for _, node := range nodes {
		if l.pending[node] && node != 0 {
			l.losses.addUnheard(node)
		}
		delete(l.pending, node)
	}
}

// publishIfNoNode lets allsum status find the job on the launcher's host, where no agent does.
func (l *launcher) publishIfNoNode(master *listening) {
	if slices.ContainsFunc(l.agents, func(a *agentConn) bool { return !a.remote() }) {
		return
	}
	hosts := master.Addrs
	if l.job.MasterAddr != "" {
		hosts = []string{l.job.MasterAddr}
	}
	stop := publish(locator{l.job.ID, hosts, master.Port, master.Token})
	go func() {
		<-l.returned
		stop()
	}()
}

// stop asks all nodes to end the job, unless it has done so before.
func (l *launcher) stop(f *Failure) {
	if l.cause != nil {
		return
	}
	l.cause = f
	l.stoppedAt = time.Now()
	l.giveUp = awake.After(l.job.Grace + l.job.StopTimeout + 2*procgroup.KillTimeout)
	l.broadcast(request{Stop: f})
}

func (l *launcher) broadcast(r request) {
	if r.Stop != nil && len(l.job.Hosts) > 0 {
		r.Stop = new(*r.Stop)
		r.Stop.WholeJob = true
	}
	for node := range l.pending {
		l.agents[node].send(r)
	}
}

// assign gives an agent its part of the job, and starts to read its events.
func (l *launcher) assign(node int, master *listening) {
	a := l.agents[node]
	part := assignment{
		Job: l.job, Host: a.host.Name, Quiet: node > 0, OneHost: l.job.IsOneNode(),
		Remote: a.remote(), Stdin: !a.remote() && l.hooks.Stdin != nil,
	}
	if len(l.job.Hosts) > 0 {
		part.Listed = true
		part.Job.Env = slices.Concat(l.env, l.job.Env)
		part.Job.Hosts = nil
		part.Job.NodeRank = node
		part.OneHost = !slices.ContainsFunc(l.agents, (*agentConn).remote)
		part.Dir, _ = os.Getwd() // without one, remote ranks start at home
	}
	if a.remote() {
		part.Python = launcherPython{Path: l.job.python(), ModulePath: os.Getenv("PYTHONPATH") != ""}
	}
	if node == 0 {
		part.History = l.history
	}
	if node == 0 && len(l.agents) > 1 {
		part.Job.JoinTimeout += dialTimeout // so that a host that cannot reach it says why first
	}
	if a.host.Slots > 0 {
		part.Job.Procs = Procs{N: a.host.Slots}
	}
	if master != nil {
		part.Job.MasterPort = master.Port
		if l.job.MasterAddr == "" && (a.remote() || l.agents[0].remote()) {
			part.Masters = master.Addrs
		}
	}
	l.pending[node] = true
	go a.sendRequests(part)
	go l.readEvents(node, part.Job.NodeRank)
}

// receive returns an agent's next event. In a job with Hosts, an agent that is silent for
// too long is lost, and has by then killed its ranks, unless it is frozen with them.
func (l *launcher) receive(a *agentConn) (event, []byte, error) {
	if len(l.job.Hosts) == 0 {
		return a.child.ReceiveData(context.Background())
	}
	ctx, cancel := awake.WithTimeout(context.Background(), l.job.Silence+l.job.fenceTime())
	defer cancel()
	e, data, err := a.child.ReceiveData(ctx)
	if err != nil && ctx.Err() != nil {
		err = silentFor(l.job.Silence)
	}
	return e, data, err
}

// readEvents passes on an agent's events, up to its last. NodeRank is its number in the job.
func (l *launcher) readEvents(node, nodeRank int) {
	a := l.agents[node]
	post := func(e nodeEvent) {
		select {
		case l.events <- e:
		case <-l.returned:
		}
	}
	var groups []int
	for {
		e, data, err := l.receive(a)
		switch {
		case err != nil:
			if !a.remote() {
				procgroup.KillGroups(groups) // the agent no longer can
			}
			post(nodeEvent{node: node, lost: nodeLost(nodeRank, a.host.Name, a.closeAfter(err).Error())})
			return
		case e.Node != nil:
			nodeRank = *e.Node
		case e.Groups != nil:
			groups = e.Groups
		case len(data) > 0:
			e.Output.Text = data
			l.hooks.output(a, e.Output)
		case e.Notice != nil:
			l.hooks.notice(string(e.Notice))
		case e.LogError != nil:
			l.hooks.lose(a.host.Name, string(e.LogError))
		default:
			post(nodeEvent{node: node, event: e})
		}
		if e.Outcome != nil {
			return
		}
	}
}
