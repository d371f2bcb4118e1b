package bench

import (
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
func Start(ctx context.Context, job launch.Job, log *selflaunch.Log, emit func(Event)) (ending Ending, first bool) {
	ending = Ending{Code: 1, Fault: &fault.Fault{Reason: launch.Failed, Text: "the ranks ended without a result"}}
	endingRank := -1             // the lowest rank that has sent its ending
	refusals := map[int]Ending{} // by rank
	outcome := selflaunch.Run(ctx, job, log, func(rank int, e Event) {
		switch {
		case e.Ending == nil:
			emit(e)
		case e.Ending.Code == selflaunch.ExitUsage && e.Ending.Fault != nil: // the other ranks know only that they were stopped
			refusals[rank] = *e.Ending
		case endingRank < 0 || rank < endingRank:
			ending, endingRank = *e.Ending, rank
		}
	})

	first = job.NodeRank == 0 || selflaunch.StartedRank(outcome, 0)
	f := outcome.Failure
	if f != nil && f.Reason == fault.Died && refusals[f.Exit.Rank].Fault != nil {
		ending = refusals[f.Exit.Rank]
		if len(job.Hosts) > 0 || job.Nodes > 1 {
			ending.Fault.Text = "on " + f.Exit.Host + ": " + ending.Fault.Text
		}
		return ending, first
	}
	// Ranks know why one of them died. Of any other failure, they know only that they were stopped.
	if f == nil || f.Reason == fault.Canceled && ending.Stopped || f.Reason == fault.Died && endingRank >= 0 && ending.Code != 0 {
		return ending, first
	}
	ending.Fault = &f.Fault
	switch {
	case f.ExitCode == selflaunch.ExitUsage:
		ending.Code = selflaunch.ExitUsage
	case f.Reason == fault.Unavailable:
		ending.Code = 2
	default:
		ending.Code = max(ending.Code, 1)
	}
	return ending, first
}
