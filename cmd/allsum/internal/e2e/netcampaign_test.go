package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allsum-go/allsum/internal/lists"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

var (
	netRuns    = flag.Int("net-runs", 0, "runs of the network campaign with faults")
	netHealthy = flag.Int("net-healthy", 0, "runs of the network campaign without faults")
	netSeed    = flag.Uint64("net-seed", 1, "the first run's seed; each further run takes the next")
)

// inCampaign reports whether the flags ask for the network campaign. Only then do tests
// depend on real throughput, which needs a machine that is otherwise idle.
func inCampaign() bool { return *netRuns+*netHealthy > 0 }

func onlyInCampaign(t *testing.T) {
	t.Helper()
	if !inCampaign() {
		t.Skip("part of the network campaign: run it with -run NetworkCampaign -net-runs 4 -net-healthy 2")
	}
}

// A netFault is injected into one host.
type netFault struct {
	name string
	// link is the finding of --links, if only that shows the fault. Such a fault can be on either rail.
	link   string
	inject func(random *rand.Rand, c netns.NIC)
}

func slowRate(random *rand.Rand) int { return fullRate * (10 + random.IntN(36)) / 100 }

func lossPercent(random *rand.Rand) int { return []int{1, 1, 2, 5, 10}[random.IntN(5)] }

// netFaults has two sets of faults. Those of the first stop a check at the net stage,
// and those of the second do not. So one report can show several only from one set.
var netFaults = [][]netFault{{
	{"drops", "", func(_ *rand.Rand, c netns.NIC) { firewall(c.Host, "29500", "drop") }},
	{"refuses", "", func(_ *rand.Rand, c netns.NIC) { firewall(c.Host, "29500", "reject with tcp reset") }},
	{"cannot connect", "", func(_ *rand.Rand, c netns.NIC) { outboundFirewall(c.Host, "", "drop") }},
	{"small MTU", "", func(random *rand.Rand, c netns.NIC) { c.Host.PortMTU(700 + random.IntN(750)) }},
}, {
	{"sends slowly", "link.slow-host", func(random *rand.Rand, c netns.NIC) { c.Shape(slowRate(random)) }},
	{"receives slowly", "link.slow-host", func(random *rand.Rand, c netns.NIC) { c.ShapeInput(slowRate(random)) }},
	{"slow both ways", "link.slow-host", func(random *rand.Rand, c netns.NIC) { c.Shape(slowRate(random)); c.ShapeInput(slowRate(random)) }},
	{"loses outgoing packets", "link.lossy", func(random *rand.Rand, c netns.NIC) { c.Lose(lossPercent(random)) }},
	{"loses incoming packets", "link.lossy", func(random *rand.Rand, c netns.NIC) { c.LoseInput(lossPercent(random)) }},
	{"loses both ways", "link.lossy", func(random *rand.Rand, c netns.NIC) { c.Lose(lossPercent(random)); c.LoseInput(lossPercent(random)) }},
	{"name on loopback", "", func(_ *rand.Rand, c netns.NIC) {
		editEtcHosts(c.Host, c.Host.IP+" "+c.Host.Name, "127.0.1.1 "+c.Host.Name)
	}},
}}

// atTimes is the id of all findings of links in a burn-in, since a fault that comes and goes may get any.
const atTimes = "link.at-times"

// comeAndGo makes a NIC slow or lossy for a tenth to a third of the time, in spells of 0.5 to 2.5 s,
// until the test ends. It returns a time in which the spells add up to 30 s.
func comeAndGo(t *testing.T, random *rand.Rand, c netns.NIC) time.Duration {
	const spells = 30 * time.Second
	every := []time.Duration{3, 4, 5, 10}[random.IntN(4)]
	rate, loss := fullRate*(10+random.IntN(20))/100, 2+random.IntN(9)
	fault := [][2]func(){
		{func() { c.Shape(rate) }, func() { c.Shape(fullRate) }},
		{func() { c.ShapeInput(rate) }, func() { c.ShapeInput(0) }},
		{func() { c.Lose(loss) }, c.LoseNothing},
	}[random.IntN(3)]
	t.Logf("%s, %s: bad for 1/%d of the time", c.Host.Name, c.Name, every)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for t.Context().Err() == nil {
			spell := time.Duration(500+random.IntN(2000)) * time.Millisecond
			select {
			case <-t.Context().Done():
			case <-time.After((every - 1) * spell):
				fault[0]()
				time.Sleep(spell)
				fault[1]()
			}
		}
	}()
	t.Cleanup(func() { <-ended })
	return every * spells
}

// culprit names a host. For a finding of --links, it adds the id and the interface.
func culprit(host, id, nic string) string {
	if strings.HasPrefix(id, "link.") {
		return fmt.Sprint(host, " ", id, " ", nic)
	}
	return host
}

// netRun checks 4 to 12 hosts. If faulty is set, it first injects faults into up to a
// third of them, or into the path between two. It returns the culprits, and those that the
// check blames. Only in the campaign does it add a second rail, and shape and measure links.
func netRun(t *testing.T, seed uint64, faulty bool) (want, got []string) {
	random := rand.New(rand.NewPCG(seed, 6))
	n := 4 + random.IntN(9)
	network := netns.New(t, n)
	hosts := network.Hosts
	rails := []string{"eth0", "eth1"}
	flags := "--json --tensor-elements 100"
	faults := netFaults[seed%2]
	switch {
	case !inCampaign():
		faults = slices.DeleteFunc(slices.Clone(faults), func(f netFault) bool { return f.link != "" })
	case faulty && seed%2 == 0: // with a second rail, the data would go round these faults
		flags += " --links"
	default:
		flags += " --links"
		network.AddRail(rails[1], "10.78.0")
		if faulty || seed%2 == 0 { // in the other runs, the rates vary with the load on the CPU
			shapeAll(hosts, rails...)
		}
	}
	order := random.Perm(n)
	switch from, to := hosts[order[0]], hosts[order[1]]; {
	case !faulty && inCampaign() && seed%5 == 0:
		flags += " --duration 40s"
	case !faulty:
	case inCampaign() && seed%10 == 1:
		nic := netns.NIC{Host: from, Name: rails[random.IntN(len(rails))]}
		flags += fmt.Sprint(" --duration ", comeAndGo(t, random, nic))
		want = []string{culprit(from.Name, atTimes, nic.Name)}
	case random.IntN(6) == 0:
		id := ""
		if seed%2 == 0 || !inCampaign() {
			outboundFirewall(from, "ip daddr "+to.IP, "drop")
		} else {
			slowPath(from, to, slowRate(random))
			id = "link.slow-pair"
		}
		want = []string{culprit(from.Name, id, rails[0]), culprit(to.Name, id, rails[0])}
		t.Logf("%d hosts; the path from %s to %s", n, from.Name, to.Name)
	default:
		for _, i := range order[:1+random.IntN(min(n/3, 3))] {
			fault := faults[random.IntN(len(faults))]
			nic := netns.NIC{Host: hosts[i], Name: rails[0]}
			if fault.link != "" {
				nic.Name = rails[random.IntN(len(rails))]
			}
			fault.inject(random, nic)
			want = append(want, culprit(hosts[i].Name, fault.link, nic.Name))
			t.Logf("%d hosts; %s, %s: %s", n, hosts[i].Name, nic.Name, fault.name)
		}
	}
	ranks := byHand(t, hosts, flags)
	v := ranks[0].checkReport()
	allExit(v.ExitCode(), ranks)
	for _, f := range v.Findings {
		if v.BurnIn != nil && strings.HasPrefix(f.ID, "link.") {
			f.ID = atTimes
		}
		for _, host := range f.Hosts {
			got = append(got, culprit(host, f.ID, f.Interface))
		}
		t.Logf("%.1f s: %s: %s", v.Seconds, f.Summary, f.Message)
	}
	if !faulty {
		v.findsNothing()
	}
	return slices.Sorted(slices.Values(want)), lists.Distinct(got)
}

// Without the campaign's flags, this makes a few runs that do not depend on throughput.
func TestNetworkCampaign(t *testing.T) {
	faultyRuns, healthyRuns := *netRuns, *netHealthy
	firstSeed := *netSeed
	if !inCampaign() {
		t.Parallel()
		faultyRuns, healthyRuns = 4, 2
		firstSeed = 34 // these seeds draw a firewall, a blocked pair, a small MTU and a name on loopback
	}
	if inCampaign() {
		waitTimeout = 10 * time.Minute // for its burn-ins. No parallel test has begun yet
	}
	netns.New(t, 1) // skips the test on a machine that cannot make namespaces
	scores := make([]string, faultyRuns+healthyRuns)
	t.Cleanup(func() {
		distinct, runs := lists.GroupIndexes(scores, func(score string) string { return score })
		for i, score := range distinct {
			t.Logf("%s: %d", score, len(runs[i]))
		}
	})
	for i := range scores {
		seed := firstSeed + uint64(i)
		faulty := i < faultyRuns
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			scores[i] = "no verdict"
			switch want, got := netRun(t, seed, faulty); {
			case slices.ContainsFunc(got, func(blamed string) bool { return !slices.Contains(want, blamed) }):
				scores[i] = "blamed an innocent host or interface, or for the wrong fault"
			case len(got) < len(want):
				scores[i] = "missed a culprit"
			case faulty:
				scores[i] = "right: the exact culprits"
			default:
				scores[i] = "right: nobody, in a healthy run"
			}
			if !strings.HasPrefix(scores[i], "right") {
				t.Error(scores[i])
			}
		})
	}
}
