package check

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/selflaunch"
)

// news is what a rank tells the launcher that started it: rank 0 its progress,
// and each at last its result.
type news struct {
	Progress string  `json:",omitempty"`
	Result   *Result `json:",omitempty"`
}

// RunForLauncher is Run for a rank that [Start] started, which reads its stdout.
// An error that does not wrap allsum.ErrConfig is from writing there.
func RunForLauncher(ctx context.Context, cfg allsum.Config, opts Options, stdout io.Writer) (Result, error) {
	launcher := json.NewEncoder(stdout)
	opts.Progress = func(text string) {
		_ = launcher.Encode(news{Progress: text}) // the result meets the same error
	}
	result, err := Run(ctx, cfg, opts)
	if err != nil {
		return result, err
	}
	return result, launcher.Encode(news{Result: handedBack(result, cfg.Rank)})
}

// handedBack returns what a rank gives its launcher. Facts and links grow with the
// job, so only rank 0 gives them, and rank 1 in case rank 0 is lost.
func handedBack(result Result, rank int) *Result {
	if rank >= 2 {
		r := *result.Report
		r.Links, r.Hosts = nil, slices.Clone(r.Hosts)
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
	// The ranks keep the time themselves. This is for when all are frozen, or began late.
	ctx, cancel := context.WithTimeoutCause(ctx, opts.Timeout+selflaunch.WindDown, errors.New("--timeout-seconds ran out"))
	defer cancel()
	l := Launch{Results: map[int]Result{}}
	l.Outcome = selflaunch.Run(ctx, job, log, func(rank int, n news) {
		switch {
		case n.Result != nil && n.Result.Report != nil:
			l.Results[rank] = *n.Result
		case opts.Progress != nil:
			opts.Progress(n.Progress)
		}
	})
	l.Overdue = ctx.Err() != nil && l.Failure != nil && l.Failure.Kind == launch.Interrupted
	l.Took = time.Since(began)
	return l
}
