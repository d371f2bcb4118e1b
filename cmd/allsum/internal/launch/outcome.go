package launch

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// An Outcome is how a job ended.
type Outcome struct {
	// Failure is the first thing that went wrong in the last attempt, on any
	// node. It is nil if every rank of the job exited with 0.
	Failure *Failure
	// Ranks are those that this launcher started in the last attempt, in order.
	// The ranks of a lost host are missing.
	Ranks    []Exit
	Size     int // of the whole job; zero if no rank was started
	Restarts int
	Watched  *watch.Result // nil if the job did not start, or its master was lost

	Master  bool    // this launcher has the master's node
	History History // only if it has

	// These are for the launcher, in the outcome of one node.
	Left       bool     // the node did not get the job's verdict
	CutOff     bool     // it has lost the master, and has no reason of its own to leave
	Complaint  *Failure // blames the master that it has lost; nil if the node was frozen, or its own link is down
	ToldToStop *Failure // by its launcher or a signal
}

// ExitCode is what a launcher exits with: the failed rank's code, 128 + n for
// signal n, 127 or 126 for a program that is missing or cannot run, or else 1.
func (o Outcome) ExitCode() int {
	f := o.Failure
	if f == nil {
		return 0
	}
	if f.ExitCode < 1 || f.ExitCode > 255 { // it came over the network, and must not read as success
		return 1
	}
	return f.ExitCode
}

// add merges one node's outcome into the job's.
func (o *Outcome) add(node Outcome) {
	o.Failure = cmp.Or(o.Failure, node.Failure)
	if node.Watched != nil && (o.Watched == nil || node.Watched.Activities != nil) {
		o.Watched = node.Watched
	}
	o.Master = o.Master || node.Master
	o.Size = max(o.Size, node.Size)
	o.Restarts = max(o.Restarts, node.Restarts)
	o.Ranks = append(o.Ranks, node.Ranks...)
	slices.SortFunc(o.Ranks, func(a, b Exit) int { return a.Rank - b.Rank })
}

// An Exit is how one rank ended.
type Exit struct {
	Rank, LocalRank int
	Node            int
	Host            string
	PID             int
	Code            int            // 128 + n for signal n
	Signal          syscall.Signal // zero if it exited
	Stopped         bool           // the launcher had signalled it
	Stderr          []string       // its last lines, unless Code is 0
	Message         string         // what it wrote to TORCHELASTIC_ERROR_FILE
	Fix             string         // if the way in which it was started may be the cause
}

// A Failure is a launcher's verdict on a job, with what it knows of the processes.
// Its Reason is:
//
//   - fault.Died if a rank exited with an error, or was killed;
//   - fault.Canceled if a launcher got a signal, or its context ended;
//   - the id of a finding, if the ranks have waited for too long;
//   - otherwise [Failed] or a more exact one, and its Code is one of those below.
type Failure struct {
	fault.Fault
	ExitCode int            // see Outcome.ExitCode
	Exit     Exit           // of the rank that died
	Signal   syscall.Signal // that canceled the job
	Nodes    []int          // that were lost, could not start, or never came
	WholeJob bool           // it comes from the launcher of all nodes, and so is not the loss of the node that reports it
}

// Failed is the reason for a failure of the launch itself.
const Failed fault.Reason = "job.launch"

// Hung is the Code of a failure by Job.Watch.Hang. Its Reason is the id of the finding.
const Hung fault.Code = "hung"

// Resized is the reason for which an attempt ends when more nodes have come. No job ends for it.
const Resized fault.Reason = "job.resized"

// How a launch fails.
const (
	NodeLost        fault.Code = "node-lost"   // a node's launcher, agent or network went away
	NoJoin          fault.Code = "no-join"     // the nodes did not meet, or disagree
	NoStart         fault.Code = "no-start"    // ssh failed, or the program cannot be started
	FailedPreflight fault.Code = "preflight"   // its Reason is the id of the check's finding
	LostOutput      fault.Code = "lost-output" // the ranks succeeded, but their output could not be written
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
	f := failf(NodeLost, host, "lost a node (%s): %s", host, why)
	if node != OnArrival { // it has its number
		f.Text = fmt.Sprintf("lost node %d (%s): %s", node, host, why)
		f.Nodes = []int{node}
	}
	f.Fix = "see whether " + host + " is up and on the network, and what ended allsum there: the scheduler's log or `dmesg -T` may tell"
	return f
}

// withText returns a copy that has more text at the end of its first line.
func (f *Failure) withText(more string) *Failure {
	longer := *f
	first, rest, _ := strings.Cut(f.Text, "\n")
	longer.Text = strings.TrimSuffix(first+more+"\n"+rest, "\n")
	return &longer
}

func rankDied(e Exit) *Failure {
	how := fmt.Sprintf("exited with code %d", e.Code)
	if e.Signal != 0 {
		how = "was killed by " + signalName(e.Signal)
	}
	text := fmt.Sprintf("rank %d on %s (local rank %d, pid %d) %s", e.Rank, e.Host, e.LocalRank, e.PID, how)
	f := newFailure(fault.Died, e.Host, text)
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
		f.Fix = e.Fix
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
