package launch

import (
	"encoding/gob"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/procgroup"
)

const (
	agentArg = "__agent"
	guardArg = "__guard" // also in bootstrap.sh
	stdinArg = "stdin"   // descriptor 3 is the ranks' standard input
)

// Agent returns at once, unless [Run] started this process as an agent: then it
// does that work, and exits. Call it first in main, or in TestMain.
// It calls countGPUs only if the job's Procs ask for GPUs.
func Agent(countGPUs func() (int, error)) {
	var err error
	switch {
	case len(os.Args) > 1 && os.Args[1] == agentArg:
		err = serveLauncher(countGPUs)
	case len(os.Args) > 1 && os.Args[1] == guardArg:
		err = guardAgent()
	default:
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "allsum agent:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// guardAgent stands above an agent behind ssh, where no launcher could end what
// the ranks leave if the agent is killed.
func guardAgent() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	agent := exec.Command(self, agentArg)
	agent.Stdin, agent.Stdout, agent.Stderr = os.Stdin, os.Stdout, os.Stderr
	signals := make(chan os.Signal, 4)
	notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT)
	return procgroup.Guard(agent, signals)
}

func serveLauncher(countGPUs func() (int, error)) error {
	// A write to a launcher that has died must fail, and not end the agent.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	stdin, err := ranksStdin()
	if err != nil {
		return err
	}
	up := &launcherConn{
		encoder: gob.NewEncoder(os.Stdout), reports: make(chan event, 16), flushed: make(chan struct{}),
		stops: make(chan *Failure, 4), kill: make(chan struct{}), gone: make(chan struct{}),
	}
	if err := up.encoder.Encode(event{Protocol: protocol}); err != nil {
		return err
	}
	orders := newControlReader[request](os.Stdin)
	first, err := orders.next()
	if err != nil || first.Assign == nil {
		return nil // the launcher gave up before the job began
	}
	part := *first.Assign
	if part.Remote {
		_ = os.Chdir(part.Dir) // a host without that directory stays at home
	}
	for _, entry := range part.Job.Env {
		name, value, _ := strings.Cut(entry, "=")
		if err := os.Setenv(name, value); err != nil {
			return fmt.Errorf("variable %q: %w", name, err)
		}
	}
	// A scheduler may signal every process of a job, or only this one.
	signals := make(chan os.Signal, 1)
	notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	notify(signals, part.Job.Signals...)
	go func() { up.stop(interrupted(part.Host, (<-signals).(syscall.Signal))) }()
	go up.readOrders(orders, part)
	go up.writeReports()

	outcome := runNode(part, up, stdin, countGPUs)
	up.send(event{Outcome: &outcome})
	select {
	case <-up.flushed:
	case <-up.gone:
	}
	return nil
}

func ranksStdin() (*os.File, error) {
	if len(os.Args) < 3 || os.Args[2] != stdinArg {
		return os.Open(os.DevNull)
	}
	syscall.CloseOnExec(3)
	return os.NewFile(3, "stdin"), nil
}

// An launcherConn is an agent's connection to its launcher.
type launcherConn struct {
	encoder *gob.Encoder
	reports chan event
	flushed chan struct{} // closed once the outcome is written

	stops chan *Failure // reasons to end the job
	kill  chan struct{} // closed when ranks are to be killed without waiting
	gone  chan struct{} // closed when the launcher is; so is kill

	killOnce, goneOnce sync.Once
}

// send waits while the launcher is slow to read.
func (u *launcherConn) send(r event) {
	select {
	case u.reports <- r:
	case <-u.gone:
	}
}

func (u *launcherConn) notice(text string) { u.send(event{Notice: text}) }

func (u *launcherConn) stop(f *Failure) {
	select {
	case u.stops <- f:
	default: // it has reasons enough
	}
}

func (u *launcherConn) writeReports() {
	for r := range u.reports {
		_ = u.encoder.Encode(r) // readOrders notices a dead launcher
		if r.Outcome != nil {
			close(u.flushed)
			return
		}
	}
}

func (u *launcherConn) readOrders(orders *controlReader[request], part assignment) {
	kill := func() { u.killOnce.Do(func() { close(u.kill) }) }
	lose := func(why string) {
		u.goneOnce.Do(func() {
			u.stop(nodeLost(max(0, part.Job.NodeRank), part.Host, why))
			kill()
			close(u.gone)
		})
	}
	// Behind ssh, a network that drops packets closes nothing.
	watchdog := time.AfterFunc(part.Job.Silence, func() {
		if part.Remote {
			lose(fmt.Sprintf("it heard nothing from its launcher for %v", part.Job.Silence))
		}
	})
	for {
		o, err := orders.next()
		watchdog.Reset(part.Job.Silence)
		switch {
		case err != nil && part.Remote:
			lose("its ssh connection closed")
			return
		case err != nil:
			lose("its launcher was killed")
			return
		case o.Stop != nil:
			u.stop(o.Stop)
		case o.Kill:
			kill()
		}
	}
}
