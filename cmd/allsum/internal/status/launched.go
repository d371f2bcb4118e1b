package status

import (
	"context"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/internal/job/blame"
	"github.com/allsum-go/allsum/internal/lists"
)

// launchedJobs describes what a launcher runs. That is one job, unless its ranks have
// joined several with the library.
func launchedJobs(ctx context.Context, running launch.RunningJob, observer *Observer) []Job {
	if !running.Python && running.Store != "" {
		if jobs := observer.Observe(ctx).Jobs; len(jobs) > 0 {
			return jobs
		}
	}
	j := newJob(running.ID, len(running.Ranks), Running, nothingStalls)
	j.NotSeen = running.NotSeen
	for _, r := range running.Ranks {
		j.Ranks = append(j.Ranks, Rank{Rank: r.Rank, Host: r.Host, PID: r.PID, State: r.State})
	}
	switch {
	case running.Error != "":
		j.State, j.Summary = Unreachable, "its launcher cannot be asked: "+running.Error
	case len(running.Ranks) == 0:
		j.State, j.Summary = Joining, "it has no ranks now: its nodes are still meeting, or its ranks are being stopped"
	case running.Python:
		j.applyDiagnosis(running.Diagnosis)
	default:
		j.Summary = "its calls cannot be seen: no rank uses torch.distributed or the allsum library now"
		j.fold(func(r Rank) Fold { return Fold{State: r.State} })
	}
	return []Job{j}
}

// applyDiagnosis completes a job that has its ranks. Without a fault, its State and Summary stay.
func (j *Job) applyDiagnosis(d judge.Diagnosis) {
	j.fold(func(r Rank) Fold {
		if r.Rank >= len(d.Graph.Ranks) || d.Graph.Ranks[r.Rank].State != r.State { // its calls are not seen
			return Fold{State: r.State}
		}
		a := d.Graph.Ranks[r.Rank]
		a.Group = blame.JoinedGroup // the judge names the group in the call
		return foldOf(a)
	})
	j.Findings = report.FindingsForJSON(d.Findings)
	j.Activities = report.ActivitiesForJSON(d.Activities)
	if cause := d.Cause(); cause != nil { // the graph's culprits may be victims of a mismatch or a crash
		j.Culprits = append(j.Culprits, lists.Distinct(cause.Ranks)...)
	}

	if len(j.ranksIn(blame.Waiting)) > 0 {
		j.State, j.Summary = Waiting, "a call has lasted a second"
	}
	j.mentionSilent()
	for _, f := range d.Findings {
		switch f.ID {
		case judge.Straggler:
			j.LastToArrive = append(j.LastToArrive, f.Ranks...)
		case judge.Crashed:
			j.State = Failed
		}
	}
	if len(d.Findings) > 0 && j.State != Running {
		j.Summary = d.Findings[0].Summary
	}
}
