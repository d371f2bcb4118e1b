package rules

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// losing returns a measurement of a link that loses a share of its packets at random.
func losing(random *rand.Rand, share float64) netprobe.Sample {
	s := netprobe.Sample{Gbit: 23, Sent: 1000}
	for i := 0; share > 0 && i < s.Sent; i++ {
		if random.Float64() < share {
			s.Lost++
		}
	}
	return s
}

func TestLossyHostIsReportedOnceAndAsLossy(t *testing.T) {
	for seed := range uint64(90) {
		random := rand.New(rand.NewPCG(seed, 0))
		n := []int{3, 4, 8, 33, 64}[seed%5]
		share := []float64{0.01, 0.1}[seed%2]
		direction := []string{"outgoing", "incoming", "both"}[seed%3]
		bad := random.IntN(n)
		j, _ := simulate(between(n, 0), func(p netprobe.Pair, _ int) netprobe.Sample {
			s := losing(random, 0)
			if p.From == bad && direction != "incoming" || p.To == bad && direction != "outgoing" {
				s = losing(random, share)
			}
			if p.From == bad || p.To == bad { // lost acknowledgements slow the other direction down
				s.Gbit /= 10
			}
			return s
		})
		if len(j.Findings) != 1 || slices.ContainsFunc(j.Links, func(l report.Link) bool { return l.Slow || l.Lossy && l.Tries < 2 }) {
			t.Fatalf("seed %d: got %+v", seed, j)
		}
		f := j.Findings[0]
		if f.ID != "link.lossy" || !slices.Equal(f.Hosts, numbered(n).names([]int{bad})) || f.Interface != "eth2" || !strings.Contains(f.Summary, direction) {
			t.Errorf("seed %d: got %+v, want %s of host %d", seed, f, direction, bad)
		}
	}
}

// describeFindings writes each finding's severity, id and hosts.
func describeFindings(findings []report.Finding) string {
	return strings.Join(mapped(findings, func(f report.Finding) string { return fmt.Sprint(f.Severity, " ", f.ID, f.Hosts) }), ", ")
}

func TestLostPackets(t *testing.T) {
	type pair = netprobe.Pair
	for name, c := range map[string]struct {
		loses func(p pair, try int) bool
		lost  int // of 1000
		want  string
	}{
		"only once":    {func(p pair, try int) bool { return p.From == 1 && try == 0 }, 100, ""},
		"a few":        {func(p pair, _ int) bool { return p.From == 1 }, 2, ""},
		"one pair":     {func(p pair, _ int) bool { return p == pair{From: 3, To: 1} }, 10, "error link.lossy[gpu0001 gpu0003]"},
		"on all links": {func(pair, int) bool { return true }, 10, "error link.lossy[]"},
	} {
		j, _ := simulate(between(4, 0), func(p pair, try int) netprobe.Sample {
			return netprobe.Sample{Gbit: 23, Sent: 1000, Lost: map[bool]int{true: c.lost}[c.loses(p, try)]}
		})
		if got := describeFindings(j.Findings); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestLongRoundTrips(t *testing.T) {
	type pair = netprobe.Pair
	const us = time.Microsecond
	ofHost := func(p pair) bool { return p.From == 1 || p.To == 1 }
	for name, c := range map[string]struct {
		hosts       int
		isLong      func(pair) bool
		usual, long time.Duration
		want        string
	}{
		"a host":             {3, ofHost, 20 * us, 3000 * us, "warning link.long-round-trip[gpu0001]"},
		"a pair":             {6, func(p pair) bool { return p.From+p.To == 1 }, 20 * us, 3000 * us, "warning link.long-round-trip[gpu0000 gpu0001]"},
		"more switches":      {6, ofHost, 10 * us, 500 * us, ""},
		"all are far apart":  {6, ofHost, 2000 * us, 6000 * us, ""},
		"two sites":          {6, func(p pair) bool { return p.From/3 != p.To/3 }, 20 * us, 3000 * us, ""},
		"only one direction": {6, func(p pair) bool { return p.From == 1 }, 20 * us, 3000 * us, ""},
	} {
		j, _ := simulate(between(c.hosts, 0), func(p pair, _ int) netprobe.Sample {
			return netprobe.Sample{Gbit: 23, AckRTT: map[bool]time.Duration{false: c.usual, true: c.long}[c.isLong(p)]}
		})
		if got := describeFindings(j.Findings); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
