package launch

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/hostfile"
	"github.com/allsum-go/allsum/internal/awake"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// This file has the launcher's part in an elastic job with Hosts. The coordinator goes on without
// any other host. If the master is lost, the launcher waits until no rank is left on any host, and
// then starts the job again on the others.

// hostLosses is what a launcher knows of the hosts that have left.
type hostLosses struct {
	gone      []int        // the nodes that are not tried again
	cutOff    []cutOffHost // from the master; in an elastic job, only lately
	complaint *Failure     // the latest that one of those has made
	unjoined  []*Failure   // why some have never reached it
	master    *Failure     // why it counts as lost
}

func (l *launcher) outlivesHosts() bool { return len(l.job.Hosts) > 0 && l.job.isElastic() }

// goOnWithoutFailedHosts reports whether enough hosts are left after some agents did not start.
func (l *launcher) goOnWithoutFailedHosts(f *Failure) bool {
	if !l.outlivesHosts() || len(f.Nodes) == 0 {
		return false
	}
	if left := len(l.job.Hosts) - len(f.Nodes); left < l.job.MinNodes {
		*f = *f.withText(tooFewNodes(left, l.job))
		return false
	}
	l.job = l.job.Without(f.Nodes)
	l.agents = slices.DeleteFunc(l.agents, func(a *agentConn) bool { return a == nil })
	l.hooks.notice(l.history.leaveOut(f.Hosts, f).Lines())
	return true
}

// Without returns the job without some of its Hosts, which nodes gives by index.
func (j Job) Without(nodes []int) Job {
	var rest []hostfile.Host
	for node, h := range j.Hosts {
		if !slices.Contains(nodes, node) {
			rest = append(rest, h)
		}
	}
	if slices.Contains(nodes, 0) {
		j.MasterAddr = "" // it was the first host's
	}
	j.Hosts = rest
	j.Launchers = len(rest)
	return j
}

// onHostEnd takes an agent's outcome, or its loss.
func (l *launcher) onHostEnd(e nodeEvent) {
	losses := &l.losses
	switch o := e.Outcome; {
	case e.node == 0 && o == nil:
		l.loseMaster(e.lost)
	case e.node == 0:
		l.outcome.add(*o)
		if why := l.lossOfMaster(*o); why != nil {
			l.loseMaster(why)
		}
		l.broadcast(request{Stop: cmp.Or(o.Failure, failf(NoJoin, "", "the job has ended"))}) // for hosts that have not joined
	case o == nil:
		losses.gone = append(losses.gone, e.node)
	case !o.Left:
		l.outcome.add(*o)
	case o.CutOff:
		l.expireCutOffs()
		losses.addCutOff(e.node, *o)
		if l.mostAreCutOff() {
			l.loseMaster(losses.complaint)
		}
	case losses.master == nil && l.pending[0]:
		losses.gone = append(losses.gone, e.node)
		if o.Failure.Code == NoJoin { // the coordinator has not heard of it
			l.hooks.notice(o.Failure.Text)
			o.Failure.Hosts = []string{l.job.Hosts[e.node].Name}
			losses.unjoined = append(losses.unjoined, o.Failure)
		}
	}
}

// expireCutOffs gives up the hosts that lost the master a while ago, when the others did not. The fault was theirs.
func (l *launcher) expireCutOffs() {
	losses := &l.losses
	for losses.master == nil && len(losses.cutOff) > 0 && awake.Now().Sub(losses.cutOff[0].at) > l.job.Silence+l.job.fenceTime() {
		losses.gone = append(losses.gone, losses.cutOff[0].node)
		losses.cutOff = losses.cutOff[1:]
	}
}

// lossOfMaster returns what has happened to the master's own host, if its outcome shows that.
func (l *launcher) lossOfMaster(o Outcome) *Failure {
	name := l.job.Hosts[0].Name
	if f := o.ToldToStop; f != nil && !f.WholeJob && f.Reason == fault.Canceled {
		return nodeLost(0, name, "its agent got "+signalName(f.Signal))
	}
	if f := o.Failure; f != nil && f.Code == NodeLost && slices.Equal(f.Nodes, []int{0}) && slices.Equal(f.Hosts, []string{name}) {
		return f
	}
	return nil
}

// loseMaster stops all hosts. If the master still runs, they pass that on, and it ends its own ranks before they leave.
func (l *launcher) loseMaster(why *Failure) {
	if l.losses.master == nil {
		l.expireCutOffs()
		l.losses.master = why
		l.broadcast(request{Stop: why})
	}
}

// withNewMaster returns the launcher that goes on after this one has lost its master, or nil if the job has ended.
// It completes the outcome.
func (l *launcher) withNewMaster(o *Outcome) *launcher {
	for _, f := range l.losses.unjoined {
		o.History.leaveOut(f.Hosts, f)
	}
	lost := l.losses.master
	succeeded := o.Size > 0 && o.Failure == nil
	if lost == nil || succeeded {
		return nil
	}
	h := &o.History
	o.Failure = cmp.Or(l.cause, lost)
	l.correctHistory(h, o.Failure)
	o.Restarts = h.Restarts
	if len(h.Attempts) > 0 {
		o.Size = h.Attempts[len(h.Attempts)-1].WorldSize
	}
	rest := l.job.Without(append(l.losses.gone, 0))
	switch {
	case l.cause != nil || h.Started > 0 && h.Restarts == l.job.MaxRestarts:
		return nil
	case len(rest.Hosts) < rest.MinNodes:
		o.Failure = lost.withText(tooFewNodes(len(rest.Hosts), rest))
		return nil
	case h.Started > 0:
		h.Restarts++
		l.hooks.notice(fmt.Sprintf("%s; restart %d of %d", lost.Text, h.Restarts, l.job.MaxRestarts))
	default:
		l.hooks.notice(lost.Text)
	}
	return &launcher{session: l.session, job: rest, history: *h, inherited: *h}
}
