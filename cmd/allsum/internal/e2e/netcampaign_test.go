package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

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
	name   string
	slows  bool // only a measurement of throughput shows it
	inject func(random *rand.Rand, h *netns.Host)
}

func slowRate(random *rand.Rand) int { return fullRate * (10 + random.IntN(36)) / 100 }

// netFaults has two sets of faults. Those of the first stop a check at the net stage,
// and those of the second do not. So one report can show several only from one set.
var netFaults = [][]netFault{{
	{"drops", false, func(_ *rand.Rand, h *netns.Host) { firewall(h, "29500", "drop") }},
	{"refuses", false, func(_ *rand.Rand, h *netns.Host) { firewall(h, "29500", "reject with tcp reset") }},
	{"cannot connect", false, func(_ *rand.Rand, h *netns.Host) { outboundFirewall(h, "", "drop") }},
	{"small MTU", false, func(random *rand.Rand, h *netns.Host) { h.PortMTU(700 + random.IntN(750)) }},
}, {
	{"sends slowly", true, func(random *rand.Rand, h *netns.Host) { h.Shape(slowRate(random)) }},
	{"receives slowly", true, func(random *rand.Rand, h *netns.Host) { h.ShapeInput(slowRate(random)) }},
	{"slow both ways", true, func(random *rand.Rand, h *netns.Host) { h.Shape(slowRate(random)); h.ShapeInput(slowRate(random)) }},
	{"name on loopback", false, func(_ *rand.Rand, h *netns.Host) { editEtcHosts(h, h.IP+" "+h.Name, "127.0.1.1 "+h.Name) }},
}}

// netRun checks 4 to 12 hosts. If faulty is set, it first injects faults into up to a
// third of them, or into the path between two. It returns the hosts with a fault,
// and those that the check blames. Outside the campaign it neither shapes nor measures links.
func netRun(t *testing.T, seed uint64, faulty bool) (want, got []string) {
	random := rand.New(rand.NewPCG(seed, 6))
	n := 4 + random.IntN(9)
	hosts := netns.New(t, n).Hosts
	if inCampaign() && (faulty || seed%2 == 0) { // in the other runs, the rates vary with the load on the CPU
		for _, h := range hosts {
			h.Shape(fullRate)
		}
	}
	flags := "--json --tensor-elements 100"
	faults := netFaults[seed%2]
	if inCampaign() {
		flags += " --links"
	} else {
		faults = slices.DeleteFunc(slices.Clone(faults), func(f netFault) bool { return f.slows })
	}
	order := random.Perm(n)
	switch from, to := hosts[order[0]], hosts[order[1]]; {
	case !faulty:
	case random.IntN(6) == 0:
		want = []string{from.Name, to.Name}
		if seed%2 == 0 || !inCampaign() {
			outboundFirewall(from, "ip daddr "+to.IP, "drop")
		} else {
			slowPath(from, to, slowRate(random))
		}
		t.Logf("%d hosts; the path from %s to %s", n, from.Name, to.Name)
	default:
		for _, i := range order[:1+random.IntN(min(n/3, 3))] {
			fault := faults[random.IntN(len(faults))]
			fault.inject(random, hosts[i])
			want = append(want, hosts[i].Name)
			t.Logf("%d hosts; %s: %s", n, hosts[i].Name, fault.name)
		}
	}
	ranks := byHand(t, hosts, flags)
	v := ranks[0].checkReport()
	allExit(v.ExitCode(), ranks)
	for _, f := range v.Findings {
		got = append(got, f.Hosts...)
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
			case slices.ContainsFunc(got, func(host string) bool { return !slices.Contains(want, host) }):
				scores[i] = "blamed an innocent host"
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
