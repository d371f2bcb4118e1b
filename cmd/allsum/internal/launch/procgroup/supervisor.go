// Package procgroup starts processes, and makes sure that neither they nor their
// descendants stay behind.
//
// It takes over the calling process: it reaps every child, and on Linux adopts
// every orphaned descendant. So it belongs in a process that does nothing else
// with children, and all calls must come from one goroutine.
package procgroup

import (
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/internal/awake"
)

// KillTimeout is how long a killed process is waited for. One that is stuck in
// a driver or a dead file system never goes.
const KillTimeout = 10 * time.Second

const (
	// Leftovers are descendants that outlive all started processes, such as a tee.
	// They get settleTime to end by themselves, then SIGTERM, and SIGKILL after leftoverTimeout.
	settleTime      = 100 * time.Millisecond
	leftoverTimeout = 2 * time.Second
	pollInterval    = 10 * time.Millisecond // where no signal tells of a change
)

// wake receives when a child has ended or a timer is due.
var wake = make(chan os.Signal, 1)

var setUp = sync.OnceFunc(func() {
	// Parent-death signals and CPU affinity belong to the forking thread.
	runtime.LockOSThread()
	signal.Notify(wake, syscall.SIGCHLD)
	adoptOrphans()
	setProcessName("allsum-agent")
})

// A Process is something to start.
type Process struct {
	Path  string
	Argv  []string
	Env   []string
	Files []*os.File // standard input, output and error
	CPUs  []int      // nil: wherever the caller may run
}

// An Exit is how a process ended.
type Exit struct {
	Index   int            // in the order of Start
	Code    int            // 128 + n for signal n
	Signal  syscall.Signal // zero if it exited
	Stopped bool           // the supervisor had signalled it
}

// A Supervisor starts a set of processes, and ends them together. Each of them
// leads a process group of its own.
type Supervisor struct {
	stopTimeout time.Duration
	groups      []int       // of all processes that were started
	running     map[int]int // pid to index
	sent        map[syscall.Signal]bool
	gotTerm     map[int]bool // the groups that were sent SIGTERM

	// When SIGTERM, stopLeftovers and SIGKILL are due, by awake.Now; zero if they are not.
	termAt, settleAt, killAt time.Time
	settled                  bool // stopLeftovers has run
	timer                    *time.Timer
}

// NewSupervisor returns a supervisor whose processes get stopTimeout between the
// first signal and SIGKILL.
func NewSupervisor(stopTimeout time.Duration) *Supervisor {
	setUp()
	s := &Supervisor{stopTimeout: stopTimeout, running: map[int]int{}, sent: map[syscall.Signal]bool{}, gotTerm: map[int]bool{}}
	s.timer = time.AfterFunc(pollInterval, func() {
		select {
		case wake <- syscall.SIGALRM:
		default:
		}
	})
	return s
}

// Start adds a process, and returns its id.
func (s *Supervisor) Start(p Process) (int, error) {
	attr := &syscall.ProcAttr{Env: p.Env, Sys: sysProcAttr()}
	for _, f := range p.Files {
		attr.Files = append(attr.Files, f.Fd())
	}
	pid, err := onCPUs(p.CPUs, func() (int, error) { return syscall.ForkExec(p.Path, p.Argv, attr) })
	runtime.KeepAlive(p.Files)
	if err != nil {
		return 0, err
	}
	s.running[pid] = len(s.groups)
	s.groups = append(s.groups, pid)
	return pid, nil
}

// Stop sends sig to every process's group, once, and SIGKILL in due course.
// With a grace period it sends SIGTERM instead, after that time.
func (s *Supervisor) Stop(sig syscall.Signal, grace time.Duration) {
	switch {
	case grace == 0:
		s.signal(sig)
	case s.termAt.IsZero() && len(s.sent) == 0:
		s.termAt = awake.Now().Add(grace)
	}
}

// Kill makes the next Poll kill all processes and their descendants.
func (s *Supervisor) Kill() {
	if !s.sent[syscall.SIGKILL] {
		s.killAt = awake.Now()
	}
}

// Wake receives when Poll may have something to do.
func (s *Supervisor) Wake() <-chan os.Signal { return wake }

// Poll sends the signals that are due. It returns the processes that have ended
// since the last call, and whether they and their descendants are all gone.
// Call it after every other method, and whenever Wake receives.
func (s *Supervisor) Poll() (ended []Exit, allGone bool) {
	ended = s.reap()
	now := awake.Now()
	due := func(t time.Time) bool { return !t.IsZero() && !now.Before(t) }
	if len(s.running) == 0 {
		if !anyDescendant(s.groups) {
			s.timer.Stop()
			return ended, true
		}
		if s.settleAt.IsZero() {
			s.settleAt = now.Add(settleTime)
		}
	}
	if due(s.termAt) {
		s.signal(syscall.SIGTERM)
	}
	if due(s.settleAt) && !s.settled {
		s.settled = true
		s.stopLeftovers(now)
	}
	if due(s.killAt) {
		s.signal(syscall.SIGKILL)
		for _, d := range descendants(s.groups) {
			_ = syscall.Kill(d.pid, syscall.SIGKILL)
		}
		if due(s.killAt.Add(KillTimeout)) {
			for _, index := range s.running {
				ended = append(ended, Exit{Index: index, Code: 128 + int(syscall.SIGKILL), Signal: syscall.SIGKILL, Stopped: true})
			}
			return ended, true
		}
	}
	if !s.termAt.IsZero() || !s.settleAt.IsZero() || !s.killAt.IsZero() {
		s.timer.Reset(pollInterval)
	}
	return ended, false
}

func (s *Supervisor) reap() (ended []Exit) {
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return ended
		}
		index, ours := s.running[pid]
		if !ours {
			continue // an adopted orphan
		}
		delete(s.running, pid)
		e := Exit{Index: index, Code: status.ExitStatus(), Stopped: len(s.sent) > 0}
		if status.Signaled() {
			e.Signal = status.Signal()
			e.Code = 128 + int(e.Signal)
		}
		ended = append(ended, e)
	}
}

// signal reaches only the groups whose leader is not reaped yet, as the number
// of any other may have been reused. stopLeftovers handles the rest.
func (s *Supervisor) signal(sig syscall.Signal) {
	s.termAt = time.Time{}
	if s.sent[sig] {
		return
	}
	s.sent[sig] = true
	if s.killAt.IsZero() {
		s.killAt = awake.Now().Add(s.stopTimeout)
	}
	for pid := range s.running {
		s.gotTerm[pid] = s.gotTerm[pid] || sig == syscall.SIGTERM
		_ = syscall.Kill(-pid, sig)
		_ = syscall.Kill(-pid, syscall.SIGCONT) // a suspended process could not act on it
	}
}

// stopLeftovers sends SIGTERM to the descendants that have not had it. Those that
// have keep their full time: one may be saving its state behind a shell
// script that died at once.
func (s *Supervisor) stopLeftovers(now time.Time) {
	someGotTerm := false
	for _, d := range descendants(s.groups) {
		if s.gotTerm[d.group] {
			someGotTerm = true
		} else {
			_ = syscall.Kill(d.pid, syscall.SIGTERM)
		}
	}
	soon := now.Add(min(leftoverTimeout, s.stopTimeout))
	if s.killAt.IsZero() || !someGotTerm && soon.Before(s.killAt) {
		s.killAt = soon
	}
}

// A descendant is a process that stems from those of a Supervisor.
type descendant struct {
	pid   int // as kill takes it
	group int
}

// KillGroups kills process groups, for a caller whose supervising process has died.
func KillGroups(groups []int) {
	for _, group := range groups {
		_ = syscall.Kill(-group, syscall.SIGKILL)
	}
}

// Guard runs a program that has a Supervisor of its own, and passes signals on to it.
// If that fails or is killed, Guard kills the processes that it leaves. Like a
// Supervisor, it takes over the calling process.
func Guard(cmd *exec.Cmd, signals <-chan os.Signal) error {
	orphans := NewSupervisor(0)
	setProcessName("allsum-guard")
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() {
		for sig := range signals {
			_ = cmd.Process.Signal(sig) // it may have ended
		}
	}()
	err := cmd.Wait()
	if err == nil {
		return nil
	}
	orphans.Kill()
	for {
		if _, allGone := orphans.Poll(); allGone {
			return err
		}
		<-orphans.Wake()
	}
}
