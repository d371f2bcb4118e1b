package explain

import (
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/causes"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/internal/lists"
)

// hasVerdict reports whether allsum, as the backend, has told a rank who is at fault.
func hasVerdict(r judge.Rank) bool { return r.Error != nil && r.Error.Verdict() != nil }

// notSeen lists what the files leave open. The cause may be nil.
func (e *evidence) notSeen(cause *report.Finding) (sentences []string) {
	const mostFiles = 3
	for _, file := range e.unread[:min(len(e.unread), mostFiles)] {
		sentences = append(sentences, "All or part of "+file+".")
	}
	if more := len(e.unread) - mostFiles; more > 0 {
		sentences = append(sentences, "All or part of "+report.Count(more, "more file")+".")
	}
	if i := slices.IndexFunc(e.unplaced, failure.isCause); i >= 0 {
		sentences = append(sentences, "Which rank had this error: "+e.unplaced[i].headline())
	}
	if len(e.dumps) > 0 {
		missing := slices.DeleteFunc(lists.UpTo(len(e.dumped)), func(rank int) bool { return e.dumped[rank] })
		if len(missing) > 0 {
			sentences = append(sentences, "A dump of "+lists.Ranks(missing)+".")
		}
	}
	switch {
	case cause == nil || e.verdict != nil || slices.ContainsFunc(e.job.Ranks, hasVerdict):
	case cause.ID == judge.StuckRank && len(cause.Ranks) == 1 && !e.job.Ranks[cause.Ranks[0]].Recorded:
		sentences = append(sentences, "Any call of "+lists.Ranks(cause.Ranks)+". It is named as the only rank that did not report waiting.")
	case cause.ID == judge.Network && len(e.dumps) == 0 && e.someError(causes.Network) == nil:
		sentences = append(sentences, "The calls' element types, which only dumps have. Types that differ can hang a call too.")
	}
	if e.folded {
		sentences = append(sentences, "The lines that Ray left out as repeated; RAY_DEDUP_LOGS=0 keeps them.")
	}
	if e.restarts > 0 {
		sentences = append(sentences, "Why earlier attempts failed. This is the last one that did.")
	}
	return sentences
}
