package launch

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/awake"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

// A Preflight says how the nodes are checked before an attempt. The agents run this
// binary's check command in place of the program.
type Preflight int

// The preflights.
const (
	NoPreflight    Preflight = iota
	LinksPreflight           // check --links
	FullPreflight            // and --gpu-health
)

// preflightLimit is for when all ranks are frozen. It is longer than the check's own time limit.
const preflightLimit = 6 * time.Minute

// planPreflight gives the check a rank for each GPU that the program will use, or else one.
func planPreflight(part assignment, programProcs int) (plan, *Failure) {
	path, err := os.Executable()
	if err != nil {
		return plan{}, cannotStart(part.Host, err)
	}
	gpus, _ := countGPUs() // if that fails on a host with GPUs, the check says why
	p := plan{
		procs: min(max(gpus, 1), programProcs), path: path,
		// With short calls, a very slow node still gets as far as the links stage, which names it.
		argv:  []string{path, "check", "--links", "--json", "--tensor-elements=65536"},
		grace: OwnRanksGrace, stopTimeout: OwnRanksStopTimeout,
	}
	if part.Job.Preflight == FullPreflight {
		p.argv = append(p.argv, "--gpu-health")
	}
	return p, nil
}

// A preflightResult is what the coordinator needs of a check's report.
type preflightResult struct {
	Rank int // that printed it
	// The Ranks of an error are those that the job should avoid.
	Errors   []report.Finding
	Warnings []string
}

// readPreflight returns the first report that one of a node's ranks has printed, if any.
// One of a rank that knows only that it was stopped does not count.
func readPreflight(ranks []*rank) *preflightResult {
	for _, r := range ranks {
		saved, err := report.Parse(r.printed)
		if err != nil {
			continue
		}
		check, err := saved.Check()
		if err != nil || slices.ContainsFunc(check.Findings, func(f report.Finding) bool { return f.ID == string(fault.Canceled) }) {
			continue
		}
		result := &preflightResult{Rank: r.Rank}
		for _, f := range check.Findings {
			if f.Severity == report.Error {
				f.Ranks = ranksToAvoid(f, check.Hosts)
				result.Errors = append(result.Errors, f)
			} else if f.ID != "job.single-rank" {
				result.Warnings = append(result.Warnings, report.Plain(f.Summary))
			}
		}
		return result
	}
	return nil
}

// ranksToAvoid returns a finding's culprits, but of a bad link only those of the end that it excludes.
func ranksToAvoid(f report.Finding, hosts []report.Host) []int {
	var excluded []int
	for _, h := range hosts {
		if slices.Contains(f.Exclude, h.Name) {
			excluded = append(excluded, h.Ranks...)
		}
	}
	if excluded == nil {
		return f.Ranks
	}
	return slices.DeleteFunc(excluded, func(rank int) bool { return !slices.Contains(f.Ranks, rank) })
}

// A preflightRun is a preflight, as the coordinator sees it.
type preflightRun struct {
	began, deadline time.Time
	result          *preflightResult // of the lowest rank that has one
	verdict         *Failure         // unless nil, the job has failed, and this only adds to the diagnosis
}

func (r *preflightRun) add(result *preflightResult) {
	if result != nil && (r.result == nil || result.Rank < r.result.Rank) {
		r.result = result
	}
}

func preflightProcs(p *participant) int { return p.PreflightProcs }

func (c *coordinator) startPreflight(nodes []*participant) {
	c.announce("preflight: checking " + lists.Names(hostsOf(nodes)))
	c.preflight = &preflightRun{began: awake.Now(), deadline: awake.Now().Add(preflightLimit)}
	s := start{attemptInfo: attemptInfo{Size: sizeOf(nodes, preflightProcs)}, Preflight: true}
	c.startRanks(nodes, s, preflightProcs)
}

// endPreflight leaves out the nodes at fault. Another preflight then checks the rest, since a
// fault can hide others. An error that names no node ends the job.
func (c *coordinator) endPreflight() {
	run := c.preflight
	lostNode := c.failure != nil && (c.failure.Code == NodeLost || c.failure.Code == NoStart)
	unexplained := c.fatal
	if c.fatal == nil {
		c.waitAgain(false)
	}
	switch {
	case c.fatal != nil:
	case lostNode:
		c.announce(c.failure.Text)
	case c.failure == nil && run.result != nil && len(run.result.Errors) == 0:
		c.passPreflight()
	default:
		unexplained = c.leaveOutCulprits()
	}
	if f := cmp.Or(run.verdict, unexplained); f != nil {
		if unexplained != nil && f != unexplained {
			c.announce(unexplained.Text)
		}
		c.decide(f)
	}
}

func (c *coordinator) passPreflight() {
	for _, p := range c.members {
		p.checked = true
	}
	text := fmt.Sprintf("preflight: %s passed in %.1f s", report.Count(len(c.members), "node"), awake.Now().Sub(c.preflight.began).Seconds())
	if warnings := c.preflight.result.Warnings; len(warnings) > 0 {
		text += fmt.Sprintf(", with %s: %s", report.Count(len(warnings), "warning"), strings.Join(warnings[:min(len(warnings), 3)], "; "))
	}
	if a := c.attemptToExplain(); a != nil && a.Cause.ID != string(Failed) && a.Cause.ID != string(Resized) {
		a.Preflight = "no node is at fault, so the cause is probably in the program"
		text += ". No node is at fault, so the cause of the failure is probably in the program"
		c.sendHistory()
	}
	c.announce(text)
}

// attemptToExplain returns the latest attempt, if it has failed and no preflight has judged it yet.
func (c *coordinator) attemptToExplain() *report.Attempt {
	all := c.history.Attempts
	if len(all) == 0 || all[len(all)-1].Cause == nil || all[len(all)-1].Preflight != "" {
		return nil
	}
	return &all[len(all)-1]
}

// leaveOutCulprits acts on a preflight that has failed. It returns the failure if that names no node, or all.
func (c *coordinator) leaveOutCulprits() (unexplained *Failure) {
	var failures []*Failure
	if result := c.preflight.result; result != nil {
		for _, finding := range result.Errors {
			failures = append(failures, preflightFailure(finding))
		}
	}
	if failures == nil { // its ranks have crashed, or refused a variable
		crash := Outcome{Failure: cmp.Or(c.failure, failf(FailedPreflight, "", "it gave no report"))}.finding()
		failures = append(failures, preflightFailure(crash))
	}
	unexplained = failures[0]
	for _, f := range failures {
		nodes := nodesWith(f.Culprits, c.members, preflightProcs)
		f.Culprits = nil // they are not the program's ranks
		if len(nodes) == 0 || len(nodes) == len(c.members) {
			continue
		}
		unexplained = nil
		if nodes = slices.DeleteFunc(nodes, func(p *participant) bool { return p.leftOut }); len(nodes) > 0 {
			f.Hosts = hostsOf(nodes)
			if a := c.attemptToExplain(); a != nil {
				a.Preflight = "left out " + lists.Names(f.Hosts)
			}
			c.leaveOut(nodes, f)
		}
	}
	return unexplained
}

func preflightFailure(finding report.Finding) *Failure {
	text := "the preflight found " + finding.ID + ": " + report.Plain(finding.Summary)
	for line := range strings.Lines(finding.Message) {
		text += "\n  " + strings.TrimSpace(report.Plain(line))
	}
	f := newFailure(fault.Reason(finding.ID), "", text)
	f.Code = FailedPreflight
	f.Culprits = finding.Ranks
	f.Hosts = finding.Hosts
	f.Fix = report.Plain(finding.Fix)
	return f
}
