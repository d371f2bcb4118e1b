// Package selflaunch is what check and bench have in common when they start their
// own ranks. Each rank hands its news to the launcher as lines of JSON on stdout,
// and the launcher alone prints.
package selflaunch

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"slices"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch"
)

// After one rank has ended in failure, the others have the same verdict within
// grace, unless they are still waiting to join. Once told to stop, they need
// stopTimeout to agree on that.
const grace, stopTimeout = 2 * time.Second, 4 * time.Second

// WindDown is how long a job can go on after its first rank has failed.
const WindDown = grace + stopTimeout

// DefaultProcs is the ranks of a node for which the user gave no number.
func DefaultProcs(gpus bool) launch.Procs {
	return launch.Procs{GPUs: gpus, CPUs: true, MaxCPUs: 8, Min: 2}
}

// Job describes ranks that run this binary with args, and get startedBy from [StartedBy].
func Job(layout launch.Layout, startedBy string, args []string) launch.Job {
	return launch.Job{Layout: layout, Args: args, Env: []string{launchedVariable + "=" + startedBy}, Grace: grace, StopTimeout: stopTimeout}
}

// A Log shows the launcher's notices, and all that ranks write besides their news.
type Log struct {
	Stderr  io.Writer
	Command string // begins each notice
	Repeats bool   // show a line although another rank has just said the same

	console launch.Console
	last    []byte // the last line shown, without its time and rank
	lastAt  time.Time
}

// Say shows a notice.
func (l *Log) Say(text string) {
	l.console.Stderr = l.Stderr
	l.console.Message(l.Command + ": " + text + "\n")
}

func (l *Log) show(rank int, text []byte) {
	gist := text
	if parts := bytes.SplitN(gist, []byte("] "), 3); len(parts) == 3 {
		gist, _, _ = bytes.Cut(parts[2], []byte(" seq="))
	}
	if l.Repeats || !bytes.Equal(gist, l.last) || time.Since(l.lastAt) > 5*time.Second {
		l.last, l.lastAt, l.console.Stderr = bytes.Clone(gist), time.Now(), l.Stderr
		l.console.Write(launch.Output{Rank: rank, Stream: launch.Stderr, Text: text})
	}
}

// Run is launch.Run, and calls take with each piece of news, one at a time.
func Run[News comparable](ctx context.Context, job launch.Job, log *Log, take func(rank int, news News)) launch.Outcome {
	r := &reader[News]{log: log, take: take, unfinished: map[int][]byte{}}
	return launch.Run(ctx, job, launch.Hooks{Output: r.read, Notice: log.Say})
}

// HadRank reports whether this launcher started a rank.
func HadRank(o launch.Outcome, rank int) bool {
	return slices.ContainsFunc(o.Ranks, func(e launch.Exit) bool { return e.Rank == rank })
}

// maxNews bounds a line. The longest is a check's whole report.
const maxNews = 512 << 20

// A reader tells ranks' news from their logs.
type reader[News comparable] struct {
	log        *Log
	take       func(rank int, news News)
	unfinished map[int][]byte // a line that comes in pieces
}

func (r *reader[News]) read(o launch.Output) {
	if o.Stream != launch.Stdout {
		r.log.show(o.Rank, o.Text)
		return
	}
	for piece := range bytes.Lines(o.Text) {
		line := append(r.unfinished[o.Rank], piece...)
		if piece[len(piece)-1] != '\n' && line[0] == '{' && len(line) < maxNews {
			r.unfinished[o.Rank] = line
			continue
		}
		delete(r.unfinished, o.Rank)
		var news, none News
		if json.Unmarshal(line, &news) == nil && news != none {
			r.take(o.Rank, news)
		} else { // NCCL logs there, and so may a preloaded library
			r.log.show(o.Rank, line)
		}
	}
}
