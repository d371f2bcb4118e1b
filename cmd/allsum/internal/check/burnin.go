package check

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/awake"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// A burn-in repeats the stages that need no new group, in rounds, until --duration is over.

var burnInUnfinished = findingKind{
	id:  "check.unfinished",
	fix: "wait for the check to end and replace this report; if it is not running, find out what ended it, and run it again",
}

const notEnded = "the burn-in has not ended"

// A roundVerdict is what rank 0 tells the others after a round.
type roundVerdict struct {
	BurnIn       report.BurnIn
	Intermittent []report.Finding
	Last         bool
}

// saveNoPass replaces the report of an earlier check, which a crash in the first round would leave.
func (c *checker) saveNoPass() {
	if c.Duration > 0 && c.Interim != nil && c.cfg.Rank == 0 && !c.stopped() {
		b := c.report.clone()
		b.add(burnInUnfinished.finding(notEnded, "this report was saved in its first round"))
		c.Interim(b.finish(time.Since(c.began)))
	}
}

// burnIn goes on after the first round, which is in c.report. Each further round starts from a copy
// of formed. At the end, c.report has a round that has not ended, or only what formed has.
func (c *checker) burnIn(formed *reportBuilder) {
	c.history = newHistory(c.began)
	for more := true; more; {
		ctx, cancel := awake.WithTimeout(c.untimed, c.Timeout)
		more = c.endRound(ctx, formed)
		if more {
			c.runRound(ctx)
			more = !c.stopped()
		}
		cancel()
	}
}

// endRound adds c.report to the history, and reports whether another round follows.
func (c *checker) endRound(ctx context.Context, formed *reportBuilder) bool {
	h := c.history
	elapsed := awake.Since(c.began)
	fresh := h.addRound(c.report, h.until(elapsed))
	c.report = formed.clone()
	if c.cfg.Rank == 0 {
		fresh = append(fresh, h.judgeLinks()...)
	}
	verdict, err := broadcast(ctx, c.group, roundVerdict{h.burnIn, h.ofLinks.Findings, elapsed >= c.Duration})
	if err != nil {
		c.err = err
		return false
	}
	h.burnIn = verdict.BurnIn
	h.ofLinks.Findings = verdict.Intermittent
	if c.cfg.Rank == 0 && !verdict.Last {
		c.showSoFar(fresh)
	}
	return !verdict.Last
}

// showSoFar logs the new findings, and hands out a report if that is due.
func (c *checker) showSoFar(fresh []report.Finding) {
	h := c.history
	b := h.merged()
	for _, f := range fresh {
		if slices.ContainsFunc(b.Findings, func(kept report.Finding) bool { return kept.Summary == f.Summary }) { // no other explains it
			c.log.Warn(fmt.Sprintf("round %d: %s %s: %s", h.burnIn.Rounds, f.Severity, f.ID, f.Summary))
		}
	}
	done := report.Elapsed(h.burnIn.Seconds) + " of " + report.Elapsed(c.Duration.Seconds())
	c.soFar = fmt.Sprintf("%s, round %d, %s; ", done, h.burnIn.Rounds+1, report.Count(len(b.Findings), "finding"))
	if c.Interim == nil || len(fresh) == 0 && time.Now().Before(c.nextInterim) {
		return
	}
	began := time.Now()
	b.add(burnInUnfinished.finding(notEnded, "this report was saved after "+done))
	c.Interim(b.finish(time.Since(c.began)))
	const minPause, pausePerWork = 5 * time.Second, 20 // a large report takes seconds to write
	c.nextInterim = time.Now().Add(max(minPause, pausePerWork*time.Since(began)))
}

// runRound runs the stages that are repeated, with new facts and new children.
func (c *checker) runRound(ctx context.Context) {
	c.endRDMAAgent()
	c.ownFacts = nil
	if c.facts != nil {
		c.startCollectingFacts(ctx, nil)
	}
	c.runStages(ctx, stages[stagesRunOnce:])
}

// interrupted reports whether Ctrl-C has ended a burn-in that was going well. After a round
// has taken far longer than all others, the user has ended a hang.
func (c *checker) interrupted() bool {
	if c.history == nil || fault.CodeOf(c.err) != fault.CodeInterrupted {
		return false
	}
	const ratio, margin = 3, 30 // seconds
	round := c.history.until(awake.Since(c.began))
	return round[1]-round[0] < ratio*c.history.longestRound+margin
}

// endBurnIn returns a builder with all rounds. After Ctrl-C, the round in progress counts only with its findings.
func (c *checker) endBurnIn(interrupted bool) *reportBuilder {
	h := c.history
	ended := h.burnIn.Seconds
	for i, s := range c.report.Stages {
		if interrupted && s.Detail == unfinished {
			c.report.Stages[i].Status = report.Skipped
		}
	}
	h.addFailures(c.report, h.until(awake.Since(c.began)))
	b := h.merged()
	if left := c.Duration.Seconds() - ended; left >= 1 {
		b.NotTested = append(b.NotTested, "the last "+report.Elapsed(left)+" of --duration")
	}
	return b
}
