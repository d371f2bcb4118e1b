package check

import (
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch"
	"github.com/allsum-go/allsum/internal/job/fault"
)

func TestLauncherReportsTheCause(t *testing.T) {
	// failed is the result of a rank that had this verdict.
	failed := func(reason fault.Reason, culprit int) Result {
		b := judged(nil, 0, 1)
		b.failure(&fault.Fault{Reason: reason, Culprits: []int{culprit}})
		return Result{Report: b.finish(0)}
	}
	passed := Result{Report: judged(nil, 0, 1).finish(0)}
	failure := func(reason fault.Reason, code fault.Code, culprits ...int) *launch.Failure {
		return &launch.Failure{Fault: fault.Fault{Reason: reason, Code: code, Culprits: culprits, Text: "why", Hosts: []string{"h"}}}
	}
	died, interrupted := failure(fault.Died, "", 1), failure(fault.Canceled, "")
	for name, c := range map[string]struct {
		failure *launch.Failure
		overdue bool
		results map[int]Result // the launcher stopped rank 0 if there is a failure
		want    string
	}{
		"a pass":                     {nil, false, map[int]Result{0: passed, 1: passed}, ""},
		"a pass, then Ctrl-C":        {interrupted, false, map[int]Result{0: passed}, ""},
		"a pass, then a crash":       {died, false, map[int]Result{0: passed}, "rank.died[1][h]"},
		"no result":                  {nil, false, nil, "job.launch[][]"},
		"a rank that was frozen":     {died, false, map[int]Result{0: failed(fault.Died, 1), 1: failed(fault.Silent, 0)}, "rank.silent[0][a]"},
		"a rank that was slow":       {died, false, map[int]Result{0: failed(fault.MissingRank, 1)}, "join.missing-rank[1][b]"},
		"a death before joining":     {died, false, map[int]Result{0: failed(fault.Canceled, 0)}, "rank.died[1][h]"},
		"Ctrl-C":                     {interrupted, false, map[int]Result{0: failed(fault.Canceled, 0)}, "rank.canceled[][]"},
		"Ctrl-C before any rank":     {interrupted, false, nil, "rank.canceled[][]"},
		"the launcher's own timeout": {interrupted, true, map[int]Result{0: failed(fault.Canceled, 0)}, "call.timeout[][]"},
		"a lost node":                {failure(launch.Failed, launch.NodeLost), false, nil, "job.launch[][h]"},
		"nodes that never met":       {failure(launch.Failed, launch.NoJoin), false, nil, "job.launch[][h]"},
	} {
		t.Run(name, func(t *testing.T) {
			outcome := launch.Outcome{Failure: c.failure, Size: 2, Ranks: []launch.Exit{{Stopped: c.failure != nil}, {Rank: 1}}}
			r := Launch{Outcome: outcome, Results: c.results, Overdue: c.overdue}.Result(Options{}).Report
			if c.want == "" {
				wantReport(t, r, 0)
			} else {
				wantReport(t, r, 1, c.want)
			}
		})
	}
}
