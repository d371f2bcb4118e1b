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
)

// Run starts a job and returns when all its ranks, on every node, have ended.
// It prints nothing. The binary must call [Agent] first thing in main.
//
// While it runs it catches job.Signals: the first is forwarded to all ranks,
// which then have job.StopTimeout to finish, and a second SIGINT kills them.
// The end of ctx counts as SIGTERM. SIGUSR1, SIGUSR2, SIGALRM and SIGXCPU, unless they
// are among those signals, go to the ranks that catch them, and end nothing.
func Run(ctx context.Context, job Job, hooks Hooks) Outcome {
	job = job.withDefaults()
	s := session{hooks: newHookCaller(hooks), host: hostname(), signals: make(chan os.Signal, 4), userSignals: make(chan os.Signal, 4)}
	notify(s.signals, job.Signals...)
	defer signal.Stop(s.signals)
	notify(s.userSignals, job.userSignals()...)
	defer signal.Stop(s.userSignals)

	var outcome Outcome
	for next := (&launcher{session: s, job: job}); next != nil; next = next.withNewMaster(&outcome) {
		outcome = next.run(ctx)
	}
	s.hooks.finish(&outcome, max(job.StopTimeout, stdoutPatience), s.signals)
	return outcome
}

// A session is what lasts for a whole call to Run.
type session struct {
	hooks       *hookCaller
	host        string
	signals     chan os.Signal // that end the job
	userSignals chan os.Signal
}

func (l *launcher) run(ctx context.Context) Outcome {
	hosts := l.job.Hosts
	if len(hosts) == 0 {
		hosts = []hostfile.Host{{Name: l.host}}
	}
	defer l.closeAgents()
	f := l.startAgents(ctx, hosts)
	if f != nil && !l.goOnWithoutFailedHosts(f) {
		return Outcome{Failure: f, Restarts: l.history.Restarts, Master: len(l.job.Hosts) > 0, History: l.history}
	}
	outcome := l.supervise(ctx)
	outcome.History = l.history
	return outcome
}

// A launcher runs a job for as long as that has one master. It numbers the nodes as their agents.
type launcher struct {
	session
	job       Job
	inherited History      // from the masters before
	history   History      // as the master last told it
	agents    []*agentConn // one for each host; nil where it did not start
	events    chan nodeEvent
	returned  chan struct{} // closed when supervise returns

	// Only the goroutine in supervise uses the rest.
	pending   map[int]bool // the nodes that have their assignment, and owe an outcome
	env       []string     // what the launcher adds to the job's
	dials     []dialStatus // by node
	master    listening
	outcome   Outcome
	cause     *Failure // the launcher's own reason to stop
	verdict   *Outcome // of a node that has got the master's verdict, in a job that is not elastic
	losses    hostLosses
	stoppedAt time.Time
	giveUp    <-chan time.Time // ends the wait for the pending nodes
}

// isLocal reports whether a host needs no ssh. With a port, localhost may be a container.
func (l *launcher) isLocal(host hostfile.Host) bool {
	return host.Port == 0 && (host.Name == l.host || isLoopback(host.Name))
}

// startAgents starts an agent on every host.
func (l *launcher) startAgents(ctx context.Context, hosts []hostfile.Host) *Failure {
	needsSSH := slices.ContainsFunc(hosts, func(h hostfile.Host) bool { return !l.isLocal(h) })
	if _, err := findProgram(l.job.SSH[0]); err != nil && needsSSH { // no host of the job is at fault
		f := failf(NoStart, "", "cannot run ssh on %s: %v", l.host, err)
		f.Fix = "install an ssh client, or name one with --ssh"
		return f
	}
	startCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	self := sync.OnceValues(describeSelf)
	start := func(host hostfile.Host) (*agentConn, error) {
		if l.isLocal(host) {
			return startAgent(startCtx, host, nil, l.hooks.Stdin)
		}
		binary, err := self()
		if err != nil {
			return nil, err
		}
		return startAgent(startCtx, host, binary.overSSH(l.job, host), nil)
	}

	const maxAtOnce = 32
	l.agents = make([]*agentConn, len(hosts))
	errs := make([]error, len(hosts))
	semaphore := make(chan struct{}, maxAtOnce)
	var starting sync.WaitGroup
	for i, host := range hosts {
		starting.Go(func() {
			semaphore <- struct{}{}
			l.agents[i], errs[i] = start(host)
			<-semaphore
		})
	}
	done := make(chan struct{})
	go func() {
		starting.Wait()
		close(done)
	}()
	select {
	case sig := <-l.signals:
		cancel()
		<-done
		return interrupted(l.host, sig.(syscall.Signal))
	case <-done:
	}
	if ctx.Err() != nil {
		return l.canceled(ctx)
	}
	return startFailure(hosts, errs, l.job.SSH)
}

func (l *launcher) closeAgents() {
	var closing sync.WaitGroup
	for _, a := range l.agents {
		if a != nil {
			closing.Go(a.close)
		}
	}
	closing.Wait()
}

// canceled returns the failure of a job whose context has ended.
func (l *launcher) canceled(ctx context.Context) *Failure {
	f := interrupted(l.host, syscall.SIGTERM)
	f.Text = fmt.Sprintf("the launcher on %s gave up: %v", l.host, context.Cause(ctx))
	return f
}

// startFailure names the hosts whose agents did not start, if any.
func startFailure(hosts []hostfile.Host, errs []error, ssh []string) *Failure {
	const maxExplained = 5
	f := failf(NoStart, "", "")
	var reasons, logins []string
	for i, err := range errs {
		if err == nil {
			continue
		}
		f.Hosts = append(f.Hosts, hosts[i].Name)
		f.Nodes = append(f.Nodes, i)
		if _, ok := errors.AsType[sshError](err); ok {
			logins = append(logins, fmt.Sprintf("`%s %s true`", strings.Join(sshCommand(ssh, hosts[i]), " "), hosts[i].Name))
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
	if len(logins) > maxExplained {
		logins = append(logins[:maxExplained], "the same for the other hosts")
	}
	if len(logins) > 0 {
		f.Fix = strings.Join(logins, " and ") + " must work without a prompt"
	}
	f.Text = strings.Join(reasons, "\n  ")
	return f
}

// notify is signal.Notify, except that SIGHUP stays ignored under nohup.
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
