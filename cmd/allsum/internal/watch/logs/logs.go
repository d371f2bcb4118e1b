// Package logs reads what a PyTorch job has printed: its ranks' errors, NCCL's messages,
// and what launchers say of how the ranks ended.
//
// A line seldom says all about the process that it is from. This package keeps apart
// what has different origins. Package explain works out which of them are the same rank.
package logs

import (
	"bytes"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
)

// Unknown is the value of a rank, or of a task's number, that a log does not give.
const Unknown = -1

// DefaultGroup is PyTorch's name for the group of all ranks.
const DefaultGroup = "0"

// A Log is what one file says. If the job was restarted, it is about the last attempt that failed.
type Log struct {
	Processes []*Process
	Restarts  int               // before that attempt
	Verdict   *report.Finding   // that allsum run has printed on the live job
	Warned    []*report.Finding // its first warnings
	Scheduler string            // Slurm's words for why it ended the job, or a process in it
	Caught    bool              // some rank has caught and printed an error that points to another
	Folded    bool              // Ray has left out lines that several ranks printed alike
}

// An Output is one of the streams that a scheduler has merged into a file. It is a
// rank's, or that of a launcher and all its ranks.
type Output struct {
	Name string // of a pod or of a Ray actor
	Task int    // the number that srun or mpirun gave it
}

// noOutput is the Output of a line without a scheduler's prefix.
var noOutput = Output{Task: Unknown}

// An Origin is what a line says of the process that printed it, or that it is about.
type Origin struct {
	Output
	Rank      int // in the job
	LocalRank int
	Host      string
	PID       int
}

// origin returns the Origin of a line that says no more than its output.
func (o Output) origin() Origin { return Origin{Output: o, Rank: Unknown, LocalRank: Unknown} }

// A Process is what the lines of one origin say.
type Process struct {
	Origin
	Launched  bool // a launcher reports on it, so its output may be that of several ranks
	WorldSize int  // of its largest group that NCCL or Gloo has logged; the job is no smaller
	NCCLRank  int  // its rank in that group, or Unknown

	Error    *judge.Error
	Weight   Weight   // of Error
	Warnings []string // NCCL's first few
	Work     []Work
	Exit     *judge.Exit

	part   int // of its output
	errors errorReader
}

// NewProcess returns a Process of which nothing is known.
func NewProcess() *Process { return &Process{Origin: noOutput.origin(), NCCLRank: Unknown} }

// Work is what PyTorch's NCCL watchdog says of a rank in one group.
type Work struct {
	Group       string // its name, such as "0"; empty if the log does not give it
	Description string // such as "default_pg"
	GroupRank   int

	Enqueued, Completed uint64 // the numbers of the last such collectives

	Failed uint64     // the number of the call that timed out or failed, or 0
	Call   judge.Call // that call
}

// LastError returns the first cause of a rank's end: its Python exception, or a fatal
// error of native code. The output is the end of that one rank's stderr. Without such
// an error, it returns nil.
func LastError(output []byte) *judge.Error { return readRank(output).Error }

// Warnings returns the first few distinct warnings of NCCL in one rank's output.
func Warnings(output []byte) []string { return readRank(output).Warnings }

func readRank(output []byte) *Process {
	s := newScanner()
	s.only = new(Process)
	_ = s.scan(bytes.NewReader(output)) // reading from memory cannot fail
	return s.only
}
