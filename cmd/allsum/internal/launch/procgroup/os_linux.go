package procgroup

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func adoptOrphans() {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // refused in some sandboxes; process groups still work
}

// setProcessName lets this process survive `killall -9 allsum`, to clean up.
func setProcessName(name string) { _ = os.WriteFile("/proc/self/comm", []byte(name), 0) }

// The processes stay in the supervisor's session. Linux may schedule each session as a
// group, and ranks that share a core could then not yield it to each other.
func sysProcAttr() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// anyDescendant needs no search: a subreaper with descendants has children.
func anyDescendant([]int) bool {
	err := unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil)
	return !errors.Is(err, unix.ECHILD)
}

func descendants([]int) []descendant {
	var found []descendant
	tree := ReadTree()
	for queue := tree[os.Getpid()]; len(queue) > 0; queue = queue[1:] {
		p := queue[0]
		found = append(found, descendant{p.PID, p.Group})
		queue = append(queue, tree[p.PID]...)
		delete(tree, p.PID)
	}
	return found
}

func allowedCPUs() ([]int, error) {
	var set unix.CPUSet
	if err := unix.SchedGetaffinity(0, &set); err != nil {
		return nil, fmt.Errorf("reading CPU affinity: %w", err)
	}
	var cpus []int
	for cpu := 0; len(cpus) < set.Count(); cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus, nil
}

// onCPUs forks with this thread bound to cpus, so that the child is bound from its
// first instruction.
func onCPUs(cpus []int, fork func() (int, error)) (int, error) {
	if cpus == nil {
		return fork()
	}
	var before, set unix.CPUSet
	for _, cpu := range cpus {
		set.Set(cpu)
	}
	if err := errors.Join(unix.SchedGetaffinity(0, &before), unix.SchedSetaffinity(0, &set)); err != nil {
		return 0, fmt.Errorf("binding to CPUs %v: %w", cpus, err)
	}
	pid, err := fork()
	_ = unix.SchedSetaffinity(0, &before) // it had this set a moment ago
	return pid, err
}
