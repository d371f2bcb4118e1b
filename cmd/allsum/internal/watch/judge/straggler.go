package judge

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

// A rank is a straggler if its lateness takes minShare of the time of the last periods, and
// at least half of that share in all of them but one. A single slow step, such as a
// checkpoint, therefore does not count.
const (
	minShare  = 0.10
	periods   = 12
	minPeriod = time.Second
)

const stragglerFix = "compare its data loading and its share of the work with the other ranks'; " +
	"if the host is the cause, `allsum doctor` there shows its GPUs"

func lowerMedian[T cmp.Ordered](values []T) T {
	return slices.Sorted(slices.Values(values))[(len(values)-1)/2]
}

// total adds up the periods.
func (g *timedGroup) total() period {
	sum := period{late: make([]time.Duration, len(g.members)), waited: make([]time.Duration, len(g.members))}
	for _, p := range g.periods {
		sum.elapsed += p.elapsed
		sum.calls += p.calls
		for i := range g.members {
			sum.late[i] += p.late[i]
			sum.waited[i] += p.waited[i]
		}
	}
	return sum
}

// excess returns for each member by what share of the time it was later than is usual.
func (p period) excess() []float64 {
	usual := lowerMedian(p.late)
	shares := make([]float64, len(p.late))
	for i, late := range p.late {
		shares[i] = float64(late-usual) / float64(max(p.elapsed, 1))
	}
	return shares
}

// persistentlyLate returns the indexes of the members that are late in nearly every period.
func (g *timedGroup) persistentlyLate() (late []int) {
	if len(g.periods) <= periods {
		return nil
	}
	onTime := make([]int, len(g.members))
	for _, p := range g.periods[:periods] {
		for i, share := range p.excess() {
			if share < minShare/2 {
				onTime[i]++
			}
		}
	}
	for i, share := range g.total().excess() {
		if share >= minShare && onTime[i] <= 1 {
			late = append(late, i)
		}
	}
	return late
}

// Stragglers returns a warning about the ranks that keep arriving last, or nil.
func (j *Job) Stragglers(a *Arrivals) *report.Finding {
	var now time.Time
	for _, g := range a.groups {
		if g.at.After(now) {
			now = g.at
		}
	}
	var active []string
	waits := maps.Collect(maps.All(a.TransferWaits)) // by rank, the share of its time in all waits
	for _, key := range slices.Sorted(maps.Keys(a.groups)) {
		g := a.groups[key]
		if sum := g.total(); now.Sub(g.at) < sum.elapsed {
			active = append(active, key)
			for i, rank := range g.members {
				waits[rank] += float64(sum.waited[i]) / float64(sum.elapsed)
			}
		}
	}

	var stragglers []int
	var worst float64
	var evidence string
	for _, key := range active {
		g := a.groups[key]
		var groupWaits []float64
		for _, rank := range g.members {
			groupWaits = append(groupWaits, waits[rank])
		}
		slices.Sort(groupWaits)
		usualWait := groupWaits[len(groupWaits)/2]
		sum := g.total()
		excess := sum.excess()
		for _, i := range g.persistentlyLate() {
			// A rank that is late because it waits elsewhere is a victim. It waits as much as the others do.
			if waits[g.members[i]] > usualWait-excess[i]/2 {
				continue
			}
			stragglers = append(stragglers, g.members[i])
			if excess[i] > worst {
				worst = excess[i]
				late := time.Duration(excess[i] * float64(sum.elapsed) / float64(sum.calls))
				evidence = fmt.Sprintf("on average %.3g ms later than the others, in the last %d collectives of the %s, over %.0f s",
					late.Seconds()*1000, sum.calls, j.title(key), sum.elapsed.Seconds())
			}
		}
	}
	if len(stragglers) == 0 {
		return nil
	}
	stragglers = lists.Distinct(stragglers)
	summary := fmt.Sprintf("%s %s arriving last, which costs up to %.0f%% of the job's time",
		j.name(stragglers), oneOrMany(stragglers, "keeps", "keep"), 100*min(worst, 1))
	f := j.finding(Straggler, stragglers, summary, []string{evidence}, stragglerFix)
	f.Severity = report.Warning
	return f
}
