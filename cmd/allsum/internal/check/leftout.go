package check

import (
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/selflaunch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

// A launcher leaves out the hosts on which a check cannot start, and checks the others.

// blameRefusingHosts makes a failure of the launch out of ranks that refused a flag or a
// variable, as when one host lacks --interface. If the ranks refuse on all of this
// launcher's hosts, the command line is at fault, and the outcome stays as it is.
func blameRefusingHosts(o *launch.Outcome) {
	if o.Failure == nil || o.Failure.Reason != fault.Died || o.Failure.ExitCode != selflaunch.ExitUsage {
		return
	}
	const maxExplained = 5
	var hosts, reasons []string
	var nodes []int
	for _, e := range append([]launch.Exit{o.Failure.Exit}, o.Ranks...) {
		if e.Code != selflaunch.ExitUsage || slices.Contains(nodes, e.Node) {
			continue
		}
		hosts = append(hosts, e.Host)
		nodes = append(nodes, e.Node)
		if len(reasons) < maxExplained {
			reasons = append(reasons, "cannot start on "+e.Host+": "+refusalText(e))
		}
	}
	if slices.ContainsFunc(o.Ranks, func(e launch.Exit) bool { return !slices.Contains(nodes, e.Node) }) {
		o.Failure = &launch.Failure{ExitCode: 1, Nodes: nodes, Fault: fault.Fault{
			Reason: launch.Failed, Code: launch.NoStart, Hosts: hosts, Text: strings.Join(reasons, "; "),
			Fix: "on " + lists.Names(hosts) + ", supply what the message names, or give a value that suits all hosts",
		}}
	}
}

// refusalText returns the error that a rank has printed, without its host's name, which a report could not redact.
func refusalText(e launch.Exit) string {
	for _, line := range slices.Backward(e.Stderr) {
		if _, text, ok := strings.Cut(line, ": "); ok && strings.HasPrefix(line, "allsum check") {
			return text
		}
	}
	return "its ranks refused a flag or a variable"
}

// withoutFailedHosts returns the job for the hosts that are left after some have failed
// to start or to join. It reports false after any other ending, or if no host is left.
func withoutFailedHosts(job launch.Job, f *launch.Failure) (launch.Job, bool) {
	if f == nil || len(f.Hosts) == 0 || f.Code != launch.NoStart && f.Code != launch.NoJoin {
		return job, false
	}
	var failed []int
	for node, h := range job.Hosts {
		// Hosts with different ports may share a name, so the numbers decide if there are any.
		if slices.Contains(f.Nodes, node) || f.Nodes == nil && f.Code == launch.NoStart && slices.Contains(f.Hosts, h.Name) {
			failed = append(failed, node)
		}
	}
	if len(failed) == 0 || len(failed) == len(job.Hosts) {
		return job, false
	}
	return job.Without(failed), true
}

// withLeftOut returns a copy of the other hosts' report, failed for the hosts that were left out.
func withLeftOut(others *report.Report, leftOut []fault.Fault) *report.Report {
	if len(leftOut) == 0 {
		return others
	}
	var b reportBuilder
	var hosts []string
	for _, f := range leftOut {
		b.addLaunchFailure(f)
		if f.Code == launch.NoJoin {
			b.Findings[len(b.Findings)-1].Summary = lists.Names(f.Hosts) + " did not reach the master"
		}
		hosts = append(hosts, f.Hosts...)
	}
	r := *others
	r.Status = report.Failed
	r.Findings = slices.Concat(b.Findings, r.Findings)
	for i, f := range r.Findings {
		if f.ID == requireHosts.id || f.ID == requireWorldSize.id {
			r.Findings[i].Fix = "first do the fix for " + lists.Names(hosts) + ", which the check left out"
		}
	}
	slices.SortStableFunc(r.Findings, func(x, y report.Finding) int { return y.ExitCode() - x.ExitCode() })
	r.Summary = r.Findings[0].Summary
	r.NotTested = append([]string{"anything on " + lists.Names(hosts)}, r.NotTested...)
	r.Stages = slices.Clone(r.Stages)
	join := &r.Stages[slices.IndexFunc(r.Stages, func(s report.Stage) bool { return s.Name == stageJoin })]
	join.Status = report.Failed
	join.Detail += ", without " + lists.Names(hosts)
	return &r
}
