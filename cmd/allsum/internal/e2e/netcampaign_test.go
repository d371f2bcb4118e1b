package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/netns"
)

var (
	netRuns    = flag.Int("net-runs", 4, "runs of the network campaign with faults")
	netHealthy = flag.Int("net-healthy", 2, "and without")
	netSeed    = flag.Uint64("net-seed", 1, "the first run's seed; each further run takes the next")
)

// A netHarm is done to one host. Those of a family are found by the same stage,
// so several can be expected in one report.
type netHarm struct {
	name string
	do   func(random *rand.Rand, h *netns.Host)
}

func slowRate(random *rand.Rand) int { return fullRate * (10 + random.IntN(36)) / 100 }

var netFamilies = [][]netHarm{{
	{"drops", func(_ *rand.Rand, h *netns.Host) { firewall(h, "29500", "drop") }},
	{"refuses", func(_ *rand.Rand, h *netns.Host) { firewall(h, "29500", "reject with tcp reset") }},
	{"cannot connect", func(_ *rand.Rand, h *netns.Host) { egress(h, "", "drop") }},
	{"small MTU", func(random *rand.Rand, h *netns.Host) { h.PortMTU(700 + random.IntN(750)) }},
}, {
	{"sends slowly", func(random *rand.Rand, h *netns.Host) { h.Shape(slowRate(random)) }},
	{"receives slowly", func(random *rand.Rand, h *netns.Host) { h.ShapeInput(slowRate(random)) }},
	{"slow both ways", func(random *rand.Rand, h *netns.Host) { h.Shape(slowRate(random)); h.ShapeInput(slowRate(random)) }},
	{"name on loopback", func(_ *rand.Rand, h *netns.Host) { rename(h, h.IP+" "+h.Name, "127.0.1.1 "+h.Name) }},
}}

// netRun harms up to a third of 4 to 12 hosts, or the path between two, and
// returns whom it harmed and whom check --links blames.
func netRun(t *testing.T, seed uint64, harmful bool) (want, got []string) {
	random := rand.New(rand.NewPCG(seed, 6))
	n := 4 + random.IntN(9)
	hosts := netns.New(t, n).Hosts
	if harmful || seed%2 == 0 { // unshaped links are as uneven as the cores are busy
		for _, h := range hosts {
			h.Shape(fullRate)
		}
	}
	order, family := random.Perm(n), netFamilies[seed%2]
	switch from, to := hosts[order[0]], hosts[order[1]]; {
	case !harmful:
	case random.IntN(6) == 0:
		if want = []string{from.Name, to.Name}; seed%2 == 0 {
			egress(from, "ip daddr "+to.IP, "drop")
		} else {
			slowPath(from, to, slowRate(random))
		}
		t.Logf("%d hosts; the path from %s to %s", n, from.Name, to.Name)
	default:
		for _, i := range order[:1+random.IntN(min(n/3, 3))] {
			harm := family[random.IntN(len(family))]
			harm.do(random, hosts[i])
			want = append(want, hosts[i].Name)
			t.Logf("%d hosts; %s: %s", n, hosts[i].Name, harm.name)
		}
	}
	ranks := byHand(t, hosts, "--json --links --tensor-elements 100")
	v := ranks[0].verdict()
	allExit(v.ExitCode(), ranks)
	for _, f := range v.Findings {
		got = append(got, f.Hosts...)
		t.Logf("%.1f s: %s: %s", v.Seconds, f.Summary, f.Message)
	}
	if !harmful {
		v.findsNothing()
	}
	return slices.Sorted(slices.Values(want)), slices.Compact(slices.Sorted(slices.Values(got)))
}

func TestNetworkCampaign(t *testing.T) {
	t.Parallel()
	netns.New(t, 1) // or skip
	scores := make([]string, *netRuns+*netHealthy)
	t.Cleanup(func() {
		for _, score := range slices.Compact(slices.Sorted(slices.Values(scores))) {
			t.Logf("%s: %d", score, len(slices.DeleteFunc(slices.Clone(scores), func(s string) bool { return s != score })))
		}
	})
	for i := range scores {
		seed, harmful := *netSeed+uint64(i), i < *netRuns
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			scores[i] = "no verdict"
			switch want, got := netRun(t, seed, harmful); {
			case slices.ContainsFunc(got, func(host string) bool { return !slices.Contains(want, host) }):
				scores[i] = "blamed an innocent host"
			case len(got) < len(want):
				scores[i] = "missed a culprit"
			case harmful:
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
