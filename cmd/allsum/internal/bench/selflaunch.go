package bench

import (
	"cmp"
	"context"
	"io"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/selflaunch"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/wire"
)

// RunForLauncher is Run for a rank that [Start] started, which reads its stdout.
// An error is from writing there.
func RunForLauncher(ctx context.Context, cfg allsum.Config, opts Options, stdout io.Writer) (Ending, error) {
	if opts.Device >= 0 { // the flag names the node's first GPU, as in nccl-tests
		opts.Device += cfg.LocalRank
	}
	launcher := wire.NewWriter[Event](stdout)
	ending := Run(ctx, cfg, opts, func(e Event) {
		_ = launcher.Write(e) // writing the ending will fail too
	})
	return ending, launcher.Write(Event{Ending: &ending})
}

// Start runs a job whose ranks call [RunForLauncher], and emits their Setup
// and Rows. First reports whether this launcher is the one to show the results.
func Start(ctx context.Context, job launch.Job, log *selflaunch.Log, emit func(Event)) (_ Ending, first bool) {
	var ending *Ending // of the lowest rank that has one
	endingRank := 0
	outcome := selflaunch.Run(ctx, job, log, func(rank int, e Event) {
		switch {
		case e.Ending == nil:
			emit(e)
		case ending == nil || rank < endingRank:
			ending = e.Ending
			endingRank = rank
		}
	})

	first = job.NodeRank == 0 || selflaunch.HadRank(outcome, 0)
	failure := outcome.Failure
	// Ranks know why one of them died. Of any other failure, they know only that they were stopped.
	ranksKnowWhy := failure != nil && failure.Reason == fault.Died && ending != nil && ending.Code != 0
	switch {
	case failure != nil && !ranksKnowWhy:
		return withFailure(*cmp.Or(ending, new(Ending)), failure), first
	case ending == nil:
		return Ending{Code: 1, Error: "the ranks ended without a result"}, first
	}
	return *ending, first
}

// withFailure puts the launcher's verdict into an ending.
func withFailure(ending Ending, f *launch.Failure) Ending {
	ending.Culprits = f.Culprits
	ending.Error = f.Text
	if f.Fix != "" {
		ending.Error += "; " + f.Fix
	}
	switch {
	case f.ExitCode == selflaunch.ExitUsage:
		ending.Code = selflaunch.ExitUsage
	case f.Reason == fault.Unavailable:
		ending.Code = 2
	default:
		ending.Code = max(ending.Code, 1)
	}
	return ending
}
