package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/selflaunch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/awake"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
	"github.com/allsum-go/allsum/internal/wire"
)

// A rankEvent is what a rank sends to the launcher that started it. Rank 0 sends its
// progress and its interim reports, and in the end every rank sends its result.
type rankEvent struct {
	Progress string         `json:",omitempty"`
	Interim  *report.Report `json:",omitempty"`
	Result   *Result        `json:",omitempty"`
}

// RunForLauncher is Run for a rank that [Start] started, which reads its stdout.
// An error that does not wrap allsum.ErrConfig is from writing there.
func RunForLauncher(ctx context.Context, cfg allsum.Config, opts Options, stdout io.Writer) (Result, error) {
	launcher := wire.NewWriter[rankEvent](stdout)
	opts.Progress = func(text string) {
		_ = launcher.Write(rankEvent{Progress: text}) // writing the result will fail too
	}
	opts.Interim = func(r *report.Report) { _ = launcher.Write(rankEvent{Interim: r}) }
	result, err := Run(ctx, cfg, opts)
	if err != nil {
		return result, err
	}
	sent := *result.Report
	if cfg.Rank >= 2 { // facts and links grow with the job, so only rank 0 sends them, and rank 1 in case rank 0 is lost
		sent.Links = nil
		sent.Hosts = withoutFacts(sent.Hosts)
	}
	return result, launcher.Write(rankEvent{Result: &Result{&sent, result.Alone}})
}

// Start runs a job whose ranks call [RunForLauncher], and returns when all have ended.
// If it cannot start on some of job.Hosts, it starts again without them.
func Start(ctx context.Context, job launch.Job, opts Options, log *selflaunch.Log) Launch {
	began, end := time.Now(), awake.Now().Add(opts.Timeout)
	// The ranks have a timeout of their own. This one is for when all are frozen, or began late.
	limit := opts.Timeout + opts.Duration // the last round of a burn-in may begin just before its end
	ctx, cancel := awake.WithTimeoutCause(ctx, limit+selflaunch.ShutdownTime, errors.New("--timeout-seconds ran out"))
	defer cancel()
	patience := max(opts.Timeout/3, 3*time.Second).Round(time.Second) // leaves time for the other hosts
	job.LoginTimeout = min(patience, time.Minute)
	if len(job.Hosts) > 0 {
		job.JoinTimeout = cmp.Or(job.JoinTimeout, min(patience, launch.HostsJoinTimeout))
	}

	const maxStarts = 4 // ssh can fail on some hosts, joining on others, and then the ranks on others
	var leftOut []fault.Fault
	for {
		l := startOnce(ctx, job, opts, log)
		rest, ok := withoutFailedHosts(job, l.Failure)
		timeLeft := end.Sub(awake.Now())
		if !ok || len(leftOut)+1 == maxStarts || timeLeft < time.Second {
			l.LeftOut = leftOut
			l.Took = time.Since(began)
			return l
		}
		leftOut = append(leftOut, l.Failure.Fault)
		log.Notice("cannot start on " + lists.Names(l.Failure.Hosts) + "; checking the other hosts")
		job = rest
		job.Args = append(slices.Clip(job.Args), fmt.Sprintf("--timeout-seconds=%.1f", timeLeft.Seconds()))
	}
}

func startOnce(ctx context.Context, job launch.Job, opts Options, log *selflaunch.Log) Launch {
	l := Launch{Results: map[int]Result{}}
	l.Outcome = selflaunch.Run(ctx, job, log, func(rank int, e rankEvent) {
		switch {
		case e.Result != nil && e.Result.Report != nil:
			l.Results[rank] = *e.Result
		case e.Interim != nil:
			l.Interim = e.Interim
			if opts.Interim != nil {
				opts.Interim(e.Interim)
			}
		case opts.Progress != nil:
			opts.Progress(e.Progress)
		}
	})
	l.Overdue = ctx.Err() != nil && l.Failure != nil && l.Failure.Reason == fault.Canceled
	blameRefusingHosts(&l.Outcome)
	return l
}

// A Launch is what a launcher knows once the ranks of its check have ended.
type Launch struct {
	launch.Outcome
	Results map[int]Result // by rank, of those that sent one
	Interim *report.Report // the latest of a burn-in
	Overdue bool           // the launcher stopped the ranks because time was up
	LeftOut []fault.Fault  // why earlier starts failed, on hosts that the last one did not use
	Took    time.Duration
}

// Result returns the result of the rank that knows best. If no rank can tell why the
// job failed, it reports the launcher's own verdict.
func (l Launch) Result(opts Options) Result {
	result := l.lastResult(opts)
	if l.Interim != nil && l.Interim.BurnIn != nil {
		result.Report = withInterim(*result.Report, l.Interim)
	}
	hostOf := map[int]string{}
	for _, e := range l.Ranks {
		hostOf[e.Rank] = e.Host
	}
	addHosts(result.Report.Findings, hostOf)
	result.Report = withLeftOut(result.Report, l.LeftOut)
	if opts.SeparateJobs != "" {
		result.Report = withSeparateJobs(*result.Report, opts)
	}
	return result
}

// withInterim adds what a report lacks if rank 0 was lost during a burn-in, or all ranks were.
func withInterim(r report.Report, interim *report.Report) *report.Report {
	if r.BurnIn == nil {
		failure := r.Findings
		r = *interim
		earlier := slices.DeleteFunc(slices.Clone(r.Findings), func(f report.Finding) bool { return f.ID == burnInUnfinished.id })
		r.Findings = slices.Concat(failure, earlier)
		r.Summary = slices.Concat(failure, interim.Findings)[0].Summary
	}
	if len(r.Links) == 0 {
		r.Links = interim.Links
	}
	if len(r.Hosts) > 0 && r.Hosts[0].Facts == nil {
		r.Hosts = interim.Hosts
	}
	return &r
}

var separateJobs = findingKind{
	id: "job.separate-tasks", severity: report.Warning,
	fix: "to check all hosts as one job, give --nnodes the number of tasks; to check each alone, add --standalone",
}

// withSeparateJobs warns that a report is of only one task of several.
func withSeparateJobs(r report.Report, opts Options) *report.Report {
	finding := separateJobs.finding("each task checked only its own host", opts.SeparateJobs+", so nothing between them was tested")
	r.Findings = append(slices.Clip(r.Findings), finding)
	r.Summary = r.Findings[0].Summary
	if opts.Strict {
		r.Status = report.Failed
	}
	return &r
}

func (l Launch) lastResult(opts Options) Result {
	best, ok := l.best()
	if l.Failure != nil && l.Failure.Code == launch.NoStart {
		ok = false // the ranks that did start know only that others did not join
	}
	if ok && (best.Report.Status == report.Failed || l.Failure == nil || l.Failure.Reason == fault.Canceled) {
		best.Report.Seconds = seconds(l.Took)
		if l.canceledByUser() && canceled(best.Report) { // the rank that was signalled first is not at fault
			f := &best.Report.Findings[0]
			f.Ranks, f.Hosts = nil, nil
			f.Message = l.Failure.Text
		}
		return best
	}
	b := newReportBuilder(opts, l.Size)
	*b.stage(stageJoin) = report.Stage{Name: stageJoin, Status: report.Failed, Seconds: seconds(l.Took), Detail: unfinished}
	switch f := l.Failure; {
	case f == nil:
		b.add(launchFailed.finding("the ranks gave no report", "all ranks exited with 0, and none handed back a report"))
	case l.Overdue:
		b.addFault(&fault.Fault{Reason: fault.Timeout}, f.Text)
	default:
		b.addLaunchFailure(f.Fault)
	}
	return Result{b.finish(l.Took), true}
}

// launchFailed is the finding for [launch.Failed].
var launchFailed = findingKind{id: "job.launch", fix: "remove the cause that the message gives"}

// addLaunchFailure adds the finding for a launcher's verdict.
func (b *reportBuilder) addLaunchFailure(f fault.Fault) {
	if f.Reason == fault.Canceled {
		f.Hosts = nil // the host that got the signal is not at fault
	}
	b.addFault(&f, strings.ReplaceAll(f.Text, "\n  ", "; "))
	if f.Reason == launch.Failed {
		summaries := map[fault.Code]string{launch.NodeLost: "lost " + lists.Names(f.Hosts), launch.NoJoin: "the nodes did not meet"}
		if len(f.Hosts) > 0 {
			summaries[launch.NoStart] = "cannot start on " + lists.Names(f.Hosts)
		}
		finding := &b.Findings[len(b.Findings)-1]
		finding.Summary = cmp.Or(summaries[f.Code], "the ranks could not be started")
		finding.Fix = cmp.Or(f.Fix, launchFailed.fix)
	}
}

// best returns the result of a rank that ended by itself, if there is one. A rank that
// the launcher stopped may have been frozen, or know only that it was stopped.
func (l Launch) best() (best Result, ok bool) {
	for _, exit := range l.Ranks {
		r, sent := l.Results[exit.Rank]
		if sent && !exit.Stopped {
			best, ok = r, true
			break
		}
		if sent && !ok && (l.canceledByUser() || !canceled(r.Report)) {
			best, ok = r, true
		}
	}
	// Only rank 0 has the facts and the measurements.
	if first, sent := l.Results[0]; sent && ok && first.Report.Summary == best.Report.Summary {
		best.Report = first.Report
	}
	return best, ok
}

// canceledByUser reports whether a signal to a launcher ended the job.
func (l Launch) canceledByUser() bool {
	return l.Failure != nil && l.Failure.Reason == fault.Canceled && !l.Overdue
}

func canceled(r *report.Report) bool {
	return len(r.Findings) > 0 && r.Findings[0].ID == string(fault.Canceled)
}
