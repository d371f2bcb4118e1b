package check

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/check/rules"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// The bytes in one send: enough that its launch hardly counts, even on NVLink.
const betweenHosts, withinHost = 32 << 20, 256 << 20

// A linkOrder has a child measure links through its group. Rank 0's says which.
type linkOrder struct {
	Links
	Until time.Time
	Hosts []report.Host
	GPUs  []int // by rank, the number of its GPU among its host's
}

// run measures between the hosts' first ranks, and then between the GPUs of each host.
func (o linkOrder) run(ctx context.Context, g *allsum.Group) (all linkReport, err error) {
	var between, within []chart
	if len(o.Hosts) > 1 {
		between = []chart{hostChart(o.Hosts, "nccl", o.Links, func(netprobe.Pair) string { return "" })}
	}
	for i, h := range o.Hosts {
		c := chart{Measured: rules.Measured{Hosts: o.Hosts, Over: "nccl", Host: i}}
		for _, rank := range h.Ranks {
			if !slices.Contains(c.GPUs, o.GPUs[rank]) {
				c.GPUs, c.ranks = append(c.GPUs, o.GPUs[rank]), append(c.ranks, rank)
			}
		}
		if c.Chart = rules.NewChart(len(c.ranks), o.All, 0); len(c.ranks) > 1 {
			within = append(within, c)
		}
	}
	var details []string
	for _, part := range []struct {
		charts []chart
		bytes  int
		name   string
	}{{between, betweenHosts, "NCCL: "}, {within, withinHost, "between GPUs: "}} {
		s := sweep{charts: part.charts, until: o.Until, progress: func(string) {}}
		s.measure = func(ctx context.Context, t trial, length time.Duration) (netprobe.Sample, error) {
			return sendAndTime(ctx, g, t, part.bytes, length)
		}
		r, err := s.run(ctx, g)
		if err != nil {
			return all, err
		}
		if all.Findings, all.Links = append(all.Findings, r.Findings...), append(all.Links, r.Links...); len(part.charts) > 0 {
			details = append(details, part.name+r.Detail)
		}
	}
	all.Detail = strings.Join(details, "; ")
	return all, nil
}

// sendAndTime is both ends' part in a trial. It takes the best of several
// transfers, which a busy host spoils the least.
func sendAndTime(ctx context.Context, g *allsum.Group, t trial, bytes int, length time.Duration) (s netprobe.Sample, err error) {
	data, err := allsum.Alloc[uint8](g, bytes)
	if err != nil {
		return s, err
	}
	defer func() { err = errors.Join(err, data.Free()) }()
	do := func(calls ...allsum.Call) {
		for _, call := range calls {
			if err == nil {
				err = g.Do(ctx, call)
			}
		}
	}
	// best repeats a transfer and its receipt for as long as the sender says.
	best := func(buf *allsum.Array[uint8], length time.Duration) time.Duration {
		const fewest = 3 // the first may connect
		least, receipt, more := time.Hour, data.Slice(0, 1), []uint8{1}
		for i, began := 1, time.Now(); more[0] == 1 && err == nil; i++ {
			if g.Rank() == t.To {
				do(allsum.Recv(buf, t.From), allsum.Send(receipt, t.From), allsum.Recv(more, t.From))
				continue
			}
			sent := time.Now()
			do(allsum.Send(buf, t.To), allsum.Recv(receipt, t.To))
			if least = min(least, time.Since(sent)); i >= fewest && time.Since(began) > length {
				more[0] = 0
			}
			do(allsum.Send(more, t.To))
		}
		return least
	}
	s.RTT = best(data.Slice(0, 1), length/20)
	s.Gbit = 8 * float64(bytes) / float64(best(data, length/2))
	return s, err
}
