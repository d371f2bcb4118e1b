package bench

import (
	"context"
	"fmt"
	"slices"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/check/rules"
	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report/page"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// This file compares a run across hosts with the rated speed of their NICs.

const gbitPerGB = 8

// ratedBusBW returns the bus bandwidth that the NICs of the slowest host allow, in GB/s, or 0 if that is not known.
func (r *runner) ratedBusBW(ctx context.Context, world *allsum.Group, p *program) (float64, error) {
	local := localRanks(world)
	if local == world.Size() {
		return 0, nil
	}
	type host struct {
		First bool // only a host's first rank reads its facts
		BusBW float64
	}
	mine := host{First: world.LocalRank() == 0}
	if mine.First {
		facts := hostinfo.Begin(ctx).Host()
		gbit := fastestInterface(&facts, r.cfg.Interface)
		if report.UsedRDMA(r.end.Transports) {
			gbit = rules.FabricGbit(&facts, local)
		}
		mine.BusBW = gbit / gbitPerGB * p.busPerHostByte(world.Size(), local)
	}
	all, err := allGather(ctx, world, mine)
	if err != nil {
		return 0, err
	}
	least := all[0].BusBW
	for _, h := range all {
		if h.First {
			least = min(least, h.BusBW)
		}
	}
	return least, nil
}

func fastestInterface(h *hostinfo.Host, filter string) (gbit float64) {
	for _, in := range h.Interfaces {
		if len(in.Addrs) > 0 && (filter == "" || mesh.MatchInterface(filter, in.Name)) {
			gbit = max(gbit, h.RatedGbit(in.Name))
		}
	}
	return gbit
}

// busPerHostByte returns the ratio of bus bandwidth to what a host with some of the ranks sends,
// or 0 for a program that has no simple one.
func (p *program) busPerHostByte(ranks, local int) float64 {
	switch {
	case p.kind == coll.AllToAll:
		return float64(ranks-1) / float64(local*(ranks-local))
	case p.pairwise():
		return 0
	case slices.Contains([]coll.Kind{coll.AllReduce, coll.AllGather, coll.ReduceScatter, coll.Broadcast, coll.Reduce}, p.kind):
		return 1 // as in a ring
	}
	return 0
}

// shareOfRated says how the peak compares with the rated speed. It returns "" if that is not known.
func (r *Report) shareOfRated() string {
	const minSeconds = 0.004 // at the rate that counts as low. In a shorter call, latency counts
	rated := r.Ending.RatedBusBW
	if rated <= 0 || len(r.Rows) == 0 {
		return ""
	}
	peak, _ := r.peak()
	text := fmt.Sprintf("the peak is %.0f%% of the %s GB/s that the NICs are rated for", 100*peak/rated, page.Number(rated))
	low := rules.LowGbit(rated*gbitPerGB, !report.UsedRDMA(r.Ending.Transports)) / gbitPerGB
	largest := slices.MaxFunc(r.Rows, func(a, b Row) int { return a.Size - b.Size })
	switch {
	case peak >= low:
		return text
	case float64(largest.Size) < minSeconds*low*1e9:
		return text + "; larger sizes would come closer"
	}
	return text + "; `allsum check --links` names a slow host or link"
}
