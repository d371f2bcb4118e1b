package check

import (
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/hostfile"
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
	for _, e := range append([]launch.Exit{o.Failure.Exit}, o.Ranks...) {
		if e.Code != selflaunch.ExitUsage || slices.Contains(hosts, e.Host) {
			continue
		}
		hosts = append(hosts, e.Host)
		if len(reasons) < maxExplained {
			reasons = append(reasons, "cannot start on "+e.Host+": "+refusalText(e))
		}
	}
	if slices.ContainsFunc(o.Ranks, func(e launch.Exit) bool { return !slices.Contains(hosts, e.Host) }) {
		o.Failure = &launch.Failure{ExitCode: 1, Fault: fault.Fault{
			Reason: launch.Failed, Code: launch.NoStart, Hosts: hosts, Text: strings.Join(reasons, "; "),
			Fix: "on " + lists.Names(hosts) + ", supply what the message names, or give a value that suits all hosts",
		}}
	}
}

// refusalText returns the error that a rank has printed.
func refusalText(e launch.Exit) string {
	for _, line := range slices.Backward(e.Stderr) {
		if text, ok := strings.CutPrefix(line, "allsum check: "); ok {
			return text
		}
	}
	return "its ranks refused a flag or a variable"
}

// withoutFailedHosts returns the job for the hosts that are left after a failure to start
// on some. It reports false after any other ending, or if no host is left.
func withoutFailedHosts(job launch.Job, f *launch.Failure) (launch.Job, bool) {
	if f == nil || f.Reason != launch.Failed || f.Code != launch.NoStart {
		return job, false
	}
	rest := slices.DeleteFunc(slices.Clone(job.Hosts), func(h hostfile.Host) bool { return slices.Contains(f.Hosts, h.Name) })
	if len(rest) == 0 || len(rest) == len(job.Hosts) {
		return job, false
	}
	if rest[0] != job.Hosts[0] {
		job.MasterAddr = "" // it was the first host's
	}
	job.Hosts = rest
	return job, true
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
		hosts = append(hosts, f.Hosts...)
	}
	r := *others
	r.Status = report.Failed
	r.Findings = slices.Concat(b.Findings, r.Findings)
	slices.SortStableFunc(r.Findings, func(x, y report.Finding) int { return y.ExitCode() - x.ExitCode() })
	r.Summary = r.Findings[0].Summary
	r.NotTested = append([]string{"anything on " + lists.Names(hosts)}, r.NotTested...)
	r.Stages = slices.Clone(r.Stages)
	join := &r.Stages[slices.IndexFunc(r.Stages, func(s report.Stage) bool { return s.Name == stageJoin })]
	join.Status = report.Failed
	join.Detail += ", without " + lists.Names(hosts)
	return &r
}
