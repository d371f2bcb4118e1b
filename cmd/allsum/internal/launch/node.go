package launch

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/procgroup"
)

// A node is an agent's part in a job: it does what the hub says, and tells the
// hub what its ranks do.
type node struct {
	assignment
	up    *launcherConn
	stdin *os.File
	plan  plan
	hub   *coordinator // nil unless this node is the master
	seat  *coordinatorConn

	outcome Outcome
	cut     bool // the hub is out of reach
}

func runNode(part assignment, up *launcherConn, stdin *os.File, countGPUs func() (int, error)) Outcome {
	n := &node{assignment: part, up: up, stdin: stdin}
	var problem *Failure
	n.plan, problem = makePlan(part, countGPUs)
	defer n.plan.logs.removeIfTemporary()
	if problem != nil && n.Job.Nodes == 1 {
		return Outcome{Failure: problem}
	}
	if n.plan.logs.kept {
		up.notice(fmt.Sprintf("logs on %s are in %s", n.Host, n.plan.logs.path))
	}

	failure := n.joinUnlessStopped(problem)
	if n.hub != nil {
		defer n.hub.close(up.kill)
	}
	if failure != nil {
		return Outcome{Failure: cmp.Or(problem, failure)}
	}
	defer n.seat.close()
	n.follow()
	return n.outcome
}

// joinUnlessStopped sets n.seat, and n.hub on the master. A node that cannot
// start still tries briefly, so that the others hear of its problem.
func (n *node) joinUnlessStopped(problem *Failure) *Failure {
	patience := n.Job.JoinTimeout
	if problem != nil {
		patience = min(patience, 5*time.Second)
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	joined := make(chan *Failure, 1)
	go func() { joined <- n.join(ctx, problem) }()
	select {
	case failure := <-joined:
		return failure
	case stop := <-n.up.stops:
		cancel()
		if <-joined != nil {
			return stop
		}
		n.fail(stop)
		return nil
	}
}

// follow runs one attempt after another, until the hub's verdict.
func (n *node) follow() {
	gathering, gathered := context.WithCancel(context.Background())
	defer gathered()
	if n.hub != nil && n.Job.NodeRank == 0 && !n.OneHost {
		go n.lookForRival(gathering)
	}
	for !n.cut {
		select {
		case f := <-n.up.stops:
			n.fail(f)
		case <-n.up.kill:
			n.takeStops()
			return
		case m, ok := <-n.seat.inbox:
			switch {
			case !ok:
				n.loseHub()
			case m.Start != nil:
				gathered()
				n.attempt(*m.Start)
			case m.Verdict != nil && m.Verdict.Failure == nil && gathering.Err() == nil:
				// Only a start proves that the hub has the token.
				n.outcome.Failure = failf(NoJoin, n.seat.hubHost, "the master ended the job before it started any rank")
				return
			case m.Verdict != nil:
				n.outcome.Failure = m.Verdict.Failure
				return
			case m.Stop != nil:
				n.outcome.Failure = m.Stop
			case m.Notice != "":
				n.up.notice(m.Notice)
			}
		}
	}
}

// takeStops tells the hub why this node is leaving in a hurry.
func (n *node) takeStops() {
	for len(n.up.stops) > 0 {
		n.fail(<-n.up.stops)
	}
}

// fail tells the hub of a failure. It stands until the hub names an earlier one.
func (n *node) fail(f *Failure) {
	n.outcome.Failure = cmp.Or(n.outcome.Failure, f)
	n.seat.send(message{Failed: f})
}

func (n *node) loseHub() {
	n.cut = true
	n.outcome.Failure = cmp.Or(n.outcome.Failure, nodeLost(0, n.seat.hubHost, n.seat.why))
}

// attempt runs this node's ranks once, and returns when no process is left.
func (n *node) attempt(s start) {
	n.outcome = Outcome{Size: s.Size, Restarts: s.Attempt}
	crew := procgroup.NewSupervisor(n.Job.StopTimeout)
	ranks, problem := n.startRanks(crew, s)
	stop := func(f *Failure) {
		switch f.Kind {
		case Interrupted:
			crew.Stop(f.Signal, 0)
		case NoStart:
			crew.Stop(syscall.SIGTERM, 0)
		default:
			crew.Stop(syscall.SIGTERM, n.Job.Grace)
		}
	}
	if problem != nil {
		n.fail(problem)
		stop(problem)
	}

	inbox, kill := n.seat.inbox, n.up.kill
	first := -1 // the local rank that failed first
	for {
		ended, over := crew.Poll()
		for _, e := range ended {
			r := ranks[e.Index]
			r.Code, r.Signal, r.Stopped = e.Code, e.Signal, e.Stopped
			if e.Code != 0 && !e.Stopped && first < 0 {
				first = e.Index
				f := rankFailed(r.Exit)
				n.fail(f)
				stop(f)
			}
		}
		if over {
			break
		}
		select {
		case <-crew.Wake():
		case f := <-n.up.stops:
			n.fail(f)
			stop(f)
		case <-kill:
			kill = nil
			n.takeStops()
			crew.Kill()
		case m, ok := <-inbox:
			if !ok {
				inbox = nil
				n.loseHub()
				stop(n.outcome.Failure)
			} else if m.Stop != nil {
				n.outcome.Failure = m.Stop
				stop(m.Stop)
			}
		}
	}

	for _, r := range ranks {
		n.outcome.Ranks = append(n.outcome.Ranks, r.finish())
	}
	n.up.send(event{}) // no process groups any more
	var d done
	if first >= 0 {
		d.FirstExit = &n.outcome.Ranks[first]
		n.outcome.Failure.complete(d.FirstExit)
	}
	n.seat.send(message{Done: &d})
}

// complete adds a failed rank's last words, which are known only once all its
// output is read, to the failure that announced it.
func (f *Failure) complete(e *Exit) {
	if f != nil && e != nil && f.Kind == RankFailed && f.Exit.Rank == e.Rank {
		f.Exit = *e
	}
}
