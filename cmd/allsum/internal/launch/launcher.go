package launch

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/hostfile"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/procgroup"
)

const (
	// maxDials bounds the ssh connections being opened at once.
	maxDials = 32
	// repeatAfter tells a second Ctrl-C from one signal delivered twice.
	repeatAfter = 200 * time.Millisecond
)

// Run starts a job and returns when all its ranks, on every node, have ended.
// It prints nothing. The binary must call [Agent] first thing in main.
//
// While it runs it catches job.Signals: the first is forwarded to all ranks,
// which then have job.StopTimeout to finish, and a second SIGINT kills them.
// The end of ctx counts as SIGTERM.
func Run(ctx context.Context, job Job, hooks Hooks) Outcome {
	l := &launcher{job: job.withDefaults(), hooks: hooks, host: hostname(), signals: make(chan os.Signal, 4), approaches: map[int]dialStatus{}}
	notify(l.signals, l.job.Signals...)
	defer signal.Stop(l.signals)

	hosts := l.job.Hosts
	if len(hosts) == 0 {
		hosts = []hostfile.Host{{Name: l.host}}
	} else {
		l.job.Env = append(forwardedEnv(os.Environ()), l.job.Env...)
	}
	failure := l.connect(ctx, hosts)
	var outcome Outcome
	if failure == nil {
		outcome = l.supervise(ctx)
	}
	outcome.Failure = cmp.Or(failure, outcome.Failure)
	if f := outcome.Failure; f != nil && outcome.Size == 0 && (f.Kind == NoJoin && f.Hosts == nil || ctx.Err() != nil) {
		outcome.Failure = cmp.Or(l.unreached(hosts), f)
	}

	var closing sync.WaitGroup
	for _, a := range l.agents {
		if a != nil {
			closing.Go(a.close)
		}
	}
	closing.Wait()
	return outcome
}

// A launcher is the state of one call to Run.
type launcher struct {
	job     Job
	hooks   Hooks
	host    string
	signals chan os.Signal
	agents  []*agentConn

	masterPort int

	mu         sync.Mutex         // held in the hooks too
	approaches map[int]dialStatus // by node
}

func (l *launcher) unreached(hosts []hostfile.Host) *Failure {
	var names []string
	for _, h := range hosts {
		names = append(names, h.Name)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return unreached(names, l.approaches, l.masterPort)
}

func (l *launcher) isLocal(h hostfile.Host) bool { return h.Name == l.host || isLoopback(h.Name) }

// connect starts an agent on every host.
func (l *launcher) connect(ctx context.Context, hosts []hostfile.Host) *Failure {
	dialCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	l.agents = make([]*agentConn, len(hosts))
	errs := make([]error, len(hosts))
	self := sync.OnceValues(describeSelf)
	turns := make(chan struct{}, maxDials)
	var dials sync.WaitGroup
	for i, host := range hosts {
		dials.Go(func() {
			turns <- struct{}{}
			defer func() { <-turns }()
			if l.isLocal(host) {
				l.agents[i], errs[i] = startLocal(dialCtx, host, l.hooks.Stdin)
			} else {
				l.agents[i], errs[i] = startRemote(dialCtx, host, l.job.SSH, self)
			}
		})
	}
	done := make(chan struct{})
	go func() { dials.Wait(); close(done) }()
	select {
	case sig := <-l.signals:
		cancel()
		<-done
		return interrupted(l.host, sig.(syscall.Signal))
	case <-done:
	}
	if ctx.Err() != nil {
		return l.cancelled(ctx)
	}
	return startFailure(hosts, errs, l.job.SSH)
}

func (l *launcher) cancelled(ctx context.Context) *Failure {
	f := interrupted(l.host, syscall.SIGTERM)
	f.Message = fmt.Sprintf("the launcher on %s gave up: %v", l.host, context.Cause(ctx))
	return f
}

// startFailure names the hosts whose agents did not start, if any.
func startFailure(hosts []hostfile.Host, errs []error, ssh []string) *Failure {
	const maxExplained = 5
	f := failf(NoStart, "", "")
	var reasons []string
	for i, err := range errs {
		if err == nil {
			continue
		}
		f.Hosts = append(f.Hosts, hosts[i].Name)
		if _, ok := errors.AsType[sshError](err); ok && f.Advice == "" {
			f.Advice = fmt.Sprintf("`%s %s true` must work without a prompt", strings.Join(ssh, " "), hosts[i].Name)
		}
		if len(reasons) < maxExplained {
			reasons = append(reasons, fmt.Sprintf("cannot start on %s: %v", hosts[i].Name, err))
		}
	}
	if len(reasons) == 0 {
		return nil
	}
	if more := len(f.Hosts) - len(reasons); more > 0 {
		reasons = append(reasons, fmt.Sprintf("nor on %d more", more))
	}
	f.Message = strings.Join(reasons, "\n  ")
	return f
}

// An agentEvent is a report that supervise must act on, or an agent's end.
type agentEvent struct {
	node      int
	listening *listening
	outcome   *Outcome
	lost      string // why the agent ended without an outcome
}

// supervise hands out the job and gathers the nodes' outcomes.
func (l *launcher) supervise(ctx context.Context) Outcome {
	events := make(chan agentEvent, 2*len(l.agents))
	pending := map[int]bool{0: true}
	l.assign(0, nil, events)

	var outcome Outcome
	var cause *Failure // the launcher's own reason to stop
	var stoppedAt time.Time
	var giveUp <-chan time.Time
	stop := func(f *Failure) {
		if cause == nil {
			cause, stoppedAt = f, time.Now()
			giveUp = time.After(l.job.Grace + l.job.StopTimeout + 2*procgroup.KillTimeout)
			l.tell(pending, request{Stop: f})
		}
	}
	cancelled := ctx.Done()
	for len(pending) > 0 {
		select {
		case <-cancelled:
			cancelled = nil
			stop(l.cancelled(ctx))
		case sig := <-l.signals:
			if cause != nil && sig == syscall.SIGINT && time.Since(stoppedAt) > repeatAfter {
				l.tell(pending, request{Kill: true})
				giveUp = time.After(linger) // outcomes may be stuck behind a console that nobody reads
			}
			stop(interrupted(l.host, sig.(syscall.Signal)))
		case <-giveUp:
			clear(pending)
		case e := <-events:
			switch {
			case !pending[e.node]:
			case e.listening != nil:
				l.masterPort = e.listening.Port
				for node := 1; node < len(l.agents) && cause == nil; node++ {
					pending[node] = true
					l.assign(node, e.listening, events)
				}
			case e.outcome != nil:
				delete(pending, e.node)
				outcome.add(*e.outcome)
				switch f := e.outcome.Failure; {
				case f == nil:
				case f.Kind == NodeLost:
					for _, node := range f.Nodes {
						delete(pending, node) // it may never answer
					}
				case e.outcome.Size == 0:
					stop(f) // it may not have reached the hub
				}
			default:
				delete(pending, e.node)
				rank := e.node
				if len(l.job.Hosts) == 0 {
					rank = max(0, l.job.NodeRank)
				}
				stop(nodeLost(rank, l.agents[e.node].host.Name, e.lost))
				outcome.Failure = cmp.Or(outcome.Failure, cause)
			}
		}
	}
	if len(outcome.Ranks) == 0 {
		outcome.Failure = cmp.Or(outcome.Failure, cause)
	}
	return outcome
}

// add merges one node's outcome into the job's.
func (o *Outcome) add(node Outcome) {
	o.Failure = cmp.Or(o.Failure, node.Failure)
	o.Size, o.Restarts = max(o.Size, node.Size), max(o.Restarts, node.Restarts)
	o.Ranks = append(o.Ranks, node.Ranks...)
	slices.SortFunc(o.Ranks, func(a, b Exit) int { return a.Rank - b.Rank })
}

func (l *launcher) tell(nodes map[int]bool, o request) {
	for node := range nodes {
		l.agents[node].tell(o)
	}
}

// assign gives an agent its part of the job, and starts listening to it.
func (l *launcher) assign(node int, master *listening, events chan<- agentEvent) {
	a := l.agents[node]
	part := assignment{Job: l.job, Host: a.host.Name, Remote: a.remote, OneHost: l.job.Nodes == 1, Quiet: node > 0}
	if len(l.job.Hosts) > 0 {
		part.Job.Hosts, part.Job.NodeRank = nil, node
		part.OneHost = !slices.ContainsFunc(l.agents, func(a *agentConn) bool { return a.remote })
		part.Dir, _ = os.Getwd() // without one, remote ranks start at home
	}
	if node == 0 && len(l.agents) > 1 {
		part.Job.JoinTimeout += dialTimeout // a host that cannot reach it says why first
	}
	if a.host.Slots > 0 {
		part.Job.Procs = Procs{N: a.host.Slots}
	}
	if master != nil {
		part.Job.MasterPort = master.Port
		if l.job.MasterAddr == "" && (a.remote || l.agents[0].remote) {
			part.Masters = master.Addrs
		}
	}
	a.assign(part)
	go l.listen(node, events)
}

// listen passes on an agent's reports, up to its last.
func (l *launcher) listen(node int, events chan<- agentEvent) {
	a := l.agents[node]
	var groups []int
	for {
		r, err := a.reports.next()
		switch {
		case err != nil:
			if !a.remote {
				procgroup.KillGroups(groups) // the agent no longer can
			}
			events <- agentEvent{node: node, lost: a.explain(err).Error()}
			return
		case r.Outcome != nil:
			events <- agentEvent{node: node, outcome: r.Outcome}
			return
		case r.Listening != nil:
			events <- agentEvent{node: node, listening: r.Listening}
		case r.Approach != nil:
			l.mu.Lock()
			l.approaches[node] = *r.Approach
			l.mu.Unlock()
		case r.Output != nil || r.Notice != "":
			l.callHook(a, r)
		default:
			groups = r.Groups
		}
	}
}

func (l *launcher) callHook(from *agentConn, r event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case from.closed.Load():
	case r.Output != nil && l.hooks.Output != nil:
		l.hooks.Output(*r.Output)
	case r.Notice != "" && l.hooks.Notice != nil:
		l.hooks.Notice(r.Notice)
	}
}

// notify is signal.Notify, except that it leaves nohup in force.
func notify(c chan<- os.Signal, signals ...syscall.Signal) {
	for _, sig := range signals {
		if sig != syscall.SIGHUP || !signal.Ignored(sig) {
			signal.Notify(c, sig)
		}
	}
}

func hostname() string {
	name, _ := os.Hostname()
	return cmp.Or(name, "localhost")
}

func randomID() string { return strings.ToLower(rand.Text()) }
