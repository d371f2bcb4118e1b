package rules

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

func numbered(n int) hostList {
	hosts := make(hostList, n)
	for i := range hosts {
		hosts[i] = report.Host{Name: fmt.Sprintf("gpu%04d", i), Ranks: []int{i}}
	}
	return hosts
}

// simulate fills a link matrix from a function, which is told how often the link has been tried.
func simulate(m Measured, measure func(p netprobe.Pair, try int) netprobe.Sample) (j Judgement, rounds int) {
	tries := map[netprobe.Pair]int{}
	for next, _ := m.Next(); len(next) > 0; next, _ = m.Next() {
		for _, round := range next {
			for _, p := range round {
				m.Add(p, measure(p, tries[p]))
				tries[p]++
			}
		}
		rounds += len(next)
	}
	return Links(m), rounds
}

func between(n int, floor float64) Measured {
	return Measured{LinkMatrix: NewLinkMatrix(n, false, floor), Hosts: numbered(n), Over: "tcp", InterfaceOf: func(netprobe.Pair) string { return "eth2" }}
}

func blamed(findings []report.Finding) (hosts []string) {
	for _, f := range findings {
		hosts = append(hosts, f.Hosts...)
	}
	return lists.Distinct(hosts)
}

func TestSimulatedClusters(t *testing.T) {
	for seed := range uint64(120) {
		random := rand.New(rand.NewPCG(seed, 0))
		n := []int{4, 5, 8, 13, 32, 33, 64, 200}[seed%8]
		if seed < 4 {
			n = 1024
		}
		order := random.Perm(n)
		bad, busy := order[:random.IntN(min(n/3, 6)+1)], order[n-1]
		sends, receives := map[int]float64{}, map[int]float64{}
		for _, host := range bad {
			loss, how := 0.5+0.45*random.Float64(), random.IntN(3)
			if how != 0 {
				sends[host] = loss
			}
			if how != 1 {
				receives[host] = loss
			}
		}
		m := between(n, 0)
		j, rounds := simulate(m, func(p netprobe.Pair, try int) netprobe.Sample {
			s := netprobe.Sample{Gbit: 23 * (1 - max(sends[p.From], receives[p.To])) * (0.95 + 0.1*random.Float64())}
			if n > 5 && (p.From == busy || p.To == busy) {
				s.Gbit, s.CPUBound = min(s.Gbit, 10*random.Float64()), true
			} else if try == 0 && random.IntN(20) == 0 { // other traffic passed
				s.Gbit /= 3
			}
			return s
		})
		if got, want := blamed(j.Findings), lists.Distinct(m.Hosts.names(bad)); !slices.Equal(got, want) {
			t.Errorf("seed %d, %d hosts: blamed %v, want %v\n%+v", seed, n, got, want, j.Findings)
		}
		if n > netprobe.MaxAllPairs && (rounds > 120 || !strings.Contains(Summary(j, n*(n-1)), "sampled of")) {
			t.Errorf("seed %d, %d hosts: %d rounds: %s", seed, n, rounds, Summary(j, n*(n-1)))
		}
		var text bytes.Buffer
		if err := (&report.Report{Hosts: m.Hosts, Findings: j.Findings, Links: j.Links}).WriteText(&text); err != nil || bytes.Count(text.Bytes(), []byte("\n")) > 30 {
			t.Errorf("seed %d: %v\n%s", seed, err, &text)
		}
	}
}

func rated(slow func(netprobe.Pair) bool) func(netprobe.Pair, int) netprobe.Sample {
	return func(p netprobe.Pair, _ int) netprobe.Sample {
		if slow(p) {
			return netprobe.Sample{Gbit: 5.9}
		}
		return netprobe.Sample{Gbit: 23.4}
	}
}

func TestSlowLinksThatNoHostExplains(t *testing.T) {
	across := func(p netprobe.Pair) bool { return p.From < 2 != (p.To < 2) }
	j, _ := simulate(between(12, 0), rated(across))
	if len(j.Findings) != 1 || !strings.Contains(j.Findings[0].Fix, "uplink that they share") || !slices.Equal(j.Findings[0].Exclude, []string{"gpu0000", "gpu0001"}) {
		t.Errorf("with a slow uplink, got %+v", j.Findings)
	}
	j, _ = simulate(between(12, 0), rated(func(p netprobe.Pair) bool { return (p.From+p.To)%4 == 0 }))
	if len(j.Findings) != 1 || j.Findings[0].ID != linkSlowPair || len(blamed(j.Findings)) > 0 {
		t.Errorf("with one slow spine of four, got %+v", j.Findings)
	}
}

func TestSlowMajorityIsAWarning(t *testing.T) {
	for name, c := range map[string]struct {
		hosts int
		slow  func(netprobe.Pair) bool
	}{
		"half of the hosts": {4, func(p netprobe.Pair) bool { return p.From == 1 || p.To == 1 || p.From == 2 }},
		"three racks":       {12, func(p netprobe.Pair) bool { return p.From/4 != p.To/4 }},
	} {
		j, _ := simulate(between(c.hosts, 0), rated(c.slow))
		if len(j.Findings) != 1 || j.Findings[0].ID != linkUneven || len(blamed(j.Findings)) > 0 {
			t.Errorf("%s: got %+v", name, j.Findings)
		}
	}
	// A spine that carries half as much is usual.
	j, _ := simulate(between(12, 0), func(p netprobe.Pair, _ int) netprobe.Sample {
		return netprobe.Sample{Gbit: map[bool]float64{true: 24, false: 12}[p.From/4 == p.To/4]}
	})
	if len(j.Findings) > 0 {
		t.Errorf("got %+v", j.Findings)
	}
}

func TestLinksThatShareAnUplinkAreTriedAlone(t *testing.T) {
	c, crosses := NewLinkMatrix(6, false, 0), func(p netprobe.Pair) bool { return p.From/3 != p.To/3 }
	for rounds, _ := c.Next(); len(rounds) > 0; rounds, _ = c.Next() {
		for _, round := range rounds {
			sharing := len(slices.DeleteFunc(slices.Clone(round), func(p netprobe.Pair) bool { return !crosses(p) }))
			for i, p := range round {
				switch {
				case !crosses(p):
					c.Add(p, netprobe.Sample{Gbit: 20})
				case sharing > 1 && i == 0:
					c.Add(p, netprobe.Sample{Gbit: 1})
				default:
					c.Add(p, netprobe.Sample{Gbit: 5})
				}
			}
		}
	}
	m := between(6, 0)
	if m.LinkMatrix = c; len(blamed(Links(m).Findings)) > 0 {
		t.Errorf("got %+v", Links(m).Findings)
	}
}

func TestSampleFollowsUpOnASlowPair(t *testing.T) {
	bad := netprobe.Rounds(100, false)[0][7]
	j, _ := simulate(between(100, 0), rated(func(p netprobe.Pair) bool { return p == bad }))
	if got := blamed(j.Findings); len(j.Links) != 2*7*50+2*followUps || !slices.Equal(got, lists.Distinct(numbered(100).names([]int{bad.From, bad.To}))) {
		t.Errorf("%d links blame %v", len(j.Links), got)
	}
}

func TestFloorThatNoLinkMeetsBlamesNobody(t *testing.T) {
	j, _ := simulate(between(3, 100), func(p netprobe.Pair, _ int) netprobe.Sample {
		return netprobe.Sample{Gbit: 20, CPUBound: p.From != 0}
	})
	if len(j.Findings) != 1 || len(j.Findings[0].Hosts) > 0 {
		t.Errorf("got %+v", j.Findings)
	}
}

func TestFloor(t *testing.T) {
	j, _ := simulate(between(4, 20), func(p netprobe.Pair, _ int) netprobe.Sample {
		return netprobe.Sample{Gbit: map[bool]float64{true: 18, false: 23}[p.From == 2]}
	})
	if len(j.Findings) != 1 || j.Findings[0].ID != linkUnderFloor || !slices.Equal(blamed(j.Findings), []string{"gpu0002"}) {
		t.Errorf("got %+v", j.Findings)
	}
	j, _ = simulate(between(4, 20), func(netprobe.Pair, int) netprobe.Sample { return netprobe.Sample{Gbit: 9, CPUBound: true} })
	if len(j.Findings) != 1 || len(blamed(j.Findings)) > 0 || !strings.Contains(j.Findings[0].Message, "CPU was the limit") {
		t.Errorf("with busy hosts, got %+v", j.Findings)
	}
}

func TestLinksThatCarryNothingDoNotPass(t *testing.T) {
	for name, dead := range map[string]func(netprobe.Pair) bool{
		"all":  func(netprobe.Pair) bool { return true },
		"most": func(p netprobe.Pair) bool { return p.From/2 != p.To/2 },
	} {
		j, _ := simulate(between(6, 0), func(p netprobe.Pair, _ int) netprobe.Sample {
			return netprobe.Sample{Gbit: map[bool]float64{false: 23}[dead(p)]}
		})
		if len(j.Findings) != 1 || j.Findings[0].ID != "link.broken" || j.Findings[0].Severity != report.Error {
			t.Errorf("%s: got %+v", name, j.Findings)
		}
	}
	busy := func(netprobe.Pair, int) netprobe.Sample { return netprobe.Sample{CPUBound: true} }
	if j, _ := simulate(between(2, 0), busy); len(j.Findings) > 0 || j.Unjudged != 2 {
		t.Errorf("with hosts too busy to send, got %+v", j)
	}
	if j, _ := simulate(between(2, 1), busy); len(j.Findings) != 1 || j.Findings[0].ID != linkUnderFloor {
		t.Errorf("with a floor too, got %+v", j)
	}
}

func TestAllPairsStopWhereAReportCouldNotBeOpened(t *testing.T) {
	all, sample := len(NewLinkMatrix(maxAllPairs, true, 0).planned), len(NewLinkMatrix(maxAllPairs+1, true, 0).planned)
	if all < maxAllPairs-1 || sample != len(NewLinkMatrix(maxAllPairs+1, false, 0).planned) {
		t.Errorf("%d rounds at the limit, and %d past it", all, sample)
	}
}
