package judge

import (
	"regexp"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/causes"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
	"github.com/allsum-go/allsum/internal/lists"
)

// With allsum as PyTorch's backend, the ranks find the culprits themselves. The verdict is
// then in their errors, which begin with its culprits and its reason for this purpose.
var verdictText = regexp.MustCompile(`CollectiveError: (?:ranks? ([\d,.-]+) (?:is|are) at fault|it is unclear which rank is at fault) \(([a-z.-]+)\): (.*)`)

// backendFixes has the fix for a verdict, by the id of its finding.
var backendFixes = map[string]string{
	StuckRank: "find out what it does in place of that call; if that is only slow, give the group a longer timeout",
	Mismatch:  sameCalls,
	Deadlock:  orderCalls + "; and all members of a new group must call new_group",
	Network:   libraryFixes[Network],
	Crashed:   libraryFixes[Crashed],
}

// Verdict returns that of allsum's backend, if the error has one, or else nil. Its Text is a whole sentence.
func (e *Error) Verdict() *fault.Fault {
	groups := verdictText.FindStringSubmatch(e.Text)
	if groups == nil {
		return nil
	}
	return &fault.Fault{Reason: fault.Reason(groups[2]), Culprits: lists.Unfold(groups[1], rendezvous.MaxSize), Text: groups[3]}
}

// verdictCause makes a victim of a rank that has only got the verdict.
var verdictCause = causes.Cause{Kind: causes.PeerLost, Meaning: "allsum has ended the job", Fix: "read the rest of that error"}

// ofVerdict returns the finding for the first verdict in the ranks' errors, or nil.
func (s *analysis) ofVerdict() *report.Finding {
	for _, r := range s.Ranks {
		if r.Error == nil || r.Error.cause() != verdictCause {
			continue
		}
		verdict := r.Error.Verdict()
		id, culprits := idOf(verdict), s.existing(verdict.Culprits)
		lines := detailLines(culprits, func(rank int) []string { return s.Ranks[rank].stackLines() })
		fix := backendFixes[id]
		if verdict.Reason == fault.Left {
			fix = equalSteps
		}
		return s.finding(id, culprits, verdict.Text, lines, fix)
	}
	return nil
}
