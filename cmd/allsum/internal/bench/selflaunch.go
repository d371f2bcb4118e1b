package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"io"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/selflaunch"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// RunForLauncher is Run for a rank that [Start] started, which reads its stdout.
// An error is from writing there.
func RunForLauncher(ctx context.Context, cfg allsum.Config, opts Options, stdout io.Writer) (Ending, error) {
	if opts.Device >= 0 { // it is the node's first, as for the one process of nccl-tests
		opts.Device += cfg.LocalRank
	}
	launcher := json.NewEncoder(stdout)
	ending := Run(ctx, cfg, opts, func(e Event) {
		_ = launcher.Encode(e) // the ending meets the same error
	})
	return ending, launcher.Encode(Event{Ending: &ending})
}

// Start runs a job whose ranks call [RunForLauncher], and gives out their Setup
// and Rows. First reports whether this launcher is the one to show the results.
func Start(ctx context.Context, job launch.Job, log *selflaunch.Log, emit func(Event)) (_ Ending, first bool) {
	var ending *Ending // of the lowest rank that has one
	endedRank := 0
	outcome := selflaunch.Run(ctx, job, log, func(rank int, e Event) {
		switch {
		case e.Ending == nil:
			emit(e)
		case ending == nil || rank < endedRank:
			ending, endedRank = e.Ending, rank
		}
	})

	// Ranks that their launcher stopped know nothing more than that.
	if failure := outcome.Failure; failure != nil && (ending == nil || ending.Code == 0 || failure.Kind != launch.RankFailed) {
		ending = cmp.Or(ending, new(Ending))
		ending.Code, ending.Error, ending.Culprits = max(ending.Code, 1), failure.Message, nil
		if failure.Kind == launch.RankFailed {
			ending.Culprits = []int{failure.Exit.Rank}
		}
		if failure.Code == selflaunch.ExitUsage {
			ending.Code = selflaunch.ExitUsage
		} else if failure.Reason == fault.Unavailable {
			ending.Code = 2
		}
		if failure.Advice != "" {
			ending.Error += "; " + failure.Advice
		}
	}
	return *cmp.Or(ending, &Ending{Code: 1, Error: "the ranks ended without a result"}), job.NodeRank == 0 || selflaunch.HadRank(outcome, 0)
}
