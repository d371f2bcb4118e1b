package check

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/allsumtest"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/lists"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/internal/testenv/need"
)

// These tests simulate the measurements, so they do not depend on the machine's
// speed. The network campaign in package e2e has the same cases on real, shaped links.

// fullGbit is the rate of a healthy simulated link. It is that for which the interfaces are rated.
const fullGbit = 1.0

// simulateLinks tests TCP between some hosts, and returns rank 0's report. The first
// host has two ranks, and the others one. Sample gives the measurement of a link.
func simulateLinks(t *testing.T, hosts int, opts Links, sample func(netprobe.Pair) netprobe.Sample) *report.Report {
	t.Helper()
	hostOf := append(lists.UpTo(hosts), 0)
	measure := func(_ context.Context, tr transfer, _ time.Duration) (netprobe.Sample, error) {
		if tr.Addr.Addr().As4()[3] != byte(1+hostOf[tr.To]) {
			t.Errorf("%+v goes to another host's address", tr)
		}
		return sample(netprobe.Pair{From: hostOf[tr.From], To: hostOf[tr.To]}), nil
	}
	reports := make([]*report.Report, len(hostOf))
	var ranks sync.WaitGroup
	for rank, g := range allsumtest.Groups(t, len(hostOf)) {
		ranks.Go(func() {
			c := &checker{
				Options: Options{Links: opts}, cfg: allsum.Config{Rank: rank}, group: g,
				report: judged(nil, hostOf...), probe: &networkProbe{results: healthyNetwork(hosts)},
			}
			for i, h := range c.probe.results.Hosts {
				c.report.Hosts[i].Facts = h.Facts
			}
			if _, err := c.testTCPLinks(softDeadline{t.Context(), time.Now().Add(time.Hour)}, measure); err != nil {
				t.Errorf("rank %d: %v", rank, err)
			}
			reports[rank] = c.report.finish(0)
		})
	}
	ranks.Wait()
	for rank, r := range reports[1:] {
		if r.Summary != reports[0].Summary || r.ExitCode() != reports[0].ExitCode() || len(r.Links) > 0 {
			t.Errorf("rank %d has %+v\nwant rank 0's verdict, and no links", rank+1, r)
		}
	}
	if len(reports[0].Links) != hosts*(hosts-1) {
		t.Errorf("rank 0 has the links %+v", reports[0].Links)
	}
	return reports[0]
}

// wantPhrases checks the words of a report's first finding.
func wantPhrases(t *testing.T, r *report.Report, phrases ...string) {
	t.Helper()
	if len(r.Findings) == 0 {
		t.Fatal("there is no finding")
	}
	f := r.Findings[0]
	for _, phrase := range phrases {
		if !strings.Contains(f.Summary+"\n"+f.Message+"\n"+f.Fix, phrase) {
			t.Errorf("%+v lacks %q", f, phrase)
		}
	}
}

func TestSlowLinks(t *testing.T) {
	type pair = netprobe.Pair
	for name, c := range map[string]struct {
		hosts         int
		slow          func(pair) bool
		finding, says string
		slowLinks     int
	}{
		"a sender":        {4, func(p pair) bool { return p.From == 1 }, "link.slow-host[1][b]", "host b sends at", 3},
		"a receiver":      {4, func(p pair) bool { return p.To == 0 }, "link.slow-host[0 4][a]", "host a receives at", 3},
		"two senders":     {5, func(p pair) bool { return p.From == 1 || p.From == 4 }, "link.slow-host[1 4][b e]", "hosts b, e send", 8},
		"one of three":    {3, func(p pair) bool { return p.From == 2 || p.To == 2 }, "link.slow-host[2][c]", "sends and receives", 4},
		"a pair":          {4, func(p pair) bool { return p == pair{From: 3, To: 1} }, "link.slow-pair[1 3][b d]", "from d to b", 1},
		"one of only two": {2, func(p pair) bool { return p.From == 1 }, "link.slow-pair[0 1 2][a b]", "with 2 hosts it cannot be told", 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := simulateLinks(t, c.hosts, Links{Measure: true}, func(p pair) netprobe.Sample {
				if c.slow(p) {
					return netprobe.Sample{Gbit: fullGbit / 4}
				}
				return netprobe.Sample{Gbit: fullGbit}
			})
			wantReport(t, r, 1, c.finding)
			wantPhrases(t, r, c.says, "retest")
			slowInRetests := slices.DeleteFunc(slices.Clone(r.Links), func(l report.Link) bool { return !l.Slow || l.Tries < 2 })
			if len(slowInRetests) != c.slowLinks || r.Findings[0].Interface != "eth0" {
				t.Errorf("got %+v\n%+v", r.Findings, r.Links)
			}
		})
	}
}

// allAt returns measurements that are the same for all links.
func allAt(gbit float64) func(netprobe.Pair) netprobe.Sample {
	return func(netprobe.Pair) netprobe.Sample { return netprobe.Sample{Gbit: gbit, RTT: 30 * time.Microsecond} }
}

func TestLinksThatAreAlike(t *testing.T) {
	r := simulateLinks(t, 3, Links{Measure: true, All: true, MinGbit: Floors{Each: fullGbit / 10}}, allAt(fullGbit))
	wantReport(t, r, 0)
	for _, l := range r.Links {
		if l.GbitPerS != fullGbit || l.RTTMicro != 30 || l.Over != "tcp" {
			t.Errorf("got %+v", l)
		}
	}

	r = simulateLinks(t, 3, Links{Measure: true, MinGbit: Floors{Each: 10}}, allAt(fullGbit))
	wantReport(t, r, 1, "link.min-gbit[][]")
	wantPhrases(t, r, "6 of 6 links are under 10 Gbit/s")
}

func TestLinksFarBelowTheirRatedSpeed(t *testing.T) {
	r := simulateLinks(t, 3, Links{Measure: true}, allAt(fullGbit/100))
	wantReport(t, r, 0, "link.below-rated[][]")
	wantPhrases(t, r, "eth0 is rated for 1")
}

func TestBusyHostIsNoSlowLink(t *testing.T) {
	r := simulateLinks(t, 4, Links{Measure: true}, func(p netprobe.Pair) netprobe.Sample {
		if p.From == 2 || p.To == 2 {
			return netprobe.Sample{Gbit: fullGbit / 10, CPUBound: true}
		}
		return netprobe.Sample{Gbit: fullGbit}
	})
	wantReport(t, r, 0)
}

// measureInGroup has a group measure the links of two made-up hosts. The first has
// two GPUs for three ranks. Arrays in host memory take the same calls as on GPUs.
func measureInGroup(t *testing.T, timeout time.Duration) (r linkResult) {
	t.Helper()
	var ranks sync.WaitGroup
	for rank, g := range allsumtest.Groups(t, 4) {
		ranks.Go(func() {
			request := gpuLinksRequest{Links: Links{Measure: true}, Deadline: time.Now().Add(timeout)}
			if rank == 0 {
				request.Hosts = []report.Host{{Name: "a", Ranks: []int{0, 2, 3}}, {Name: "b", Ranks: []int{1}}}
				request.GPUs = []int{0, 0, 0, 1}
				request.Buses = make([]string, 4)
			}
			mine, err := request.run(t.Context(), g)
			if err != nil {
				t.Error(err)
			} else if rank == 0 {
				r = mine
			}
		})
	}
	ranks.Wait()
	return r
}

func TestLinksThroughAGroup(t *testing.T) {
	if testing.Short() {
		t.Skip("-short leaves it out, since the race detector is slow on large buffers")
	}
	got := ""
	for _, l := range measureInGroup(t, time.Hour).Links {
		got += fmt.Sprint(l.From, l.To, l.GPUs)
		if l.GbitPerS <= 0 || l.RTTMicro <= 0 || l.Over != "nccl" {
			t.Errorf("got %+v", l)
		}
	}
	if want := "ab[]ba[]aa[0 1]aa[1 0]"; got != want {
		t.Errorf("measured %s, want %s", got, want)
	}
}

func TestLinksWithoutTimeAreNoPass(t *testing.T) {
	if r := measureInGroup(t, 0); len(r.Links) > 0 || len(r.Findings) == 0 || r.Findings[0].ID != "link.unfinished" || r.Findings[0].ExitCode() != 1 {
		t.Errorf("got %+v", r)
	}
}

func linksOnGPU(ctx context.Context, cfg allsum.Config, args []string) (err error) {
	if cfg.Device, err = gpu.Open(0, gpu.WithOnlyNCCL()); err != nil {
		return err
	}
	return jobtest.Joined(func(ctx context.Context, g *allsum.Group, _ []string) error {
		request := gpuLinksRequest{Links: Links{Measure: true}, Deadline: time.Now().Add(time.Minute)}
		if g.Rank() == 0 {
			request.Hosts = []report.Host{{Name: "a", Ranks: []int{0}}, {Name: "b", Ranks: []int{1}}}
			request.GPUs = []int{0, 0}
			request.Buses = make([]string, 2)
		}
		r, err := request.run(ctx, g)
		jobtest.Notify(fmt.Sprintf("measured %d, by %v: %+v", len(r.Links), g.Transports(), r))
		return err
	})(ctx, cfg, args)
}

func TestLinksThroughNCCL(t *testing.T) {
	if _, err := gpu.Count(); err != nil {
		need.MissingGPU(t, err)
	}
	ranks := (&jobtest.Job{Program: "links", Size: 2}).StartAll(t)
	said := ranks[0].Await("measured ")
	t.Log(said)
	if !strings.HasPrefix(said, "2, ") || !strings.Contains(said, "nccl/") {
		t.Error("want two links, through NCCL")
	}
	ranks[0].Succeeds()
	ranks[1].Succeeds()
}
