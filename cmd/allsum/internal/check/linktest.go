package check

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/check/rules"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// How long a link is loaded.
const firstTry, retry = 200 * time.Millisecond, 350 * time.Millisecond

// A sweep measures links in rounds, in each of which no rank is twice. All ranks
// run it. Rank 0 alone has the charts, and tells the others what is next.
type sweep struct {
	charts   []chart
	address  func(netprobe.Pair) netip.AddrPort // nil if trials need none
	progress func(text string)
	until    time.Time

	// measure is called at both ends of a trial. The sender's sample counts.
	measure func(context.Context, trial, time.Duration) (netprobe.Sample, error)
}

// A chart's ends are some ranks.
type chart struct {
	rules.Measured
	ranks []int
}

// A schedule is the next rounds. There are none once the sweep is over.
type schedule struct {
	Rounds [][]trial
	Length time.Duration
}

// A trial is one measurement.
type trial struct {
	From, To int            // ranks
	Addr     netip.AddrPort `json:",omitzero"`
	Chart    int            `json:",omitempty"`
	Ends     netprobe.Pair
}

type result struct {
	Trial  trial
	Sample netprobe.Sample
}

// A linkReport is what a sweep found.
type linkReport struct {
	rules.Judgement
	Detail string
}

// run returns the report on rank 0.
func (s *sweep) run(ctx context.Context, g *allsum.Group) (linkReport, error) {
	rounds, late := 0, false
	var planned schedule
	for {
		if len(planned.Rounds) == 0 {
			planned = s.plan()
		}
		// Only as many rounds are told as are sure to end in time.
		n := min(len(planned.Rounds), max(int(time.Until(s.until)/netprobe.LongestMeasure), 0))
		late = n == 0 && len(planned.Rounds) > 0
		next, err := tell(ctx, g, schedule{planned.Rounds[:n], planned.Length})
		planned.Rounds = planned.Rounds[n:]
		if err != nil || len(next.Rounds) == 0 {
			return s.judge(late), err
		}
		var mine []result
		for _, round := range next.Rounds {
			rounds++
			s.progress(fmt.Sprintf("links: round %d", rounds))
			for _, t := range round {
				if t.From != g.Rank() && t.To != g.Rank() {
					continue
				}
				sample, err := s.measure(ctx, t, next.Length)
				if err != nil {
					return linkReport{}, err
				} else if t.From == g.Rank() {
					mine = append(mine, result{t, sample})
				}
			}
			if err := barrier(ctx, g); err != nil {
				return linkReport{}, err
			}
		}
		all, err := collect(ctx, g, mine)
		if err != nil {
			return linkReport{}, err
		}
		for _, results := range all {
			for _, r := range results {
				s.charts[r.Trial.Chart].Add(r.Trial.Ends, r.Sample)
			}
		}
	}
}

// plan lays the charts' next rounds side by side. No rank is in two charts.
func (s *sweep) plan() schedule {
	next := schedule{Length: firstTry}
	for i, c := range s.charts {
		rounds, retest := c.Next()
		if retest && len(rounds) > 0 {
			next.Length = retry
		}
		for r, pairs := range rounds {
			if r == len(next.Rounds) {
				next.Rounds = append(next.Rounds, nil)
			}
			for _, p := range pairs {
				t := trial{From: c.ranks[p.From], To: c.ranks[p.To], Chart: i, Ends: p}
				if s.address != nil {
					t.Addr = s.address(p)
				}
				next.Rounds[r] = append(next.Rounds[r], t)
			}
		}
	}
	return next
}

func (s *sweep) judge(late bool) (r linkReport) {
	possible := 0
	for _, c := range s.charts {
		j := rules.Links(c.Measured)
		r.Findings, r.Links, r.Unjudged = append(r.Findings, j.Findings...), append(r.Links, j.Links...), r.Unjudged+j.Unjudged
		possible += len(c.ranks) * (len(c.ranks) - 1)
	}
	if late {
		r.Findings = append(r.Findings, rules.Unfinished(s.charts[0].Over))
	}
	r.Detail = rules.Summary(r.Judgement, possible)
	return r
}

// hostChart returns the chart whose ends are the first ranks of the hosts.
func hostChart(hosts []report.Host, over string, l Links, by func(netprobe.Pair) string) chart {
	c := chart{Measured: rules.Measured{Chart: rules.NewChart(len(hosts), l.All, l.MinGbit), Hosts: hosts, Over: over, By: by}}
	for _, h := range hosts {
		c.ranks = append(c.ranks, h.Ranks[0])
	}
	return c
}
