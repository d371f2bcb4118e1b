package status

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/ras"
	"github.com/allsum-go/allsum/internal/job/blame"
)

// addRAS adds the job that NCCL's RAS service knows, unless the view has it already.
func (f *Finder) addRAS(ctx context.Context, v *View) {
	err := v.addRAS(ctx, ras.Client{Addr: f.RASAddr, Timeout: f.Store.Timeout})
	if err != nil && !errors.Is(err, syscall.ECONNREFUSED) { // which is usual, without a job
		v.RASError = fmt.Sprintf("NCCL's RAS service at %s: %v", f.RASAddr, err)
	}
}

func (v *View) addRAS(ctx context.Context, client ras.Client) error {
	first, err := client.Ask(ctx)
	if err != nil {
		return err
	}
	if first.Text != "" && len(v.Jobs) == 0 { // without pids, it could be any job of the view
		j := newJob("", 0, Unknown, "allsum cannot judge a job whose NCCL is older than 2.28.7; this is NCCL's own report")
		j.NCCLReport, j.NotSeen = first.Text, []string{ras.NotSeen}
		v.add(j)
	}
	if pids := first.PIDs(); len(pids) == 0 || v.hasAny(pids) {
		return nil
	}
	result, err := client.Diagnose(ctx, first)
	if err == nil {
		v.add(rasJob(result))
	}
	return err
}

// hasAny reports whether a rank in the view has one of the pids, which are sorted.
func (v *View) hasAny(pids []int) bool {
	for _, j := range v.Jobs {
		for _, r := range j.Ranks {
			if _, found := slices.BinarySearch(pids, r.PID); found {
				return true
			}
		}
	}
	return false
}

func rasJob(result *ras.Result) Job {
	j := newJob("", len(result.Ranks), Running, "its ranks keep launching collectives")
	j.Notes, j.NotSeen = result.Notes, []string{ras.NotSeen}
	if !result.Moving && len(result.Findings) == 0 {
		j.State = Unknown
		j.Summary = "no rank is behind, and none has launched a collective for a second: they compute, or hang in a call"
	}
	// Only a rank that lags behind in the same calls is known to be outside them.
	lags := len(result.Findings) > 0 && result.Findings[0].ID != judge.Mismatch
	for rank, r := range result.Ranks {
		state := result.Graph.Ranks[rank].State
		if state == blame.Outside && !lags {
			state = Still
		}
		j.Ranks = append(j.Ranks, Rank{Rank: rank, Host: r.Host, PID: r.PID, State: state})
	}
	j.applyDiagnosis(judge.Diagnosis{Findings: result.Findings, Graph: result.Graph})
	return j
}
