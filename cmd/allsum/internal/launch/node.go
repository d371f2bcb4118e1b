package launch

import (
	"cmp"
	"context"
	"fmt"
	"os"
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
	launcher    *launcherConn
	stdin       *os.File
	plan        plan
	coordinator *coordinator // nil unless this node is the master
	conn        *coordinatorConn
	dial        dialStatus // as last sent to the launcher

	fromSlurm map[syscall.Signal]*atomic.Pointer[time.Time] // see noteOwnUserSignals

	watch        *nodeWatch // of the current attempt
	outcome      Outcome
	disconnected bool // from the coordinator
}

func (n *node) run() Outcome {
	var problem *Failure
	n.plan, problem = makePlan(n.assignment)
	defer n.plan.logs.removeIfTemporary()
	if problem != nil && n.Job.Nodes == 1 {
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
		return Outcome{Failure: cmp.Or(problem, failure)}
	}
	defer n.conn.close()
	defer publish(locator{n.Job.ID, []string{n.conn.via}, n.Job.MasterPort, ownToken()})()
	n.runAttempts()
	return n.outcome
}

// runAttempts runs one attempt after another, until the coordinator's verdict.
func (n *node) runAttempts() {
	beforeStart, markStarted := context.WithCancel(context.Background())
	defer markStarted()
	if n.coordinator != nil && n.Job.NodeRank == 0 && !n.OneHost {
		go n.watchForOtherMaster(beforeStart)
	}
	for !n.disconnected {
		select {
		case f := <-n.launcher.stops:
			n.fail(f)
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
				n.outcome.Failure = m.Verdict.Failure
				n.outcome.Watched = m.Verdict.Watched
				if n.outcome.Failure == nil && beforeStart.Err() == nil { // never a success without ranks
					n.outcome.Failure = failf(NoJoin, n.conn.Host, "the master ended the job before it started any rank")
				}
				return
			case m.Stop != nil:
				n.outcome.Failure = m.Stop
			case m.Notice != "":
				n.launcher.notice(m.Notice)
			}
		}
	}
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
		n.fail(<-n.launcher.stops)
	}
}

func (n *node) onDisconnect() {
	n.disconnected = true
	ownFault := n.conn.ownLinkDown(int(n.launcher.node.Load()), n.Host)
	n.outcome.Failure = cmp.Or(n.outcome.Failure, ownFault, nodeLost(0, n.conn.Host, n.conn.readErr.Error()))
}

// runAttempt runs this node's ranks once, and returns when no process is left.
func (n *node) runAttempt(s start) {
	n.outcome = Outcome{Size: s.Size, Restarts: s.Attempt}
	n.launcher.node.Store(int64(s.Node))
	n.launcher.liftWindows(false)
	supervisor := procgroup.NewSupervisor(n.Job.StopTimeout)
	n.watch = n.newWatch(s)
	defer n.watch.close()
	ranks, problem := n.startRanks(supervisor, s)
	n.watch.ranks = ranks
	if problem != nil {
		n.fail(problem)
		n.stopRanks(supervisor, problem)
	}
	firstFailed := n.waitForRanks(supervisor, ranks)

	// What is left of the output is bounded. If the console is slow, it waits in the launcher, and holds up no other node.
	lift := time.AfterFunc(time.Second, func() { n.launcher.liftWindows(true) })
	for _, r := range ranks {
		n.outcome.Ranks = append(n.outcome.Ranks, r.finish())
	}
	lift.Stop()
	n.launcher.notices.Wait()
	n.launcher.send(event{Groups: []int{}})
	n.watch.end(nil)
	d := done{Reply: n.watch.last}
	if firstFailed != nil {
		firstFailed.Fix = n.importFix(firstFailed.Stderr)
		d.FirstExit = &firstFailed.Exit
		n.outcome.Failure.completeExit(d.FirstExit)
	}
	n.conn.send(message{Done: &d})
}

// waitForRanks stops the ranks at the first failure on any node, and returns when no
// process is left. It returns the rank of this node that failed first, if any.
func (n *node) waitForRanks(supervisor *procgroup.Supervisor, ranks []*rank) (firstFailed *rank) {
	inbox, kill := n.conn.inbox, n.launcher.kill // each is set to nil once it is closed
	var settled <-chan time.Time
	var settling *Failure
	stop := func(cause *Failure) {
		switch delay := n.watch.delay(cause); {
		case delay == 0:
			n.stopRanks(supervisor, cause)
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
			n.stopRanks(supervisor, settling)
		case f := <-n.launcher.stops:
			n.fail(f)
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
			case m.Stop != nil:
				n.outcome.Failure = m.Stop
				stop(m.Stop)
			case m.Signal != 0:
				n.passSignal(ranks, m.Signal)
			case m.Look != nil:
				n.watch.answer(*m.Look, n.conn)
			case m.Notice != "":
				n.launcher.noticeLater(m.Notice)
			}
		}
	}
}

// stopRanks looks at the ranks for the last time, and then signals them.
func (n *node) stopRanks(supervisor *procgroup.Supervisor, cause *Failure) {
	n.watch.end(cause)
	switch {
	case cause.Reason == fault.Canceled:
		supervisor.Stop(cause.Signal, 0)
	case cause.Code == NoStart:
		supervisor.Stop(syscall.SIGTERM, 0)
	default:
		supervisor.Stop(syscall.SIGTERM, n.Job.Grace)
	}
}
