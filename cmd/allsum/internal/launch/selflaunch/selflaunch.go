// Package selflaunch lets check and bench start their own ranks. Each rank sends its
// events to the launcher as lines of JSON on stdout, with a wire.Writer, and only the
// launcher prints. A rank is no helper of package subproc: its parent is an agent,
// perhaps on another host, which forwards only its output.
package selflaunch

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/wire"
)

// ShutdownTime is how long a job can go on after its first rank has failed.
const ShutdownTime = launch.OwnRanksGrace + launch.OwnRanksStopTimeout

// DefaultProcs is the number of ranks on a node, if the user gave none.
func DefaultProcs(gpus bool) launch.Procs {
	return launch.Procs{GPUs: gpus, CPUs: true, MaxCPUs: 8, Min: 2}
}

// Job describes ranks that run this binary with args. In them, [StartedBy] returns startedBy.
func Job(layout launch.Layout, startedBy string, args []string) launch.Job {
	env := []string{launchedVariable + "=" + startedBy}
	return launch.Job{Layout: layout, Args: args, Env: env, Grace: launch.OwnRanksGrace, StopTimeout: launch.OwnRanksStopTimeout}
}

// A Log shows the launcher's notices, and all that ranks write besides their events.
type Log struct {
	Stderr      io.Writer
	Command     string // begins each notice
	ShowRepeats bool   // show a line although another rank has just said the same

	console launch.Console
	last    []byte // the last line shown, without its time and rank
	lastAt  time.Time
}

// Notice shows a notice.
func (l *Log) Notice(text string) {
	l.console.Stderr = l.Stderr
	l.console.Message(l.Command + ": " + text + "\n")
}

func (l *Log) show(rank int, text []byte) {
	// A rank logs "[time] [rank N] message seq=...", and only the message is compared.
	message := text
	if parts := bytes.SplitN(text, []byte("] "), 3); len(parts) == 3 {
		message, _, _ = bytes.Cut(parts[2], []byte(" seq="))
	}
	repeated := bytes.Equal(message, l.last) && time.Since(l.lastAt) <= 5*time.Second
	if repeated && !l.ShowRepeats {
		return
	}
	l.last = bytes.Clone(message)
	l.lastAt = time.Now()
	l.console.Stderr = l.Stderr
	_ = l.console.Write(launch.Output{Rank: rank, Stream: launch.Stderr, Text: text}) // the result is in the report, not in this log
}

// Run is launch.Run, and calls handle with each of the ranks' events, one at a time.
// A zero Event counts as a line of the log.
func Run[Event comparable](ctx context.Context, job launch.Job, log *Log, handle func(rank int, event Event)) launch.Outcome {
	r := &reader[Event]{log: log, handle: handle, unfinished: map[int][]byte{}}
	output := func(o launch.Output) error {
		r.read(o)
		return nil
	}
	return launch.Run(ctx, job, launch.Hooks{Output: output, Notice: log.Notice})
}

// StartedRank reports whether this launcher started a rank.
func StartedRank(o launch.Outcome, rank int) bool {
	return slices.ContainsFunc(o.Ranks, func(e launch.Exit) bool { return e.Rank == rank })
}

// IsFirst reports whether this launcher is node 0's, which saves a job's report.
func IsFirst(ctx context.Context, job launch.Job, o launch.Outcome) bool {
	// If the nodes never met, none has a rank. Then it is the one that would have been first.
	return job.NodeRank == 0 || o.Master || o.Size == 0 && job.MayBeFirst(ctx)
}

// maxEvent bounds a line, in bytes. The longest is a check's whole report.
const maxEvent = 512 << 20

// A reader separates ranks' events from their logs.
type reader[Event comparable] struct {
	log        *Log
	handle     func(rank int, event Event)
	unfinished map[int][]byte // by rank, the start of an event that comes in pieces
}

func (r *reader[Event]) read(o launch.Output) {
	if o.Stream != launch.Stdout {
		r.log.show(o.Rank, o.Text)
		return
	}
	for piece := range bytes.Lines(o.Text) {
		line := append(r.unfinished[o.Rank], piece...)
		if piece[len(piece)-1] != '\n' && line[0] == '{' && len(line) < maxEvent {
			r.unfinished[o.Rank] = line
			continue
		}
		delete(r.unfinished, o.Rank)
		var zero Event
		if event, err := wire.DecodeLine[Event](line); err == nil && event != zero {
			r.handle(o.Rank, event)
		} else { // NCCL logs to stdout, and so may a preloaded library
			r.log.show(o.Rank, line)
		}
	}
}

// ExitUsage is the exit code of a command, or a rank, with a bad flag or variable.
const ExitUsage = 64

const launchedVariable = "ALLSUM_LAUNCHED_BY"

// StartedBy says, in a rank of a [Job], how the job was started, for its report. In any
// other process it is empty.
func StartedBy() string { return os.Getenv(launchedVariable) }

// UntilSignal returns a context that ends on SIGINT, SIGTERM or SIGHUP. The signals stay
// caught: when one rank fails, a launcher signals all others, and one of them may still
// have to print the result. Only a second Ctrl-C ends the process.
func UntilSignal(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		if sig := <-signals; sig == syscall.SIGINT {
			cancel(fault.ErrInterrupted)
		} else {
			cancel(fmt.Errorf("got %s", unix.SignalName(sig.(syscall.Signal))))
		}
		time.Sleep(time.Second) // one Ctrl-C can arrive twice: from the terminal, and from a launcher
		signal.Reset(syscall.SIGINT)
	}()
	return ctx
}
