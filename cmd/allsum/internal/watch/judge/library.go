package judge

import (
	"cmp"
	"fmt"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/job/blame"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// verdictIDs has the finding for each reason of a verdict. Any other reason is a crash.
var verdictIDs = map[fault.Reason]string{
	fault.Mismatch: Mismatch, fault.Deadlock: Deadlock, fault.LinkBroken: Network,
	fault.Timeout: StuckRank, fault.Silent: StuckRank, fault.Left: StuckRank, fault.MissingRank: StuckRank,
}

func idOf(verdict *fault.Fault) string {
	id := cmp.Or(verdictIDs[verdict.Reason], Crashed)
	if id == StuckRank && len(verdict.Culprits) == 0 && verdict.Code != fault.CodeAnyRank {
		return Network
	}
	return id
}

// libraryFixes replace the usual fixes, which are for PyTorch's users.
var libraryFixes = map[string]string{
	StuckRank: "find out what it does after its last call: ALLSUM_CALL_SITES=1 gives that call's line, and SIGQUIT ends it with its stacks",
	Mismatch:  sameCalls,
	Deadlock:  "make these calls in the same order on all ranks, compare their tags, and use Post for sends and receives that must not wait for other calls",
	Network:   "run `allsum check --links` on these hosts",
	Straggler: "compare its share of the work, and its host's load, with the other ranks'",
	Crashed:   "read that rank's output",
}

// OfLibrary returns the findings for a job of allsum's own library, whose ranks have
// given their wait graph, and their verdict if they have reached one.
func OfLibrary(hosts []string, graph blame.WaitGraph, verdict *fault.Fault, lastToArrive []int) (findings []report.Finding) {
	j := &Job{Ranks: make([]Rank, len(hosts))}
	stalled := false
	for rank, a := range graph.Ranks {
		j.Ranks[rank] = Rank{Host: hosts[rank], Recorded: a.State != blame.Silent}
		if a.State == blame.Silent {
			j.Ranks[rank].Condition = NoHeartbeat
		}
		stalled = stalled || a.State == blame.Waiting
	}
	switch {
	case verdict != nil:
		id := idOf(verdict)
		findings = append(findings, *j.finding(id, j.existing(verdict.Culprits), verdict.Sentence(), nil, cmp.Or(verdict.Fix, libraryFixes[id])))
	case stalled && graph.Blockers.OneOf:
		findings = append(findings, *j.finding(StuckRank, nil, "a receive from any rank waits for "+graph.Awaited, nil, libraryFixes[StuckRank]))
	case stalled:
		f := analyze(j, graph).stall()
		if len(f.Ranks) == 0 || j.Ranks[f.Ranks[0]].Recorded {
			f.Fix = libraryFixes[f.ID]
		}
		findings = append(findings, *f)
	}
	if len(lastToArrive) > 0 {
		summary := fmt.Sprintf("%s %s arriving last", j.name(lastToArrive), oneOrMany(lastToArrive, "keeps", "keep"))
		f := j.finding(Straggler, lastToArrive, summary, nil, libraryFixes[Straggler])
		f.Severity = report.Warning
		findings = append(findings, *f)
	}
	return findings
}
