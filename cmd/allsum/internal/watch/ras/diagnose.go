package ras

import (
	"context"
	"errors"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/internal/job/blame"
)

// A Result is what two answers of RAS say about a job.
type Result struct {
	Ranks    []judge.Rank
	Moving   bool // some rank launched a collective between the two answers
	Graph    blame.WaitGraph
	Findings []report.Finding
	Notes    []string // sentences
}

// NotSeen says what no answer of RAS can show.
const NotSeen = "NCCL's RAS only counts the collectives that ranks have launched. It shows no stacks, sizes, " +
	"types, sends or receives, nor whether a call has ended. `allsum run` shows those."

const numberingNote = "Ranks are numbered as in the job's largest communicator."

// Diagnose waits, asks again, and judges the job by both answers. One is not enough: in
// a healthy job too, the ranks' counts differ at any instant. The first must have PIDs.
func (c Client) Diagnose(ctx context.Context, first *Status) (*Result, error) {
	select {
	case <-time.After(blame.StallAfter):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	for range maxTries {
		second, err := c.Ask(ctx)
		if err != nil {
			return nil, err
		}
		if second.sameJob(first) {
			return diagnose(first, second), nil
		}
	}
	return nil, errors.New("another job answered when it was asked again: give each job its own NCCL_RAS_ADDR")
}

func diagnose(first, second *Status) *Result {
	rankOf, ranks := numberRanks(second.comms)
	r := &Result{Ranks: ranks, Moving: second.launchedSince(first)}
	r.Notes = append(rankOf.notes(second.comms), numberingNote)
	var groups []group
	for i := range second.comms {
		groups = append(groups, rankOf.group(&second.comms[i]))
	}
	d := r.job(groups).Diagnose(blame.StallAfter)
	r.Graph, r.Findings = d.Graph, d.Findings
	r.markGone(groups)
	// While counts move, NCCL may read a rank's when only some of them have changed.
	if f, found := r.mismatch(groups); found && !r.Moving {
		r.Graph.Culprits, r.Findings = f.Ranks, []report.Finding{f}
	}
	return r
}

// job fills in r.Ranks, and returns what the judge needs.
func (r *Result) job(groups []group) *judge.Job {
	age := blame.StallAfter // at least
	if r.Moving {
		age = 0
	}
	job := &judge.Job{Ranks: r.Ranks, Groups: map[string]judge.Group{}}
	hostAnswers := map[string]bool{}
	for _, g := range groups {
		job.Groups[g.key] = judge.Group{Title: g.title, Members: g.members()}
		shared := g.shared()
		for _, c := range g.cohorts {
			progress := g.progress(c, shared)
			progress.Age = age
			for _, rank := range c.ranks {
				job.Ranks[rank].Recorded = true
				job.Ranks[rank].Progress = append(job.Ranks[rank].Progress, progress)
				hostAnswers[job.Ranks[rank].Host] = true
			}
		}
	}
	for _, g := range groups {
		for _, rank := range g.silent {
			if !hostAnswers[job.Ranks[rank].Host] { // or else the network is not at fault
				job.Ranks[rank].Condition = judge.Unreachable
			}
		}
	}
	return job
}

// markGone corrects the state of ranks that run and have left all communicators,
// which the judge takes for silent.
func (r *Result) markGone(groups []group) {
	isMember := make([]bool, len(r.Ranks))
	for _, g := range groups {
		for _, rank := range g.members() {
			isMember[rank] = true
		}
	}
	for rank, process := range r.Ranks {
		if process.PID != 0 && !isMember[rank] {
			r.Graph.Ranks[rank].State = blame.Gone
		}
	}
}

// mismatch returns the first finding that the kinds of call give.
func (r *Result) mismatch(groups []group) (report.Finding, bool) {
	waits := map[int]bool{}
	for _, g := range groups {
		if f, found := g.mismatch(r.Ranks); found {
			return f, true
		}
		for _, rank := range g.ahead() {
			waits[rank] = true
		}
	}
	for _, g := range groups {
		if f, found := g.extraCall(waits); found {
			return f, true
		}
	}
	return report.Finding{}, false
}
