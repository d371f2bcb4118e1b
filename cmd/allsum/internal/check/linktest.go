package check

import (
	"net/netip"
	"slices"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/check/rules"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

// How long data is sent to measure a link.
const (
	firstTestDuration = 200 * time.Millisecond
	retestDuration    = 350 * time.Millisecond
)

// A linkTest measures links, over any transport. It works in rounds. The transfers
// of a round run at the same time, and no rank takes part in two of one set. Rank 0
// plans the rounds and judges the results.
type linkTest struct {
	sets []linkSet
	// setsPerRound is how many sets may share a round, if they have the same ranks. Each
	// set is then retested alone. It is 0 if no rank is in two sets: all share all rounds.
	setsPerRound int
	timeLeft     func() time.Duration
}

// A linkSet is some links that are compared with each other: those between the
// hosts in one network, or those between the GPUs of one host.
type linkSet struct {
	rules.Measured
	ranks   []int                              // for each host or GPU, the rank that sends and receives for it
	address func(netprobe.Pair) netip.AddrPort // where to send; nil if the transport needs no address
	// optional says that the check does not fail if there is no time for this set.
	optional bool
}

// firstRanks returns the ranks that act for some hosts.
func firstRanks(hosts []report.Host) (ranks []int) {
	for _, h := range hosts {
		ranks = append(ranks, h.Ranks[0])
	}
	return ranks
}

// A transfer is one measurement of one link, in one direction.
type transfer struct {
	From, To int            // ranks
	Addr     netip.AddrPort `json:",omitzero"`
	Set      int            `json:",omitempty"` // an index into the test's sets
	Ends     netprobe.Pair  // as that set numbers them
}

// A batch is the rounds that the ranks run next.
type batch struct {
	Rounds   [][]transfer
	Duration time.Duration // of each transfer
}

type measurement struct {
	Transfer transfer
	Sample   netprobe.Sample
}

// A linkResult is what a linkTest found.
type linkResult struct {
	rules.Judgement
	Detail    string
	OutOfTime []string // the networks of the optional sets that were not finished
}

// lacksLosses reports whether the lost packets of some link that works were not counted.
func (r linkResult) lacksLosses() bool {
	return slices.ContainsFunc(r.Links, func(l report.Link) bool { return l.Loss == nil && l.GbitPerS > 0 })
}

func (r linkResult) notTested() []string {
	if len(r.OutOfTime) == 0 {
		return nil
	}
	return []string{"some links on " + lists.Names(r.OutOfTime) + " (raise --timeout-seconds)"}
}

// drive runs the test on rank 0. RunBatch runs some rounds, one after another and each
// within netprobe.MaxMeasureTime, and returns their measurements.
func (t *linkTest) drive(runBatch func(batch) ([]measurement, error)) (linkResult, error) {
	planned := t.plan()
	for len(planned.Rounds) > 0 {
		// Run only as many rounds as are sure to end in time.
		n := min(len(planned.Rounds), int(t.timeLeft()/netprobe.MaxMeasureTime))
		if n <= 0 {
			break
		}
		measurements, err := runBatch(batch{planned.Rounds[:n], planned.Duration})
		if err != nil {
			return linkResult{}, err
		}
		for _, m := range measurements {
			t.sets[m.Transfer.Set].Add(m.Transfer.Ends, m.Sample)
		}
		planned.Rounds = planned.Rounds[n:]
		if len(planned.Rounds) == 0 {
			planned = t.plan()
		}
	}
	unfinished := map[int]bool{}
	for ; len(planned.Rounds) > 0; planned = t.plan() {
		for _, tr := range slices.Concat(planned.Rounds...) {
			unfinished[tr.Set] = true
		}
	}
	return t.judge(unfinished), nil
}

// plan asks the first sets that are not finished for their next rounds, and merges
// them so that those sets are measured at the same time.
func (t *linkTest) plan() batch {
	next := batch{Duration: firstTestDuration}
	limited := t.setsPerRound > 0
	merged := 0
	for setIndex, set := range t.sets {
		if limited && merged > 0 && set.OnlyRetestsLeft() {
			continue
		}
		rounds, retest := set.Next()
		if len(rounds) == 0 {
			continue
		}
		if retest {
			next.Duration = retestDuration
		}
		for round, pairs := range rounds {
			if round == len(next.Rounds) {
				next.Rounds = append(next.Rounds, nil)
			}
			for _, p := range pairs {
				tr := transfer{From: set.ranks[p.From], To: set.ranks[p.To], Set: setIndex, Ends: p}
				if set.address != nil {
					tr.Addr = set.address(p)
				}
				next.Rounds[round] = append(next.Rounds[round], tr)
			}
		}
		merged++
		if limited && (retest || merged == t.setsPerRound) {
			break
		}
	}
	return next
}

// judge judges all sets. Unfinished has the indexes of those for which the time ran out.
func (t *linkTest) judge(unfinished map[int]bool) (result linkResult) {
	var measured []rules.Measured
	possible := 0
	timedOut := false
	for i, set := range t.sets {
		measured = append(measured, set.Measured)
		possible += len(set.ranks) * (len(set.ranks) - 1)
		if unfinished[i] && set.optional {
			result.OutOfTime = append(result.OutOfTime, set.Network)
		} else if unfinished[i] {
			timedOut = true
		}
	}
	result.Judgement = rules.Links(measured...)
	if timedOut {
		result.Findings = append(result.Findings, rules.Unfinished(t.sets[0].Over))
	}
	result.Detail = rules.Summary(result.Judgement, possible)
	return result
}
