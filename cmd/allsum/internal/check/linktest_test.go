package check

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

// railSets returns the sets for TCP between hosts that have eth0 for their data, and
// further rails from eth1 on. Only the hosts from b on have those.
func railSets(hosts, rails int, opts Links) []linkSet {
	addr := func(rail, host int) netip.Addr { return netip.AddrFrom4([4]byte{10, 78, byte(rail), byte(1 + host)}) }
	probe := healthyNetwork(hosts)
	for rail := 1; rail <= rails; rail++ {
		name := fmt.Sprint("eth", rail)
		for host := 1; host < hosts; host++ {
			e := &probe.Endpoints[host]
			e.Addrs = append(e.Addrs, netprobe.Address{Interface: name, Prefix: netip.PrefixFrom(addr(rail, host), 24)})
			for i, v := range probe.Results[host] {
				if v.To > 0 {
					probe.Results[host][i].Paths = append(v.Paths, netprobe.Path{To: v.To, Addr: addr(rail, v.To), Interface: name})
				}
			}
		}
	}
	c := &checker{Options: Options{Links: opts}, report: judged(nil, lists.UpTo(hosts)...), probe: &networkProbe{results: probe}}
	sets, _ := c.tcpLinkSets()
	return sets
}

// driveAt runs a test on simulated rates, and returns the sets of each round. Each round
// takes as long as a real one, so the caller needs a fake clock.
func driveAt(t *testing.T, test linkTest, timeout time.Duration, gbit func(transfer) float64) (result linkResult, rounds []string) {
	t.Helper()
	deadline := time.Now().Add(timeout)
	test.timeLeft = func() time.Duration { return time.Until(deadline) }
	result, err := test.drive(func(b batch) (all []measurement, _ error) {
		for _, round := range b.Rounds {
			var sets []int
			for _, tr := range round {
				if tr.Addr.Addr().As4()[3] != byte(1+tr.To) {
					t.Errorf("%+v goes to another host's address", tr)
				}
				all = append(all, measurement{tr, netprobe.Sample{Gbit: gbit(tr)}})
				sets = append(sets, tr.Set)
			}
			rounds = append(rounds, fmt.Sprint(lists.Distinct(sets)))
			time.Sleep(b.Duration + 100*time.Millisecond)
		}
		return all, nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return result, rounds
}

func TestEachNetworkIsComparedWithItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		test := linkTest{sets: railSets(5, 2, Links{MinGbit: Floors{Each: 10}}), setsPerRound: 2}
		r, rounds := driveAt(t, test, time.Hour, func(tr transfer) float64 {
			if tr.Set == 1 && tr.From == 2 {
				return 2
			}
			return []float64{20, 20, 1}[tr.Set] // the last is under the floor
		})
		if len(r.Findings) != 1 || r.Findings[0].Culprits() != "c, eth1" || !strings.HasPrefix(r.Findings[0].Summary, "on eth1, host c sends at 10%") {
			t.Errorf("got %+v", r.Findings)
		}
		if want := "44 on 3 networks, at medians of 1.00 to 20.0 Gbit/s, 3 slow"; r.Detail != want {
			t.Errorf("got %q, want %q", r.Detail, want)
		}
		// Two sets share the first tries, and the retest is alone.
		if got, want := fmt.Sprint(slices.Compact(rounds)), "[[0 1] [0] [1] [2]]"; got != want {
			t.Errorf("the rounds have the sets %s, want %s", got, want)
		}
	})
}

func TestTimeForFurtherNetworks(t *testing.T) {
	for timeout, want := range map[time.Duration]string{
		60 * time.Second: "",
		37 * time.Second: "eth[6-8]",
		10 * time.Second: "link.unfinished eth[1-8]",
	} {
		synctest.Test(t, func(t *testing.T) {
			r, _ := driveAt(t, linkTest{sets: railSets(32, 8, Links{}), setsPerRound: 1}, timeout, func(transfer) float64 { return fullGbit })
			ids, _ := lists.GroupBy(r.Findings, func(f report.Finding) string { return f.ID })
			if got := strings.Join(append(ids, lists.Names(r.OutOfTime)), " "); got != want {
				t.Errorf("in %v, got %q, want %q", timeout, got, want)
			}
		})
	}
}
