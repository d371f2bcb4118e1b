package launch

import (
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/internal/job/fault"
)

// A Failure is a launcher's verdict on a job, with what it knows of the processes.
// Its Reason is:
//
//   - fault.Died if a rank exited with an error, or was killed;
//   - fault.Canceled if a launcher got a signal, or its context ended;
//   - otherwise [Failed] or a more exact one, and its Code is one of those below.
type Failure struct {
	fault.Fault
	ExitCode int            // see Outcome.ExitCode
	Exit     Exit           // of the rank that died
	Signal   syscall.Signal // that canceled the job
	Nodes    []int          // that were lost, or never came
}

// Failed is the reason for a failure of the launch itself.
const Failed fault.Reason = "job.launch"

// How a launch fails.
const (
	NodeLost fault.Code = "node-lost" // a node's launcher, agent or network went away
	NoJoin   fault.Code = "no-join"   // the nodes did not meet, or disagree
	NoStart  fault.Code = "no-start"  // ssh failed, or the program cannot be started
)

// newFailure blames host, unless that is empty.
func newFailure(reason fault.Reason, host, text string) *Failure {
	f := &Failure{Fault: fault.Fault{Reason: reason, Text: text}, ExitCode: 1}
	if host != "" {
		f.Hosts = []string{host}
	}
	return f
}

// failf returns a failure of the launch itself.
func failf(code fault.Code, host, format string, args ...any) *Failure {
	f := newFailure(Failed, host, fmt.Sprintf(format, args...))
	f.Code = code
	return f
}

func nodeLost(node int, host, why string) *Failure {
	f := failf(NodeLost, host, "lost node %d (%s): %s", node, host, why)
	f.Nodes = []int{node}
	return f
}

func rankDied(e Exit) *Failure {
	how := fmt.Sprintf("exited with code %d", e.Code)
	if e.Signal != 0 {
		how = "was killed by " + signalName(e.Signal)
	}
	f := newFailure(fault.Died, e.Host, fmt.Sprintf("rank %d on %s (local rank %d, pid %d) %s", e.Rank, e.Host, e.LocalRank, e.PID, how))
	f.Culprits = []int{e.Rank}
	f.ExitCode = e.Code
	f.Exit = e
	return f
}

// completeExit adds a rank's last lines to the failure that announced its death.
// They are known only later, once all its output is read. Either may be nil.
func (f *Failure) completeExit(e *Exit) {
	if f != nil && e != nil && f.Reason == fault.Died && f.Exit.Rank == e.Rank {
		f.Exit = *e
	}
}

func interrupted(host string, sig syscall.Signal) *Failure {
	f := newFailure(fault.Canceled, host, fmt.Sprintf("the launcher on %s got %s", host, signalName(sig)))
	f.ExitCode = 128 + int(sig)
	f.Signal = sig
	return f
}

func signalName(sig syscall.Signal) string {
	if name := unix.SignalName(sig); name != "" {
		return name
	}
	return fmt.Sprintf("signal %d", int(sig))
}
