package check

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/check/rules"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

// burnIn merges rounds of 10 s, in which all links between some hosts carry 100 Gbit/s unless change says otherwise.
func burnIn(hosts, rounds int, change func(round int, b *reportBuilder)) *report.Report {
	formed := judged(nil, lists.UpTo(hosts)...)
	h := newHistory(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC))
	for round := range rounds {
		b := formed.clone()
		for _, from := range b.Hosts {
			for _, to := range b.Hosts {
				if from.Name != to.Name {
					b.Links = append(b.Links, report.Link{From: from.Name, To: to.Name, Over: "tcp", Interface: "eth0", GbitPerS: 100, Loss: new(0.0), Tries: 1})
				}
			}
		}
		change(round, b)
		h.addRound(b, h.until(time.Duration(round+1)*10*time.Second))
	}
	h.judgeLinks()
	return h.merged().finish(time.Duration(rounds) * 10 * time.Second)
}

// dips gives links a slow try, with some chance. The retest is fine.
func dips(seed uint64, chance func(report.Link) float64) func(int, *reportBuilder) {
	random := rand.New(rand.NewPCG(seed, 17))
	return func(_ int, b *reportBuilder) {
		for i, l := range b.Links {
			if random.Float64() < chance(l) {
				b.Links[i].WorstGbit = new(10.0)
			}
		}
	}
}

func culpritsOf(r *report.Report) (all []string) {
	for _, f := range r.Findings {
		all = append(all, fmt.Sprint(f.ID, f.Hosts))
	}
	return all
}

func TestLinksThatAreBadAtTimes(t *testing.T) {
	const noise = 0.002
	for name, c := range map[string]struct {
		hosts int
		isBad func(report.Link) bool
		want  string
	}{
		"only noise":  {6, func(report.Link) bool { return false }, "[]"},
		"a sender":    {6, func(l report.Link) bool { return l.From == "c" }, "[link.intermittent[c]]"},
		"a receiver":  {3, func(l report.Link) bool { return l.To == "c" }, "[link.intermittent[c]]"},
		"a host":      {4, func(l report.Link) bool { return l.From == "c" || l.To == "c" }, "[link.intermittent[c]]"},
		"a pair":      {6, func(l report.Link) bool { return l.From+l.To == "bd" }, "[link.intermittent[b d]]"},
		"all links":   {6, func(report.Link) bool { return true }, "[link.intermittent[]]"},
		"one of two":  {2, func(l report.Link) bool { return l.From == "b" }, "[link.intermittent[a b]]"},
		"both of two": {2, func(report.Link) bool { return true }, "[link.intermittent[]]"},
	} {
		for seed := range uint64(20) {
			r := burnIn(c.hosts, 300, dips(seed, func(l report.Link) float64 {
				if c.isBad(l) {
					return 0.1
				}
				return noise
			}))
			if got := fmt.Sprint(culpritsOf(r)); got != c.want || len(r.Findings) > 0 && r.Findings[0].Interface != "eth0" {
				t.Errorf("%s, seed %d: got %+v, want %s on eth0", name, seed, r.Findings, c.want)
			}
		}
	}
}

func TestBusyCPUMakesNoBadSample(t *testing.T) {
	r := burnIn(4, 100, func(round int, b *reportBuilder) {
		for i, l := range b.Links {
			if l.From == "c" && round%3 == 2 {
				b.Links[i].GbitPerS = 1
				b.Links[i].CPUBound = true
			}
		}
	})
	if r.Status != report.Passed || r.BurnIn.BadLinkSamples != 0 || r.BurnIn.LinkSamples != 1200 {
		t.Errorf("got %+v, %+v", r.Findings, r.BurnIn)
	}
}

func TestOneBadSampleIsKeptAndBlamesNobody(t *testing.T) {
	r := burnIn(4, 100, func(round int, b *reportBuilder) {
		if round == 40 {
			b.Links[0].WorstGbit = new(3.0)
		}
	})
	l := r.Links[0]
	if len(r.Findings) > 0 || *l.WorstGbit != 3 || l.GbitPerS != 100 || l.BadRounds != 1 || fmt.Sprint(r.BurnIn.BadLinksAt) != "between 6m40s and 6m50s" {
		t.Errorf("got %+v, %+v, %+v", r.Findings, l, r.BurnIn)
	}
}

func TestOneBadRoundFailsTheBurnIn(t *testing.T) {
	r := burnIn(3, 100, func(round int, b *reportBuilder) {
		b.add(gpuIdle.finding("always", "seen"))
		b.stage("data").Status = report.Passed
		if round == 6 {
			b.add(wrongData.finding("wrong data", "a bit"), 1)
			b.stage("data").Status = report.Failed
		}
	})
	wantReport(t, r, 3, "data.wrong[1][b]", "gpu.idle[][]")
	if got := r.Findings[0].Message + "|" + r.Findings[1].Message; got != "in 1 of 100 rounds, between 1m and 1m10s: a bit|seen" || r.Stages[3].Status != report.Failed {
		t.Errorf("got %q, %+v", got, r.Stages)
	}
}

func TestFlappingHostGetsOneFinding(t *testing.T) {
	slow := dips(1, func(l report.Link) float64 { return map[bool]float64{true: 0.2}[l.From == "c"] })
	r := burnIn(4, 100, func(round int, b *reportBuilder) {
		slow(round, b)
		hosts := map[int][]string{10: {"a", "c"}, 20: {"c"}, 30: nil, 40: {"a", "b"}}
		if blamed, seen := hosts[round]; seen {
			b.addForHosts([]report.Finding{{ID: "link.slow-pair", Severity: report.Error, Hosts: blamed, Exclude: blamed[:min(len(blamed), 1)], Interface: "eth0"}})
		}
	})
	if got := fmt.Sprint(culpritsOf(r)); got != "[link.intermittent[c] link.slow-pair[]]" {
		t.Errorf("got %s", got)
	}
}

func TestReportOfABurnInStopsGrowing(t *testing.T) {
	saved := func(rounds int) []byte {
		slow := dips(1, func(l report.Link) float64 { return map[bool]float64{true: 0.3}[l.From == "c"] })
		r := burnIn(3, rounds, func(round int, b *reportBuilder) {
			slow(round, b)
			if round%2 == 0 {
				b.add(wrongData.finding("wrong data", fmt.Sprint("in round ", round)), 1)
			}
		})
		var out bytes.Buffer
		if err := r.WriteJSON(&out); err != nil {
			t.Fatal(err)
		}
		return out.Bytes()
	}
	short, long := saved(300), saved(10000)
	if 10*len(long) > 12*len(short) {
		t.Errorf("%d bytes after 300 rounds, and %d after 10,000", len(short), len(long))
	}
	s, err := report.Parse(long)
	if err != nil {
		t.Fatal(err)
	}
	r, err := s.Check()
	var page strings.Builder
	if err != nil || r.WriteHTML(&page) != nil || !strings.Contains(page.String(), "link.intermittent on c, eth0") {
		t.Errorf("%v; the page has no timeline: %.3000s", err, page.String())
	}
}

func TestSpansForgetNoTime(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var spans report.Spans
	var times []float64
	for range 500 {
		at := 1e4 * random.Float64()
		times = append(times, at)
		spans = spans.With(report.Span{at, at + 1})
	}
	for _, at := range times {
		if !slices.ContainsFunc(spans, func(s report.Span) bool { return s[0] <= at && at+1 <= s[1] }) || len(spans) != report.MaxSpans {
			t.Fatalf("%v is not in %v", at, []report.Span(spans))
		}
	}
}

func TestWhatABurnInMakesOfItsSamples(t *testing.T) {
	for name, c := range map[string]struct {
		change func(round int, l *report.Link)
		want   string
	}{
		"rails that share a slot are faster on a retest": {func(_ int, l *report.Link) { l.WorstGbit = new(45.0) }, "[]"},
		"an early outage of all links": {func(round int, l *report.Link) {
			if round >= 20 && round < 24 {
				l.GbitPerS = 10
			}
		}, "[link.intermittent[]]"},
		"losses that no retest repeats": {func(round int, l *report.Link) {
			if l.To == "b" && round%10 == 0 {
				l.Loss, l.WorstLoss = new(0.0016), 0.01
			}
		}, "[link.intermittent[b]]"},
	} {
		r := burnIn(4, 1000, func(round int, b *reportBuilder) {
			for i := range b.Links {
				c.change(round, &b.Links[i])
			}
		})
		if got := fmt.Sprint(culpritsOf(r)); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestWorstRateOfTheFirstRoundIsKept(t *testing.T) {
	l := burnIn(2, 3, func(round int, b *reportBuilder) { b.Links[0].GbitPerS = []float64{40, 400, 300}[round] }).Links[0]
	if worst, _ := l.Worst(); worst != 40 || l.GbitPerS != 400 {
		t.Errorf("got %v to %v", worst, l.GbitPerS)
	}
}

func TestCtrlCInAHangIsNoPass(t *testing.T) {
	for since, want := range map[time.Duration]bool{15 * time.Second: true, 10 * time.Minute: false} {
		c := &checker{began: time.Now().Add(-since), history: newHistory(time.Now()), err: fault.ErrInterrupted}
		c.history.addRound(judged(nil, 0, 1), report.Span{0, 10})
		if c.interrupted() != want {
			t.Errorf("%v after the start, with one round of 10 s: got %v", since, !want)
		}
	}
}

// Host 700 is slow on rail 3, and host 300 loses packets on rail 5 in the second round.
func TestBurnInOf1024HostsWithEightRails(t *testing.T) {
	if testing.Short() {
		t.Skip("-short leaves it out, since the race detector is slow on so many links")
	}
	const hosts = 1024
	formed := judged(nil, lists.UpTo(hosts)...)
	for i := range formed.Hosts {
		formed.Hosts[i].Name = fmt.Sprint("node", i)
	}
	h := newHistory(time.Now())
	for round := range 3 {
		test := linkTest{setsPerRound: 8, timeLeft: func() time.Duration { return time.Hour }}
		for rail := range 8 {
			port := fmt.Sprintf("mlx5_%d:1", rail)
			test.sets = append(test.sets, linkSet{ranks: firstRanks(formed.Hosts), Measured: rules.Measured{
				LinkMatrix: rules.NewRailMatrix(hosts, 8, true, 0, nil), Hosts: formed.Hosts,
				Over: "rdma", Network: port, InterfaceOf: func(netprobe.Pair) string { return port },
			}})
		}
		result, _ := test.drive(func(b batch) (all []measurement, _ error) {
			for _, tr := range slices.Concat(b.Rounds...) {
				s := netprobe.Sample{Gbit: 380, RTT: 3 * time.Microsecond, Sent: 1000}
				if tr.Set == 3 && tr.From == 700 {
					s.Gbit = 90
				}
				if tr.Set == 5 && tr.To == 300 && round == 1 {
					s.Lost = 20
				}
				all = append(all, measurement{tr, s})
			}
			return all, nil
		})
		b := formed.clone()
		b.Links = result.Links
		b.addForHosts(result.Findings)
		h.addRound(b, h.until(time.Duration(round+1)*time.Minute))
	}
	h.judgeLinks()
	r := h.merged().finish(3 * time.Minute)

	want := "[link.slow-host[node700] link.intermittent[node300]]"
	if got := fmt.Sprint(culpritsOf(r)); got != want || r.Findings[0].Interface != "mlx5_3:1" || r.Findings[1].Interface != "mlx5_5:1" {
		t.Errorf("got %+v, want %s", r.Findings, want)
	}
	var text, saved bytes.Buffer
	if err := errors.Join(r.WriteText(&text), r.WriteJSON(&saved)); err != nil || strings.Count(text.String(), "\n") > 44 {
		t.Errorf("%v; the text is\n%s", err, &text)
	}
	s, err := report.Parse(saved.Bytes())
	if err == nil {
		_, err = s.Check()
	}
	if err != nil {
		t.Error(err)
	}
}
