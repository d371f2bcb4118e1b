package launch

import (
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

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
}

// ExitCode is what a launcher exits with: the failed rank's code, 128 + n for
// signal n, 127 or 126 for a program that is missing or cannot run, or else 1.
func (o Outcome) ExitCode() int {
	switch f := o.Failure; {
	case f == nil:
		return 0
	case f.Code < 1 || f.Code > 255: // it came over the network, and must not read as success
		return 1
	}
	return o.Failure.Code
}

// An Exit is how one rank ended.
type Exit struct {
	Rank, LocalRank int
	Host            string
	PID             int
	Code            int            // 128 + n for signal n
	Signal          syscall.Signal // zero if it exited
	Stopped         bool           // the launcher had signalled it
	Stderr          []string       // its last lines, unless Code is 0
	Message         string         // what it wrote to TORCHELASTIC_ERROR_FILE
}

// how completes a sentence about the rank.
func (e Exit) how() string {
	if e.Signal != 0 {
		return "was killed by " + signalName(e.Signal)
	}
	return fmt.Sprintf("exited with code %d", e.Code)
}

// A Failure is a reason to end a job.
type Failure struct {
	Kind    Kind
	Message string   // a sentence that names the culprit
	Code    int      // see Outcome.ExitCode
	Hosts   []string // the culprits, where their names are known
	Nodes   []int    // the culprits, for NodeLost and for nodes that never came

	// For a check's finding, where the cause is one that it has an id or a fix for.
	Reason fault.Reason
	Advice string

	Exit   Exit           // for RankFailed
	Signal syscall.Signal // for Interrupted
}

// Kind tells failures apart.
type Kind int

// The kinds of failure.
const (
	RankFailed  Kind = iota + 1 // a rank exited with an error, or was killed
	Interrupted                 // a launcher got a signal, or its context ended
	NodeLost                    // a node's launcher, agent or network went away
	NoJoin                      // the nodes did not meet, or disagree
	NoStart                     // ssh failed, or the program cannot be started
)

func failf(kind Kind, host, format string, args ...any) *Failure {
	f := &Failure{Kind: kind, Code: 1, Message: fmt.Sprintf(format, args...)}
	if host != "" {
		f.Hosts = []string{host}
	}
	return f
}

func rankFailed(e Exit) *Failure {
	f := failf(RankFailed, e.Host, "rank %d on %s (local rank %d, pid %d) %s", e.Rank, e.Host, e.LocalRank, e.PID, e.how())
	f.Code, f.Exit = e.Code, e
	return f
}

func interrupted(host string, sig syscall.Signal) *Failure {
	f := failf(Interrupted, host, "the launcher on %s got %s", host, signalName(sig))
	f.Code, f.Signal = 128+int(sig), sig
	return f
}

func nodeLost(node int, host, why string) *Failure {
	f := failf(NodeLost, host, "lost node %d (%s): %s", node, host, why)
	f.Nodes = []int{node}
	return f
}

func signalName(sig syscall.Signal) string {
	if name := unix.SignalName(sig); name != "" {
		return name
	}
	return fmt.Sprintf("signal %d", int(sig))
}
