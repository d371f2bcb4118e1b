// Package procgroup starts processes, and sees to it that neither they nor their
// descendants stay behind.
//
// It takes over the calling process: it reaps every child, and on Linux adopts
// every orphaned descendant. So it belongs in a process that does nothing else
// with children, and all calls must come from one goroutine.
package procgroup

import (
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"time"
)

// KillTimeout is how long a killed process is waited for. One that is stuck in
// a driver or a dead file system never goes.
const KillTimeout = 10 * time.Second

const (
	// Descendants that outlive all of a crew, such as a tee, get settleTime to
	// end by themselves, then SIGTERM, and SIGKILL after strayTimeout.
	settleTime   = 100 * time.Millisecond
	strayTimeout = 2 * time.Second
	pollInterval = 10 * time.Millisecond // where no signal tells of a change
)

// wake receives when a child has ended or a timer is due.
var wake = make(chan os.Signal, 1)

var setUp = sync.OnceFunc(func() {
	// Parent-death signals and CPU affinity belong to the forking thread.
	runtime.LockOSThread()
	signal.Notify(wake, syscall.SIGCHLD)
	adoptOrphans()
	rename("allsum-agent")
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
	Stopped bool           // the crew had signalled it
}

// A Supervisor is a set of processes that are started together and ended together.
// Each leads a process group of its own.
type Supervisor struct {
	stopTimeout time.Duration
	groups      []int       // all that were started
	running     map[int]int // pid to index
	sent        map[syscall.Signal]bool
	termed      map[int]bool // the groups that were sent SIGTERM

	// What is due when; zero if it is not.
	termAt, settleAt, killAt time.Time
	settled                  bool
	timer                    *time.Timer
}

// NewSupervisor returns an empty crew, whose processes get stopTimeout between the
// first signal and SIGKILL.
func NewSupervisor(stopTimeout time.Duration) *Supervisor {
	setUp()
	c := &Supervisor{stopTimeout: stopTimeout, running: map[int]int{}, sent: map[syscall.Signal]bool{}, termed: map[int]bool{}}
	c.timer = time.AfterFunc(pollInterval, func() {
		select {
		case wake <- syscall.SIGALRM:
		default:
		}
	})
	return c
}

// Start adds a process, and returns its id.
func (c *Supervisor) Start(p Process) (int, error) {
	attr := &syscall.ProcAttr{Env: p.Env, Sys: sysProcAttr()}
	for _, f := range p.Files {
		attr.Files = append(attr.Files, f.Fd())
	}
	pid, err := onCPUs(p.CPUs, func() (int, error) { return syscall.ForkExec(p.Path, p.Argv, attr) })
	runtime.KeepAlive(p.Files)
	if err != nil {
		return 0, err
	}
	c.running[pid] = len(c.groups)
	c.groups = append(c.groups, pid)
	return pid, nil
}

// Stop sends sig to every process's group, once, and SIGKILL in due course.
// With a grace period it sends SIGTERM instead, after that time.
func (c *Supervisor) Stop(sig syscall.Signal, grace time.Duration) {
	switch {
	case grace == 0:
		c.signal(sig)
	case c.termAt.IsZero() && len(c.sent) == 0:
		c.termAt = time.Now().Add(grace)
	}
}

// Kill makes the next Poll kill all processes and their descendants.
func (c *Supervisor) Kill() {
	if !c.sent[syscall.SIGKILL] {
		c.killAt = time.Now()
	}
}

// Wake receives when Poll may have something to do.
func (c *Supervisor) Wake() <-chan os.Signal { return wake }

// Poll sends the signals that are due. It returns the processes that have ended
// since the last call, and whether they and their descendants are all gone.
// Call it after every other method, and whenever Wake receives.
func (c *Supervisor) Poll() (ended []Exit, over bool) {
	ended = c.reap()
	now := time.Now()
	due := func(t time.Time) bool { return !t.IsZero() && !now.Before(t) }
	if len(c.running) == 0 {
		if !anyDescendant(c.groups) {
			c.timer.Stop()
			return ended, true
		}
		if c.settleAt.IsZero() {
			c.settleAt = now.Add(settleTime)
		}
	}
	if due(c.termAt) {
		c.signal(syscall.SIGTERM)
	}
	if due(c.settleAt) && !c.settled {
		c.settled = true
		c.stopStrays(now)
	}
	if due(c.killAt) {
		c.signal(syscall.SIGKILL)
		for _, d := range descendants(c.groups) {
			_ = syscall.Kill(d.pid, syscall.SIGKILL)
		}
		if due(c.killAt.Add(KillTimeout)) {
			for _, index := range c.running {
				ended = append(ended, Exit{index, 128 + int(syscall.SIGKILL), syscall.SIGKILL, true})
			}
			return ended, true
		}
	}
	if !c.termAt.IsZero() || !c.settleAt.IsZero() || !c.killAt.IsZero() {
		c.timer.Reset(pollInterval)
	}
	return ended, false
}

func (c *Supervisor) reap() (ended []Exit) {
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return ended
		}
		index, ours := c.running[pid]
		if !ours {
			continue // an adopted orphan
		}
		delete(c.running, pid)
		e := Exit{Index: index, Code: status.ExitStatus(), Stopped: len(c.sent) > 0}
		if status.Signaled() {
			e.Code, e.Signal = 128+int(status.Signal()), status.Signal()
		}
		ended = append(ended, e)
	}
}

// signal reaches only the groups whose leader is not reaped yet, as the number
// of any other may have been reused. stopStrays sees to the rest.
func (c *Supervisor) signal(sig syscall.Signal) {
	c.termAt = time.Time{}
	if c.sent[sig] {
		return
	}
	c.sent[sig] = true
	if c.killAt.IsZero() {
		c.killAt = time.Now().Add(c.stopTimeout)
	}
	for pid := range c.running {
		c.termed[pid] = c.termed[pid] || sig == syscall.SIGTERM
		_ = syscall.Kill(-pid, sig)
		_ = syscall.Kill(-pid, syscall.SIGCONT) // a suspended process could not act on it
	}
}

// stopStrays sends SIGTERM to the descendants that have not had it. Those that
// have keep their full time: one may be saving its state behind a shell
// script that died at once.
func (c *Supervisor) stopStrays(now time.Time) {
	patient := false
	for _, d := range descendants(c.groups) {
		if c.termed[d.group] {
			patient = true
		} else {
			_ = syscall.Kill(d.pid, syscall.SIGTERM)
		}
	}
	if soon := now.Add(min(strayTimeout, c.stopTimeout)); c.killAt.IsZero() || !patient && soon.Before(c.killAt) {
		c.killAt = soon
	}
}

// A descendant is a process that stems from the crew.
type descendant struct {
	pid   int // as kill takes it
	group int
}

// KillGroups kills process groups, for a caller whose keeper has died.
func KillGroups(groups []int) {
	for _, group := range groups {
		_ = syscall.Kill(-group, syscall.SIGKILL)
	}
}
