package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/allsum-go/allsum/internal/check"
	"github.com/allsum-go/allsum/internal/launch"
	"github.com/allsum-go/allsum/internal/terminal"
)

// launch starts the ranks of a check, and prints the report that they hand back.
func (f *checkFlags) launch(cmd *cobra.Command, opts check.Options) error {
	began := time.Now()
	opts.StartedBy = f.startedBy()
	job, err := f.job(opts)
	if err != nil {
		return err
	}
	if err := f.checkFiles(); err != nil && job.MayBeFirst(cmd.Context()) {
		return err
	}
	f.noteJob(job)
	progress := terminal.NewProgress(cmd.ErrOrStderr())
	progress.Set("starting the ranks")
	ranks := rankOutput{console: launch.Console{Stderr: progress}, progress: progress.Set, verbose: opts.Verbose, stdout: map[int][]byte{}}
	say := func(text string) { ranks.console.Message(cmd.CommandPath() + ": " + text + "\n") }
	for _, warning := range f.warnings {
		say(warning)
	}
	// The ranks keep the time themselves. This is for when all are frozen, or began late.
	ctx, cancel := context.WithTimeoutCause(cmd.Context(), opts.Timeout+rankGrace+rankStop, errors.New("--timeout-seconds ran out"))
	defer cancel()
	outcome := launch.Run(ctx, job, launch.Hooks{Output: ranks.take, Notice: say})
	progress.Stop()

	started := func(rank int) bool {
		return slices.ContainsFunc(outcome.Ranks, func(e launch.Exit) bool { return e.Rank == rank })
	}
	if outcome.ExitCode() == exitUsage {
		if !started(outcome.Failure.Exit.Rank) { // or else its words have been shown
			say(outcome.Summary())
		}
		return exitCode(exitUsage)
	}
	overdue := ctx.Err() != nil && outcome.Failure != nil && outcome.Failure.Kind == launch.Interrupted
	result := check.Launch{Outcome: outcome, Results: ranks.results(), Overdue: overdue, Took: time.Since(began)}.Result(opts)
	first := job.NodeRank == 0 || started(0) || outcome.Size == 0 && len(f.files) > 0 && job.MayBeFirst(ctx)
	return f.conclude(cmd, result, first)
}

// job describes the ranks to start. Any error is a usageError.
func (f *checkFlags) job(opts check.Options) (launch.Job, error) {
	job, err := f.rankJob(defaultProcs(opts.Backend != check.CPU), f.shared, "check")
	if len(job.Hosts) == 0 {
		job.JoinTimeout = cmp.Or(job.JoinTimeout, opts.Timeout)
	}
	return job, err
}

// progressMark begins the lines by which rank 0 tells its launcher of progress,
// on stdout, before its result.
const progressMark = "progress "

// handedBack returns what a rank gives its launcher. Facts and links grow with the
// job, so only rank 0 gives them, and rank 1 in case rank 0 is lost.
func handedBack(result check.Result, rank int) check.Result {
	if rank < 2 {
		return result
	}
	r := *result.Report
	r.Links, r.Hosts = nil, slices.Clone(r.Hosts)
	for i := range r.Hosts {
		r.Hosts[i].Facts = nil
	}
	result.Report = &r
	return result
}

// rankOutput keeps what ranks hand back, and shows what they log.
type rankOutput struct {
	console  launch.Console
	progress func(string)
	verbose  bool
	stdout   map[int][]byte
	last     []byte // the last line shown, without its time and rank
	lastAt   time.Time
}

func (o *rankOutput) take(out launch.Output) {
	if out.Stream == launch.Stdout {
		text := append(o.stdout[out.Rank], out.Text...)
		for bytes.HasPrefix(text, []byte(progressMark)) && bytes.Contains(text, []byte("\n")) {
			var line []byte
			line, text, _ = bytes.Cut(text[len(progressMark):], []byte("\n"))
			o.progress(string(line))
		}
		o.stdout[out.Rank] = text
		return
	}
	// When all ranks say the same at once, one of them will do.
	gist := out.Text
	if parts := bytes.SplitN(gist, []byte("] "), 3); len(parts) == 3 {
		gist, _, _ = bytes.Cut(parts[2], []byte(" seq="))
	}
	if o.verbose || !bytes.Equal(gist, o.last) || time.Since(o.lastAt) > 5*time.Second {
		o.last, o.lastAt = bytes.Clone(gist), time.Now()
		o.console.Write(out)
	}
}

// results returns those that ranks handed back whole.
func (o *rankOutput) results() map[int]check.Result {
	results := map[int]check.Result{}
	for rank, text := range o.stdout {
		var r check.Result
		if json.Unmarshal(text, &r) == nil && r.Report != nil {
			results[rank] = r
		}
	}
	return results
}
