package schedule_test

import (
	"flag"
	"fmt"
	"testing"

	"github.com/allsum-go/allsum/internal/backend/cpu/schedule/costmodel"
	"github.com/allsum-go/allsum/internal/coll"
)

var full = flag.Bool("full", false, "model every size of group and of call, which takes minutes")

// A schedule does not know its network, so the same one must do well on all of these.
var networks = []costmodel.Network{
	{Latency: 10e-6, Gbit: 25},
	{Latency: 1e-3, Gbit: 1},
	{Latency: 1e-3, Gbit: 10},
}

var modeledKinds = []coll.Kind{
	coll.Barrier, coll.AllReduce, coll.Reduce, coll.Broadcast, coll.AllGather, coll.ReduceScatter,
	coll.AllToAll, coll.Gather, coll.Scatter,
}

// A class is some groups, and how many times the textbook's best their schedules may take.
type class struct {
	name  string
	limit float64
}

var (
	equalHosts = class{"equal hosts", 1.5}
	// The textbook's formulas take every host as full.
	unequalHosts = class{"unequal hosts", 3}
	oneHost      = class{"one host", 1.5}
)

func classOf(c costmodel.Case) class {
	switch {
	case c.Ranks <= c.PerHost:
		return oneHost
	case c.Ranks%c.PerHost != 0:
		return unequalHosts
	}
	return equalHosts
}

// grid returns the sizes of group to model, and for each the sizes of call.
func grid() (ranks []int, bytes func(ranks int) []int) {
	if !*full {
		return []int{2, 3, 8, 16, 17, 24, 64, 136, 256, 1000}, func(ranks int) []int {
			if ranks > 256 {
				return []int{8, 64 << 20}
			}
			return []int{8, 4 << 10, 16 << 10, 64 << 10, 1 << 20, 64 << 20, 1 << 30}
		}
	}
	ranks = []int{2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 24, 32, 33, 40, 64, 72, 100, 128, 136, 256, 257, 264, 512, 1000, 1024, 2056, 4096}
	return ranks, func(ranks int) (bytes []int) {
		for n := 8; n <= 1<<30; n *= 2 {
			bytes = append(bytes, n)
			if ranks <= 512 && n < 1<<30 {
				bytes = append(bytes, n+n/8, n+n/2) // a choice is worst beside a rule's limit
			}
		}
		return bytes
	}
}

func cases(kind coll.Kind) (all []costmodel.Case) {
	groups, sizes := grid()
	for _, ranks := range groups {
		for _, perHost := range []int{1, 8} {
			for _, bytes := range sizes(ranks) {
				// Skip a size that only repeats the smallest call.
				hasParts := kind != coll.AllReduce && kind != coll.Reduce && kind != coll.Broadcast
				if bytes == 8 || kind != coll.Barrier && (!hasParts || bytes >= 8*ranks) {
					all = append(all, costmodel.Case{Kind: kind, Ranks: ranks, PerHost: perHost, Bytes: bytes})
				}
			}
		}
	}
	return all
}

// A result is how one case compares with the textbook.
type result struct {
	costmodel.Case
	ratio float64
}

func (r result) String() string {
	return fmt.Sprintf("%.2f times the textbook's best, for %d bytes on %d ranks at %d a host", r.ratio, r.Bytes, r.Ranks, r.PerHost)
}

// With -v, this logs the worst case of each collective, network and class.
func TestSchedulesAreCloseToTheTextbooksBest(t *testing.T) {
	for _, kind := range modeledKinds {
		t.Run(kind.String(), func(t *testing.T) {
			t.Parallel()
			worst := map[class][]result{}
			for _, c := range cases(kind) {
				class, run := classOf(c), c.Schedule()
				if worst[class] == nil {
					worst[class] = make([]result, len(networks))
				}
				for i, network := range networks {
					if ratio := run.Time(network) / c.Textbook(network); ratio > worst[class][i].ratio {
						worst[class][i] = result{c, ratio}
					}
				}
			}
			for _, class := range []class{equalHosts, unequalHosts, oneHost} {
				for i, r := range worst[class] {
					report := t.Logf
					if r.ratio > class.limit {
						report = t.Errorf
					}
					report("%s, %+v: %v", class.name, networks[i], r)
				}
			}
		})
	}
}

// This extends the test above to the V forms, as far as their counts are equal.
func TestEqualCountsCostTheSameAsNoCounts(t *testing.T) {
	plain := map[coll.Kind]coll.Kind{
		coll.AllGatherV: coll.AllGather, coll.ReduceScatterV: coll.ReduceScatter, coll.GatherV: coll.Gather, coll.ScatterV: coll.Scatter,
	}
	for kind := range plain {
		for _, c := range cases(kind) {
			if c.Ranks > 136 {
				continue
			}
			got := c.Schedule().Time(networks[0])
			c.Kind = plain[kind]
			if want := c.Schedule().Time(networks[0]); got != want {
				t.Errorf("%+v takes %g s, and its V form %g s", c, want, got)
			}
		}
	}
}

func TestMessagesDoNotMultiplyWithTheRanks(t *testing.T) {
	for _, kind := range []coll.Kind{coll.AllReduce, coll.AllGather, coll.ReduceScatter} {
		for _, ranks := range []int{256, 1024} {
			c := costmodel.Case{Kind: kind, Ranks: ranks, PerHost: 8, Bytes: 64 << 20}
			messages := c.Schedule().NetworkMessages()
			t.Logf("%v on %d ranks: %d messages", kind, ranks, messages)
			if messages > 3000 {
				t.Errorf("%v on %d ranks: a rank sends %d messages over the network", kind, ranks, messages)
			}
		}
	}
}
