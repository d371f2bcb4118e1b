package launch

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/procgroup"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// A node is an agent's part in a job: it does what the coordinator says, and tells
// the coordinator what its ranks do.
type node struct {
	assignment
	launcher      *launcherConn
	stdin         *os.File
	plan          plan
	preflightPlan plan
	coordinator   *coordinator // nil unless this node is the master
	conn          *coordinatorConn
	dial          dialStatus // as last sent to the launcher

	fromSlurm map[syscall.Signal]*atomic.Pointer[time.Time] // see noteOwnUserSignals

	watch        *nodeWatch // of the current attempt
	outcome      Outcome
	lastAttempt  int      // that this node took part in
	leaving      *Failure // why its launcher, or a signal, has told it to stop
	disconnected bool     // from the coordinator
}

func (n *node) run() Outcome {
	var problem *Failure
	n.plan, problem = makePlan(n.assignment)
	defer n.plan.logs.removeIfTemporary()
	if problem == nil && n.Job.Preflight != NoPreflight {
		n.preflightPlan, problem = planPreflight(n.assignment, n.plan.procs)
	}
	if problem != nil && n.Job.IsOneNode() {
		return Outcome{Failure: problem}
	}
	if text := n.plan.gpus.notice(n.Host); text != "" {
		n.launcher.notice(text)
	}
	if n.plan.logs.kept {
		n.launcher.notice(fmt.Sprintf("logs on %s are in %s", n.Host, n.plan.logs.path))
	}

	failure := n.joinUnlessStopped(problem)
	if n.coordinator != nil {
		defer n.coordinator.close(n.launcher.kill)
	}
	if failure != nil {
		return Outcome{Failure: cmp.Or(problem, failure), Left: true}
	}
	defer publish(locator{n.Job.ID, []string{n.conn.via}, n.Job.MasterPort, ownToken()})()
	n.runAttempts()
	for n.rejoin(problem) {
		n.runAttempts()
	}
	n.outcome.Master = n.coordinator != nil
	n.outcome.ToldToStop = n.leaving
	n.noteLostEndpoint()
	return n.outcome
}

// rejoin reports whether a node that was cut off from an elastic job has joined it again.
func (n *node) rejoin(problem *Failure) bool {
	if !n.outcome.CutOff || n.Listed || !n.Job.outlivesNodes() {
		return false
	}
	if f := n.joinUnlessStopped(problem); f != nil {
		if f.Reason == fault.Canceled {
			n.outcome = Outcome{Failure: f}
		}
		return false
	}
	n.launcher.notice(n.Host + " was cut off from the master, and has joined the job again")
	n.outcome = Outcome{Failure: n.outcome.Failure}
	n.disconnected = false
	return true
}

// noteLostEndpoint says why an elastic job has not outlived its master.
func (n *node) noteLostEndpoint() {
	f := n.outcome.Failure
	if f == nil || f.Code != NodeLost || !n.Job.outlivesNodes() || n.Listed {
		return
	}
	if slices.Equal(f.Nodes, []int{0}) && slices.Equal(f.Hosts, []string{n.conn.Host}) {
		n.outcome.Failure = f.withText(". The nodes meet there, so the job cannot go on without it")
	}
}

func (n *node) planOf(s start) *plan {
	if s.Preflight {
		return &n.preflightPlan
	}
	return &n.plan
}

// runAttempts runs one attempt after another, until the coordinator's verdict.
func (n *node) runAttempts() {
	defer n.conn.close()
	n.outcome.Left = true // until the verdict
	beforeStart, markStarted := context.WithCancel(context.Background())
	defer markStarted()
	if n.coordinator != nil && n.Job.NodeRank == 0 && !n.OneHost {
		go n.watchForOtherMaster(beforeStart)
	}
	for !n.disconnected {
		select {
		case f := <-n.launcher.stops:
			n.leave(f)
		case sig := <-n.launcher.signals:
			n.conn.send(message{Signal: sig})
		case <-n.launcher.kill:
			n.reportStops()
			return
		case m, ok := <-n.conn.inbox:
			switch {
			case !ok:
				n.onDisconnect()
			case m.Start != nil:
				markStarted()
				n.runAttempt(*m.Start)
			case m.Verdict != nil:
				n.onVerdict(*m.Verdict)
				return
			case m.Stop != nil:
				n.outcome.Failure = m.Stop
			case m.History != nil:
				n.launcher.send(event{History: m.History})
			case m.Notice != "":
				n.launcher.notice(m.Notice)
			}
		}
	}
}

func (n *node) onVerdict(v verdict) {
	n.outcome.Failure = v.Failure
	if v.Dismissed {
		return
	}
	if v.Last.Attempt != n.lastAttempt { // it was a spare in the end
		n.outcome.Ranks = nil
	}
	n.outcome.Left = false
	n.outcome.Watched = v.Watched
	n.outcome.Size = v.Last.Size
	n.outcome.Restarts = v.Last.Restarts
	switch {
	case v.Failure != nil:
	case v.Last.Size == 0: // never a success without ranks
		n.outcome.Failure = failf(NoJoin, n.conn.Host, "the master ended the job before it started any rank")
	case n.outcome.Ranks == nil && !n.Listed:
		n.launcher.notice(fmt.Sprintf("job %q has succeeded on other nodes; %s had no ranks in the end", n.Job.ID, n.Host))
	}
}

// leave is fail for a reason that ends this node's part in the job.
func (n *node) leave(f *Failure) {
	if n.outcome.CutOff && f.WholeJob { // the stop may only repeat the verdict of a master that is cut off
		return
	}
	n.outcome.CutOff = false
	if n.Job.isElastic() && n.leaving == nil {
		n.outcome.Failure = nil // the job may have survived it
	}
	n.leaving = cmp.Or(n.leaving, f)
	n.fail(f)
}

// fail tells the coordinator of a failure. It is this node's outcome until the
// coordinator names an earlier one.
func (n *node) fail(f *Failure) {
	n.outcome.Failure = cmp.Or(n.outcome.Failure, f)
	n.conn.send(message{Failed: f})
}

// reportStops passes on the reasons to stop that are waiting, so that the coordinator
// knows why this node kills its ranks and leaves.
func (n *node) reportStops() {
	for len(n.launcher.stops) > 0 {
		n.leave(<-n.launcher.stops)
	}
}

// onDisconnect records the loss of the master. It does so even if the launcher of all nodes has told this
// node to stop, since that launcher may only be repeating the verdict of a master that is cut off.
func (n *node) onDisconnect() {
	n.disconnected = true
	defer n.conn.close() // a master that was only slow must not take the end of these ranks for a success
	linkDown := n.conn.ownLinkDown(int(n.launcher.node.Load()), n.Host)
	lost := cmp.Or(linkDown, nodeLost(0, n.conn.Host, n.conn.readErr.Error()))
	if linkDown == nil && !n.conn.closedWhileFrozen(n.conn.readErr) {
		n.outcome.Complaint = lost
	}
	canceled := n.outcome.Failure != nil && n.outcome.Failure.Reason == fault.Canceled
	leavesAlone := n.leaving != nil && !n.leaving.WholeJob
	n.outcome.CutOff = !canceled && !leavesAlone
	if n.outcome.CutOff && n.Job.isElastic() { // any earlier failure was a victim's, or the job had survived it
		n.outcome.Failure = lost
	}
	n.outcome.Failure = cmp.Or(n.outcome.Failure, lost)
}

// runAttempt runs this node's ranks once, and returns when no process is left.
func (n *node) runAttempt(s start) {
	if !s.Preflight {
		n.outcome = Outcome{Size: s.Size, Restarts: s.Restarts, Left: true}
		n.lastAttempt = s.Attempt
	}
	n.outcome.Failure = n.leaving // if so, the coordinator has yet to hear of it
	n.launcher.node.Store(int64(s.Node))
	n.launcher.liftWindows(false)
	supervisor := procgroup.NewSupervisor(n.planOf(s).stopTimeout)
	n.watch = n.newWatch(s)
	defer n.watch.close()
	ranks, problem := n.startRanks(supervisor, s)
	n.watch.ranks = ranks
	if problem != nil {
		n.fail(problem)
		n.stopRanks(supervisor, problem, 0)
	}
	firstFailed := n.waitForRanks(supervisor, ranks, s)

	// What is left of the output is bounded. If the console is slow, it waits in the launcher, and holds up no other node.
	lift := time.AfterFunc(time.Second, func() { n.launcher.liftWindows(true) })
	var exits []Exit
	for _, r := range ranks {
		exits = append(exits, r.finish())
	}
	lift.Stop()
	n.launcher.deferred.Wait()
	n.launcher.send(event{Groups: []int{}})
	n.watch.end(nil)
	d := done{Reply: n.watch.last}
	if s.Preflight {
		d.Preflight = readPreflight(ranks)
	} else {
		n.outcome.Ranks = exits
	}
	if firstFailed != nil {
		firstFailed.Fix = n.importFix(firstFailed.Stderr)
		d.FirstExit = &firstFailed.Exit
		n.outcome.Failure.completeExit(d.FirstExit)
	}
	n.conn.send(message{Done: &d})
}

// waitForRanks stops the ranks at the first failure on any node, and returns when no
// process is left. It returns the rank of this node that failed first, if any.
func (n *node) waitForRanks(supervisor *procgroup.Supervisor, ranks []*rank, s start) (firstFailed *rank) {
	inbox, kill := n.conn.inbox, n.launcher.kill // each is set to nil once it is closed
	grace := n.planOf(s).grace
	var settled, fenced <-chan time.Time
	var settling *Failure
	stop := func(cause *Failure) {
		switch delay := n.watch.delay(cause); {
		case delay == 0:
			n.stopRanks(supervisor, cause, grace)
		case settling == nil:
			settling = cause
			settled = time.After(delay)
		}
	}
	for {
		exits, allGone := supervisor.Poll()
		for _, e := range exits {
			r := ranks[e.Index]
			r.Code, r.Signal, r.Stopped = e.Code, e.Signal, e.Stopped
			r.exitedAt = time.Now()
			if e.Code != 0 && !e.Stopped && firstFailed == nil {
				firstFailed = r
				f := rankDied(r.Exit)
				n.fail(f)
				stop(f)
			}
		}
		if allGone {
			return firstFailed
		}
		select {
		case <-supervisor.Wake():
		case <-settled:
			n.stopRanks(supervisor, settling, grace)
		case <-fenced:
			supervisor.Kill()
		case f := <-n.launcher.stops:
			n.leave(f)
			stop(f)
		case sig := <-n.launcher.signals:
			n.conn.send(message{Signal: sig})
		case <-kill:
			kill = nil
			n.reportStops()
			supervisor.Kill()
		case m, ok := <-inbox:
			switch {
			case !ok:
				inbox = nil
				n.onDisconnect()
				stop(n.outcome.Failure)
				if n.Job.outlivesNodes() { // the others may soon start again; see fenceTime
					fenced = time.After(heartbeatInterval(n.conn.silence))
				}
			case m.Stop != nil:
				n.outcome.Failure = m.Stop
				stop(m.Stop)
			case m.Signal != 0:
				n.passSignal(ranks, m.Signal)
			case m.Look != nil:
				n.watch.answer(*m.Look, n.conn)
			case m.Notice != "":
				n.launcher.sendLater(event{Notice: []byte(m.Notice)})
			}
		}
	}
}

// stopRanks looks at the ranks for the last time, and then signals them.
func (n *node) stopRanks(supervisor *procgroup.Supervisor, cause *Failure, grace time.Duration) {
	n.watch.end(cause)
	switch {
	case cause.Reason == fault.Canceled:
		supervisor.Stop(cause.Signal, 0)
	case cause.Code == NoStart:
		supervisor.Stop(syscall.SIGTERM, 0)
	default:
		supervisor.Stop(syscall.SIGTERM, grace)
	}
}
