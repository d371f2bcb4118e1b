package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// stages are the parts of a check, in the order in which they run and appear in
// a report. A new stage needs a row here, and a file for its functions, messages
// and findings.
var stages = []stage{
	{name: stageJoin, run: runJoin},
	{name: "net", run: runNet, skip: skipNet, notTested: netNotTested, afterFailure: true},
	{name: "hosts", run: runHosts},
	{name: "data", run: runData, notTested: ifSkipped("collectives")},
	{name: "rdma", run: runRDMA, skip: skipRDMA, notTested: rdmaNotTested},
	{name: "gpu", run: runGPU, skip: skipGPU, notTested: gpuNotTested},
	{name: "health", run: runHealth, skip: skipHealth, notTested: healthNotTested},
	{name: stageLinks, run: runLinks, skip: skipLinks, notTested: ifSkipped("the speed of links")},
	{name: "facts", run: runFacts, notTested: factsNotTested},
}

// stagesRunOnce is how many of the first stages a burn-in does not repeat.
const stagesRunOnce = 3

// A stage is one part of a check. All ranks run it together.
type stage struct {
	name string

	// run does the work, adds findings to the report, and returns the stage's line
	// of the report. The stage fails if it adds a finding that is an error, and the
	// check then goes on. Any error but errSkipped says that the check cannot go on.
	run func(context.Context, *checker) (detail string, err error)

	// skip returns why the stage does not run, or "" if it does. All ranks must come
	// to the same answer. It is also called after a failure. Nil means always to run.
	skip func(*checker) string

	// notTested returns what a reader might think that the stage tested, although it
	// did not. It is called when the check has ended, and may be nil. A stage that did
	// not finish counts as skipped.
	notTested func(b *reportBuilder, skipped bool) []string

	// afterFailure makes the stage run even if an earlier one has stopped the check.
	afterFailure bool
}

// ifSkipped returns the notTested function of a stage that tests all or nothing.
func ifSkipped(what string) func(*reportBuilder, bool) []string {
	return func(_ *reportBuilder, skipped bool) []string {
		if skipped {
			return []string{what}
		}
		return nil
	}
}

// The details of stages that a failure kept from starting, or from ending.
const (
	notReached = "not reached"
	unfinished = "did not finish"
)

// errReported is wrapped by the error of a stage whose findings already say why the
// check cannot go on. Such an error adds no finding of its own.
var errReported = errors.New("rank 0 has the details")

// errSkipped is returned by a stage that finds out only as it runs that it has nothing to test.
var errSkipped = errors.New("nothing to test")

// stopped reports whether a stage has stopped the check.
func (c *checker) stopped() bool { return c.err != nil || c.stop }

// runStages runs stages in order, or records in the report why it skips them.
func (c *checker) runStages(ctx context.Context, stages []stage) {
	for _, s := range stages {
		whySkipped := ""
		if s.skip != nil {
			whySkipped = s.skip(c)
		}
		if c.stopped() && !s.afterFailure {
			whySkipped = cmp.Or(whySkipped, notReached)
		}
		if whySkipped == "" {
			c.runStage(ctx, s)
		} else {
			c.report.stage(s.name).Detail = whySkipped
		}
	}
}

// runStage runs and times one stage.
func (c *checker) runStage(ctx context.Context, s stage) {
	c.log.Info(s.name + ": begins")
	c.progress(s.name)
	began := time.Now()
	earlierFindings := len(c.report.Findings)

	detail, err := s.run(ctx, c)
	status := report.Passed
	if errors.Is(err, errSkipped) {
		status = report.Skipped
		err = nil
	}
	c.err = cmp.Or(err, c.err)
	if err != nil && !errors.Is(err, errReported) {
		detail = unfinished
	}
	if err != nil || hasError(c.report.Findings[earlierFindings:]) {
		status = report.Failed
	}
	*c.report.stage(s.name) = report.Stage{Name: s.name, Status: status, Seconds: seconds(time.Since(began)), Detail: detail}
	c.log.Info(fmt.Sprintf("%s: %s, %s", s.name, status, detail))
}
