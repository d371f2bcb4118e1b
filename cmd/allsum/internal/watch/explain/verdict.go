package explain

import (
	"cmp"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/causes"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/internal/lists"
)

// nextTime is what would tell the cause, where the files do not.
const nextTime = "next time, start it with `allsum run`, or keep all nodes' logs and the dumps from " +
	"TORCH_FR_BUFFER_SIZE=2000 TORCH_NCCL_DUMP_ON_TIMEOUT=1 TORCH_FR_DUMP_TEMP_FILE=/shared/trace_ " +
	"(for Gloo, set TORCH_DISTRIBUTED_DEBUG=DETAIL)"

// explain has the job judged, and writes the report.
func (e *evidence) explain() Explanation {
	d := e.job.Diagnose(0)
	named := e.review(&d)
	named = named || len(d.Findings) == 0 && len(e.warned) > 0
	_, alike := lists.GroupBy(e.warned, func(f *report.Finding) string { return f.Summary }) // all launchers print the same
	for _, warnings := range alike {
		d.Findings = append(d.Findings, *warnings[0])
	}
	job := &report.Job{Schema: report.Schema, Command: "explain", WorldSize: len(e.job.Ranks), Restarts: e.restarts, NotSeen: e.notSeen(d.Cause())}
	job.Calls, job.CallsCompared = e.job.Calls.Counts()
	if len(d.Findings) == 0 {
		job.Status = report.Skipped
		job.Summary = "these files show no failure"
		job.NotSeen = append(job.NotSeen, "Any failure. If the job hung: "+nextTime+".")
		return Explanation{job, false}
	}
	job.Status = report.Failed
	job.Summary = d.Findings[0].Summary
	job.Findings = d.Findings
	job.Activities = d.Activities
	return Explanation{job, named}
}

// review takes back a cause that the files do not prove, and then adds what the judge
// cannot know of: the errors that belong to no rank. It reports whether a cause is named.
func (e *evidence) review(d *judge.Diagnosis) (named bool) {
	if e.verdict != nil { // it rests on the live job, which shows more than any log
		*d = judge.Diagnosis{Findings: []report.Finding{*e.verdict}}
		return true
	}
	judged := d.Cause()
	if judged != nil && e.proves(judged) {
		return true
	}
	if judged != nil {
		e.withdraw(d)
	}
	if f, found := e.ranklessCause(); found {
		d.Findings = slices.Insert(d.Findings, 0, f.finding())
		return true
	}
	if judged != nil {
		return false
	}
	if err := cmp.Or(e.someError(causes.Timeout), e.someError(causes.PeerLost)); err != nil {
		d.Findings = slices.Insert(d.Findings, 0, failure{Error: err}.finding())
		return false
	}
	return len(d.Findings) > 0 // a mismatch that the job got past
}

// proves reports whether the files prove the judge's finding. The judge takes a rank to
// make no calls but those that it is told of, and a log tells of few.
func (e *evidence) proves(f *report.Finding) bool {
	allDumped := len(f.Ranks) > 0 && !slices.ContainsFunc(f.Ranks, func(rank int) bool { return !e.dumped[rank] })
	switch f.ID {
	case judge.StuckRank: // of several late ranks, one may wait for another in a group that no log shows
		return allDumped || len(f.Ranks) == 1 && e.provesLate(&e.job.Ranks[f.Ranks[0]])
	case judge.Crashed: // a victim that catches its error leaves only an exit code too
		first := &e.job.Ranks[f.Ranks[0]]
		return !e.caught || first.Error != nil || first.Exit.Signal != 0
	case judge.Deadlock:
		return allDumped
	case judge.Network:
		return e.someError(causes.Network) != nil || !slices.ContainsFunc(e.job.Ranks, callUnknown)
	}
	return true
}

// provesLate reports whether the logs show that the one rank which others waited for is at fault.
func (e *evidence) provesLate(r *judge.Rank) bool {
	switch {
	case r.Error != nil: // it has waited too
		return false
	case r.Recorded: // it may wait, in a subgroup, for a rank of which nothing is known
		return !slices.ContainsFunc(e.job.Ranks, func(other judge.Rank) bool { return !other.Recorded && other.Error == nil })
	case e.folded || e.someError(causes.Network) != nil:
		return false
	}
	// It has printed nothing. If its launcher stopped it, it is not the rank that the others lost.
	stopped := r.Exit != nil && r.Exit.Stopped
	return !stopped || e.someError(causes.Timeout) != nil || len(e.dumps) > 0 && e.someError(causes.PeerLost) == nil
}

func callUnknown(r judge.Rank) bool {
	return !slices.ContainsFunc(r.Progress, func(p judge.Progress) bool { return p.Call.Kind != "" })
}

// withdraw turns the cause into a finding that blames nobody, and keeps its evidence.
func (e *evidence) withdraw(d *judge.Diagnosis) {
	f := d.Cause()
	what := "ranks were waiting"
	switch {
	case f.ID == judge.Crashed || e.someError(causes.PeerLost) != nil && e.someError(causes.Timeout) == nil:
		f.ID = judge.Crashed
		what = "some rank has ended"
	case f.ID == judge.StuckRank && len(f.Ranks) > 0:
		what = "the job waited for " + lists.RanksOn(f.Ranks, f.Hosts)
	default:
		f.ID = judge.StuckRank
	}
	f.Summary = what + notShown
	f.Ranks = nil
	f.Hosts = nil
	f.Fix = nextTime
	for i := range d.Activities {
		d.Activities[i].Culprit = false
	}
}

const notShown = ", but the files do not show who is at fault"

// ranklessCause returns an error that explains the job's end, although it blames no rank.
func (e *evidence) ranklessCause() (f failure, found bool) {
	if e.scheduler != "" {
		return failure{Error: &judge.Error{Text: e.scheduler}}, true
	}
	if i := slices.IndexFunc(e.unplaced, failure.isCause); i >= 0 {
		return e.unplaced[i], true
	}
	err := e.someError(causes.Network)
	return failure{Error: err}, err != nil
}

// someError returns an error of that kind, of any rank or of none, or nil.
func (e *evidence) someError(kind causes.Kind) *judge.Error {
	for _, p := range e.processes {
		if p.Error != nil && kindOf(p.Error) == kind {
			return p.Error
		}
	}
	return nil
}
