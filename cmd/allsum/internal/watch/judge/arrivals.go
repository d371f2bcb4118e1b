package judge

import (
	"maps"
	"slices"
	"time"
)

// An Arrival is one rank's part in a collective that has ended.
type Arrival struct {
	Enqueued time.Time     // on a clock that all ranks share
	OnGPU    time.Duration // how long the collective ran there; zero if that is not known
}

// Arrivals measures who comes late to a job's collectives. Its zero value is ready.
type Arrivals struct {
	groups map[string]*timedGroup
	// TransferWaits has, by rank, the recent share of its time that it has waited in sends and receives.
	TransferWaits map[int]float64
}

type timedGroup struct {
	members []int
	index   map[int]int                // of each rank in members
	pending map[uint64]map[int]Arrival // by number, and by index of the member

	number        uint64    // of the last collective that was measured
	at            time.Time // when it had its last arrival
	late, waiting []overlap // by member
	periods       []period  // the last one is still open
}

// A period is a run of a group's collectives. The lists are by member.
type period struct {
	elapsed      time.Duration
	calls        int
	late, waited []time.Duration
}

// An overlap counts intervals that overlap as the longest of them. Asynchronous calls,
// such as those for DDP's buckets, are all late by one and the same delay.
type overlap struct {
	end     time.Time
	longest time.Duration
}

// add returns by how much an interval adds to the total.
func (o *overlap) add(start, end time.Time) time.Duration {
	if !start.Before(o.end) {
		o.longest = 0
	}
	more := max(end.Sub(start)-o.longest, 0)
	o.longest += more
	o.end = end
	return more
}

// AllWait reports whether no rank can finish a collective of this kind before all have arrived.
func AllWait(kind string) bool {
	return slices.Contains([]string{"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "barrier"}, kind)
}

// Add notes when a rank arrived at a group's collective with that number. It must be
// one for which [AllWait] holds.
func (a *Arrivals) Add(group string, members []int, number uint64, rank int, arrival Arrival) {
	if a.groups == nil {
		a.groups = map[string]*timedGroup{}
	}
	g := a.groups[group]
	if g == nil {
		g = &timedGroup{members: members, index: map[int]int{}, pending: map[uint64]map[int]Arrival{}}
		g.late, g.waiting = make([]overlap, len(members)), make([]overlap, len(members))
		for i, member := range members {
			g.index[member] = i
		}
		a.groups[group] = g
	}
	i, isMember := g.index[rank]
	if !isMember || number <= g.number {
		return
	}
	if g.pending[number] == nil {
		g.pending[number] = map[int]Arrival{}
	}
	g.pending[number][i] = arrival
}

// Measure takes in the arrivals that were added since its last call.
func (a *Arrivals) Measure() {
	for _, g := range a.groups {
		g.measure()
	}
}

// measure takes the collectives that all members have given, in order.
func (g *timedGroup) measure() {
	maxPending := 1 << 18 / max(len(g.members), 1)
	numbers := slices.Sorted(maps.Keys(g.pending))
	for _, number := range numbers {
		if len(g.pending[number]) == len(g.members) {
			g.measureOne(number, g.pending[number])
		}
	}
	for i, number := range numbers {
		if number <= g.number || i < len(numbers)-maxPending {
			delete(g.pending, number)
		}
	}
}

func (g *timedGroup) measureOne(number uint64, arrivals map[int]Arrival) {
	times := make([]time.Time, len(g.members))
	onGPU := true
	for i, a := range arrivals {
		times[i] = a.Enqueued
		onGPU = onGPU && a.OnGPU > 0
	}
	last := slices.MaxFunc(times, time.Time.Compare)
	if onGPU {
		// The collective ends on all GPUs together. So it runs shortest on the one that starts last.
		for i, a := range arrivals {
			times[i] = last.Add(-a.OnGPU)
		}
		clear(g.late) // on a GPU, a group's collectives do not overlap
		clear(g.waiting)
	}
	const maxSkipped = 16 // more than a few rooted calls in between mean that calls were missed
	follows := g.number > 0 && number-g.number <= maxSkipped
	elapsed := max(last.Sub(g.at), 0)
	g.number, g.at = number, last
	if !follows {
		return
	}

	if n := len(g.periods); n == 0 || g.periods[n-1].elapsed >= minPeriod {
		size := len(g.members)
		g.periods = append(g.periods[max(n-periods, 0):], period{late: make([]time.Duration, size), waited: make([]time.Duration, size)})
	}
	p := &g.periods[len(g.periods)-1]
	p.elapsed += elapsed
	p.calls++
	sorted := slices.SortedFunc(slices.Values(times), time.Time.Compare)
	usual, latest := sorted[(len(sorted)-1)/2], sorted[len(sorted)-1]
	for i, t := range times {
		p.late[i] += g.late[i].add(usual, t)
		p.waited[i] += g.waiting[i].add(t, latest)
	}
}
