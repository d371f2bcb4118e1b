package check

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/selflaunch"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/wire"
)

// A rankEvent is what a rank sends to the launcher that started it. Rank 0 sends its
// progress, and in the end every rank sends its result.
type rankEvent struct {
	Progress string  `json:",omitempty"`
	Result   *Result `json:",omitempty"`
}

// RunForLauncher is Run for a rank that [Start] started, which reads its stdout.
// An error that does not wrap allsum.ErrConfig is from writing there.
func RunForLauncher(ctx context.Context, cfg allsum.Config, opts Options, stdout io.Writer) (Result, error) {
	launcher := wire.NewWriter[rankEvent](stdout)
	opts.Progress = func(text string) {
		_ = launcher.Write(rankEvent{Progress: text}) // writing the result will fail too
	}
	result, err := Run(ctx, cfg, opts)
	if err != nil {
		return result, err
	}
	return result, launcher.Write(rankEvent{Result: resultForLauncher(result, cfg.Rank)})
}

// resultForLauncher returns what a rank sends to its launcher. Facts and links grow with
// the job, so only rank 0 sends them, and rank 1 in case rank 0 is lost.
func resultForLauncher(result Result, rank int) *Result {
	if rank >= 2 {
		r := *result.Report
		r.Links = nil
		r.Hosts = slices.Clone(r.Hosts)
		for i := range r.Hosts {
			r.Hosts[i].Facts = nil
		}
		result.Report = &r
	}
	return &result
}

// Start runs a job whose ranks call [RunForLauncher], and returns when all have ended.
func Start(ctx context.Context, job launch.Job, opts Options, log *selflaunch.Log) Launch {
	began := time.Now()
	// The ranks have a timeout of their own. This one is for when all are frozen, or began late.
	ctx, cancel := context.WithTimeoutCause(ctx, opts.Timeout+selflaunch.ShutdownTime, errors.New("--timeout-seconds ran out"))
	defer cancel()
	l := Launch{Results: map[int]Result{}}
	l.Outcome = selflaunch.Run(ctx, job, log, func(rank int, e rankEvent) {
		switch {
		case e.Result != nil && e.Result.Report != nil:
			l.Results[rank] = *e.Result
		case opts.Progress != nil:
			opts.Progress(e.Progress)
		}
	})
	l.Overdue = ctx.Err() != nil && l.Failure != nil && l.Failure.Reason == fault.Canceled
	l.Took = time.Since(began)
	return l
}
