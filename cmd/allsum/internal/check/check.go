// Package check is one rank's part in allsum check, which forms a group, tests
// it in stages, and reports what is wrong. The table of stages is in stages.go,
// and each stage is in a file named stage_NAME.go.
//
// All ranks reach the same verdict. They all-gather short results, and each
// judges them by the same rules. Host facts and link measurements grow with the
// cluster, so they go to rank 0 alone, which broadcasts its findings.
package check

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe/rdma"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/awake"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

// The values of --backend.
const (
	Auto = "auto"
	CPU  = "cpu"
	NCCL = "nccl"
)

// Options say what to check. The ranks tell each other the fields that JSON keeps.
type Options struct {
	Backend   string
	Elements  int // in the largest calls
	Require   Requirements
	Links     Links
	GPUHealth bool `json:",omitempty"`
	Strict    bool // a warning fails the check
	// Duration, unless zero, is how long a burn-in goes on. Timeout then holds for each round.
	Duration time.Duration `json:",omitempty"`

	Timeout   time.Duration `json:"-"` // for the whole check
	Library   string        `json:"-"` // NCCL's file; empty to search
	Verbose   bool          `json:"-"`
	StartedBy string        `json:"-"`
	// SeparateJobs, in a launcher, says that other tasks of srun or mpirun run checks of their own.
	SeparateJobs string `json:"-"`

	// Progress, unless nil, is called on rank 0 with what the check is doing.
	Progress func(text string) `json:"-"`
	// Interim, unless nil, is called on rank 0 during a burn-in, with a report of the time so far.
	Interim func(*report.Report) `json:"-"`
}

// Requirements are what a job must have in order to pass. A zero value requires nothing.
type Requirements struct {
	WorldSize  int // exactly
	Hosts      int // at least
	GPUs       int // at least
	Transports []string
}

// A checker is one rank's check in progress.
type checker struct {
	Options
	cfg    allsum.Config
	log    *slog.Logger
	began  time.Time
	report *reportBuilder
	// untimed is the check's context without its deadline. Only a signal cancels it.
	untimed context.Context

	// The join stage sets these.
	group *allsum.Group      // nil if the group did not form
	probe *networkProbe      // nil in a job of one host
	facts chan hostinfo.Host // nil except on a host's first rank

	ownFacts *rankFacts // nil until a stage has needed the facts

	// The rdma stage sets these.
	rdmaAgent  *rdmaAgent   // on a host's first rank, once it has had a request
	rdmaSurvey *rdma.Survey // on rank 0

	// A burn-in sets these. It has a history once its first round has ended.
	history     *history
	firstSurvey *rdma.Survey // on rank 0
	soFar       string       // begins the text of the progress
	nextInterim time.Time

	err  error // why the check cannot go on, if a stage has failed
	stop bool  // the group works, but a stage found that the later ones make no sense
	// refused says why the flags do not fit the job. It wraps allsum.ErrConfig, and all ranks have the same.
	refused error
}

// A Result is what a rank, or a launcher, knows at the end of a check.
type Result struct {
	Report *report.Report
	// Alone says that rank 0 may not have this result, so this process should print it.
	Alone bool
}

// Run checks the job that cfg describes, and logs to stderr. It returns an error
// only for a bad configuration, and that error wraps allsum.ErrConfig.
func Run(ctx context.Context, cfg allsum.Config, opts Options) (Result, error) {
	cfg.Logger = newLogger(os.Stderr, cfg.Rank, opts.Verbose)
	cfg.Timeout = -1 // the calls have no time limit of their own, since the whole check has one
	c := &checker{Options: opts, cfg: cfg, log: cfg.Logger, began: time.Now(), report: newReportBuilder(opts, cfg.Size)}
	c.log.Info(fmt.Sprintf("pid %d, started by %s", os.Getpid(), opts.StartedBy))

	c.untimed = ctx
	ctx, cancel := awake.WithTimeout(ctx, opts.Timeout)
	c.runStages(ctx, stages[:stagesRunOnce])
	formed := c.report.clone()
	c.saveNoPass()
	c.runStages(ctx, stages[stagesRunOnce:])
	if c.Duration > 0 && !c.stopped() {
		c.burnIn(formed)
	}
	c.closeGroup()
	cancel()
	if c.facts != nil {
		<-c.facts // its goroutine ends with the context
	}
	if c.probe != nil {
		c.probe.close()
	}
	c.endRDMAAgent()
	if c.refused != nil {
		return Result{}, c.refused
	}
	if c.group == nil && errors.Is(c.err, allsum.ErrConfig) {
		return Result{}, c.err
	}

	var result Result
	interrupted := c.interrupted()
	if c.err != nil && !errors.Is(c.err, errReported) && !interrupted {
		c.report.failure(c.err)
		result.Alone = unknownToRank0(c.err)
	}
	if c.history != nil {
		c.report = c.endBurnIn(interrupted)
	}
	result.Report = c.report.finish(time.Since(c.began))
	if host, err := os.Hostname(); err == nil && result.Alone {
		addHosts(result.Report.Findings, map[int]string{cfg.Rank: host})
	}
	c.log.Info(result.Report.Verdict() + ": " + result.Report.Summary)
	return result, nil
}

// addHosts names the hosts in findings that name only ranks, as those from before the rendezvous do.
func addHosts(findings []report.Finding, hostOf map[int]string) {
	for i, f := range findings {
		var hosts []string
		for _, rank := range f.Ranks {
			hosts = append(hosts, hostOf[rank])
		}
		if len(f.Hosts) == 0 && !slices.Contains(hosts, "") {
			findings[i].Hosts = lists.Distinct(hosts)
		}
	}
}

// closeGroup leaves the job. The job's verdict, if it has one, replaces this
// rank's own error, so that all ranks report the same cause.
func (c *checker) closeGroup() {
	if c.group == nil {
		return
	}
	if c.err != nil && !errors.Is(c.err, errProbeTimeout) {
		c.group.Abort(c.err) // the other ranks may not know of it
	}
	if verdict := c.group.Close(); verdict != nil && !errors.Is(c.err, errReported) {
		c.err = verdict
	}
}

// unknownToRank0 reports whether rank 0 may not have learned of an error.
func unknownToRank0(err error) bool {
	f, ok := errors.AsType[*fault.Fault](err)
	if !ok {
		return true
	}
	if f.Reason == fault.Died || f.Reason == fault.Silent || f.Reason == fault.Timeout {
		return slices.Contains(f.Culprits, 0)
	}
	return f.Alone
}

// progress shows the user what the check is doing.
func (c *checker) progress(text string) {
	if c.Progress != nil && c.cfg.Rank == 0 {
		c.Progress(c.soFar + text)
	}
}

// workDeadline returns when work must end that could use up all the time. It
// leaves the ranks a little time to agree on a report.
func workDeadline(ctx context.Context) time.Time {
	deadline, _ := ctx.Deadline()
	return deadline.Add(-min(time.Until(deadline)/8, 2*time.Second))
}

// countdown returns a function for the time until a deadline. That time stands still while the process is suspended.
func countdown(deadline time.Time) func() time.Duration {
	end := awake.Now().Add(time.Until(deadline))
	return func() time.Duration { return end.Sub(awake.Now()) }
}
