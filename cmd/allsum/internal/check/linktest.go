package check

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/check/rules"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/awake"
)

// How long data is sent to measure a link.
const (
	firstTestDuration = 200 * time.Millisecond
	retestDuration    = 350 * time.Millisecond
)

// A linkTest measures links, over any transport. It works in rounds. The transfers
// of a round run at the same time, and no rank takes part in two of them. All ranks
// run the test, but only rank 0 plans the rounds and judges the results.
type linkTest struct {
	measure  measureFunc
	deadline time.Time

	// These matter on rank 0 only.
	sets     []linkSet                          // no rank is in two sets
	address  func(netprobe.Pair) netip.AddrPort // where to send; nil if the transport needs no address
	progress func(text string)                  // may be nil
}

// A measureFunc is called at both ends of a transfer. Only the sender's sample is used.
type measureFunc func(context.Context, transfer, time.Duration) (netprobe.Sample, error)

// A linkSet is some links that are compared with each other: those between the
// hosts, or those between the GPUs of one host.
type linkSet struct {
	rules.Measured
	ranks []int // for each host or GPU, the rank that sends and receives for it
}

// linksBetweenHosts returns the set of links between the hosts' first ranks.
func linksBetweenHosts(hosts []report.Host, over string, opts Links, interfaceOf func(netprobe.Pair) string) linkSet {
	set := linkSet{Measured: rules.Measured{LinkMatrix: rules.NewLinkMatrix(len(hosts), opts.All, opts.MinGbit.over(over)), Hosts: hosts, Over: over, InterfaceOf: interfaceOf}}
	for _, h := range hosts {
		set.ranks = append(set.ranks, h.Ranks[0])
	}
	return set
}

// A transfer is one measurement of one link, in one direction.
type transfer struct {
	From, To int            // ranks
	Addr     netip.AddrPort `json:",omitzero"`
	Set      int            `json:",omitempty"` // an index into the test's sets
	Ends     netprobe.Pair  // as that set numbers them
}

// A batch is the rounds that the ranks run next. It has none when the test is over.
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
	Detail string
}

// run returns the result on rank 0.
func (t *linkTest) run(ctx context.Context, g *allsum.Group) (linkResult, error) {
	var planned batch
	roundsDone := 0
	end := awake.Now().Add(time.Until(t.deadline))
	for {
		if len(planned.Rounds) == 0 {
			planned = t.plan()
		}
		// Rank 0 sends only as many rounds as are sure to end in time.
		timeFor := max(int(end.Sub(awake.Now())/netprobe.MaxMeasureTime), 0)
		n := min(len(planned.Rounds), timeFor)
		next, err := broadcast(ctx, g, batch{planned.Rounds[:n], planned.Duration})
		if err != nil {
			return linkResult{}, err
		}
		planned.Rounds = planned.Rounds[n:]
		if len(next.Rounds) == 0 {
			return t.judge(len(planned.Rounds) > 0), nil
		}

		mine, err := t.runBatch(ctx, g, next, roundsDone)
		if err != nil {
			return linkResult{}, err
		}
		roundsDone += len(next.Rounds)
		all, err := gather(ctx, g, mine)
		if err != nil {
			return linkResult{}, err
		}
		for _, m := range slices.Concat(all...) {
			t.sets[m.Transfer.Set].Add(m.Transfer.Ends, m.Sample)
		}
	}
}

// runBatch does this rank's part in a batch, and returns what it measured as a sender.
func (t *linkTest) runBatch(ctx context.Context, g *allsum.Group, b batch, roundsDone int) ([]measurement, error) {
	var mine []measurement
	for i, round := range b.Rounds {
		if t.progress != nil {
			t.progress(fmt.Sprintf("links: round %d", roundsDone+i+1))
		}
		for _, tr := range round {
			if tr.From != g.Rank() && tr.To != g.Rank() {
				continue
			}
			sample, err := t.measure(ctx, tr, b.Duration)
			if err != nil {
				return nil, err
			}
			if tr.From == g.Rank() {
				mine = append(mine, measurement{tr, sample})
			}
		}
		if err := g.Do(ctx, allsum.Barrier()); err != nil {
			return nil, err
		}
	}
	return mine, nil
}

// plan asks each set for its next rounds, and merges them so that the sets are
// measured at the same time.
func (t *linkTest) plan() batch {
	next := batch{Duration: firstTestDuration}
	for setIndex, set := range t.sets {
		rounds, retest := set.Next()
		if retest && len(rounds) > 0 {
			next.Duration = retestDuration
		}
		for round, pairs := range rounds {
			if round == len(next.Rounds) {
				next.Rounds = append(next.Rounds, nil)
			}
			for _, p := range pairs {
				tr := transfer{From: set.ranks[p.From], To: set.ranks[p.To], Set: setIndex, Ends: p}
				if t.address != nil {
					tr.Addr = t.address(p)
				}
				next.Rounds[round] = append(next.Rounds[round], tr)
			}
		}
	}
	return next
}

// judge judges all sets. TimedOut says that some planned rounds did not run.
func (t *linkTest) judge(timedOut bool) linkResult {
	var measured []rules.Measured
	possible := 0
	for _, set := range t.sets {
		measured = append(measured, set.Measured)
		possible += len(set.ranks) * (len(set.ranks) - 1)
	}
	result := linkResult{Judgement: rules.Links(measured...)}
	if timedOut {
		result.Findings = append(result.Findings, rules.Unfinished(t.sets[0].Over))
	}
	result.Detail = rules.Summary(result.Judgement, possible)
	return result
}
