package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// The rates depend on the machine's load, so this test checks only what does not.
// Package check tests the judging of rates, on simulated measurements.
func TestLinksAreMeasured(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 3).Hosts
	hosts[1].AddInterface("eth1", "10.78.0.2/24")
	hosts[2].AddInterface("eth1", "10.78.0.3/24")
	// No link reaches this rate. Some may also be slow beside the others, which gives the same exit code.
	v := diagnose(t, slices.Concat(hosts, hosts[:1]), 1, "--links=all --min-gbit 100000")
	if !slices.ContainsFunc(v.Findings, func(f report.Finding) bool { return f.ID == "link.min-gbit" }) {
		t.Errorf("got %+v", v.Findings)
	}
	var measured []string
	for _, l := range v.Links {
		measured = append(measured, l.From+l.To+l.Network)
		if l.Network != "" { // which has no floor, and so may have had only one try
			continue
		}
		if l.GbitPerS <= 0 || l.RTTMicro <= 0 || l.Over != "tcp" || l.Interface != "eth0" || l.Tries < 2 {
			t.Errorf("got %+v", l)
		}
	}
	slices.Sort(measured)
	if fmt.Sprint(measured) != "[ab ac ba bc bceth1 ca cb cbeth1]" || slices.Contains(v.NotTested, "the speed of links") {
		t.Errorf("got %+v", v.Report)
	}
}

func TestLinksOnOneHost(t *testing.T) {
	t.Parallel()
	check(t, nil, "--json --links"+quick).exits(0).shows("none to measure on one host", "the speed of links")
	check(t, nil, "--json --min-gbit 1"+quick).exits(1).checkReport().fails("require.hosts")
}

func TestBadLinkFlagsAreRefused(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--links=some", "--min-gbit=0", "--min-gbit=NaN", "--min-gbit=fast"} {
		name, _, _ := strings.Cut(flag, "=")
		check(t, nil, flag).exits(64, name)
	}
}

// The tests below assert on real throughput. So they are part of the network
// campaign, and no other test runs beside them.

// fullRate, in Mbit/s, is so low that the traffic shapers are the limit on any machine.
const fullRate = 100

// shapedHosts returns hosts that each send at fullRate.
func shapedHosts(t *testing.T, n int) []*netns.Host {
	t.Helper()
	hosts := netns.New(t, n).Hosts
	shapeAll(hosts, "eth0")
	return hosts
}

func shapeAll(hosts []*netns.Host, interfaces ...string) {
	for _, h := range hosts {
		for _, name := range interfaces {
			netns.NIC{Host: h, Name: name}.Shape(fullRate)
		}
	}
}

// slowPath limits what one host sends to one other.
func slowPath(from, to *netns.Host, mbit int) {
	from.Run("sh", "-ec", fmt.Sprintf(`tc qdisc replace dev eth0 root handle 1: htb default 1
		tc class add dev eth0 parent 1: classid 1:1 htb rate %dmbit burst 128k cburst 128k quantum 60000
		tc class add dev eth0 parent 1: classid 1:2 htb rate %dmbit burst 32k cburst 32k quantum 60000
		tc filter add dev eth0 parent 1: protocol ip u32 match ip dst %s flowid 1:2`, fullRate, mbit, to.IP))
}

func TestNetworkCampaignSlowLinks(t *testing.T) {
	onlyInCampaign(t)
	const slow = fullRate / 4
	for name, c := range map[string]struct {
		size            int
		inject          func(h []*netns.Host)
		id, hosts, says string
		links           int // that are slow
	}{
		"a sender":        {4, func(h []*netns.Host) { h[1].Shape(slow) }, "link.slow-host", "b", "host b sends at", 3},
		"a receiver":      {4, func(h []*netns.Host) { h[0].ShapeInput(slow) }, "link.slow-host", "a", "host a receives at", 3},
		"two senders":     {5, func(h []*netns.Host) { h[1].Shape(slow); h[4].Shape(slow) }, "link.slow-host", "b e", "run jobs without b, e", 8},
		"one of three":    {3, func(h []*netns.Host) { h[2].Shape(slow); h[2].ShapeInput(slow) }, "link.slow-host", "c", "sends and receives", 4},
		"a pair":          {4, func(h []*netns.Host) { slowPath(h[3], h[1], slow) }, "link.slow-pair", "b d", "from d to b", 1},
		"one of only two": {2, func(h []*netns.Host) { h[1].Shape(slow) }, "link.slow-pair", "a b", "with 2 hosts it cannot be told", 1},
	} {
		t.Run(name, func(t *testing.T) {
			hosts := shapedHosts(t, c.size)
			c.inject(hosts)
			v := diagnose(t, slices.Concat(hosts, hosts[:1]), 1, "--links")
			f := v.finds(c.id, c.hosts, c.says, "retest")
			found := 0
			for _, l := range v.Links {
				if l.Slow && l.Tries > 1 {
					found++
				}
			}
			if found != c.links || len(v.Links) != c.size*(c.size-1) || f.Interface != "eth0" {
				t.Errorf("got %+v\n%+v", f, v.Links)
			}
		})
	}
}

func TestNetworkCampaignLossyLinks(t *testing.T) {
	onlyInCampaign(t)
	for name, c := range map[string]struct {
		nic       string
		out, in   int // percent
		direction string
	}{
		"a sender":                  {"eth0", 1, 0, "outgoing"},
		"a receiver":                {"eth1", 0, 1, "incoming"},
		"lost acknowledgements":     {"eth0", 0, 10, "incoming"},
		"heavy loss for all stages": {"eth0", 10, 10, "both directions"},
	} {
		t.Run(name, func(t *testing.T) {
			network := netns.New(t, 4)
			network.AddRail("eth1", "10.78.0")
			shapeAll(network.Hosts, "eth0", "eth1")
			nic := netns.NIC{Host: network.Hosts[2], Name: c.nic}
			nic.Lose(c.out)
			nic.LoseInput(c.in)
			v := diagnose(t, network.Hosts, 1, "--links")
			f := v.finds("link.lossy", "c", c.direction, "retest")
			if f.Interface != c.nic {
				t.Errorf("got %+v", f)
			}
			t.Logf("%v: %s: %s", v.Stages, f.Summary, f.Message)
		})
	}
}

func TestNetworkCampaignLinksThatAreAlike(t *testing.T) {
	onlyInCampaign(t)
	hosts := shapedHosts(t, 3)
	v := diagnose(t, hosts, 0, "--links=all --min-gbit 0.01")
	v.findsNothing()
	if len(v.Links) != 6 || slices.Contains(v.NotTested, "the speed of links") {
		t.Errorf("got %+v", v.Report)
	}
	for _, l := range v.Links {
		// A shaper's burst lets a little more pass.
		if l.GbitPerS <= 0 || l.GbitPerS > 1.5*fullRate/1000 || l.RTTMicro <= 0 || l.Over != "tcp" {
			t.Errorf("got %+v", l)
		}
	}
	diagnose(t, hosts, 1, "--min-gbit 1").finds("link.min-gbit", "", "6 of 6 links are under 1 Gbit/s")
}

func TestNetworkCampaignLinksFarBelowTheirRatedSpeed(t *testing.T) {
	onlyInCampaign(t)
	hosts := shapedHosts(t, 3)
	for _, h := range hosts { // as a NIC of 10 Gbit/s shows
		h.Run("sh", "-ec", `mount -t tmpfs tmpfs /sys/class/net; cd /sys/class/net; mkdir -p eth0/device; echo 10000 >eth0/speed`)
	}
	diagnose(t, hosts, 0, "--links").finds("link.below-rated", "", "eth0 is rated for 10")
}

// The links are not shaped, so the CPU limits them. One host's rank gets little CPU time.
func TestNetworkCampaignBusyHostIsNoSlowLink(t *testing.T) {
	onlyInCampaign(t)
	hosts := netns.New(t, 4).Hosts
	var ranks []*process
	for rank, h := range hosts {
		args := []string{noGPU}
		if rank == 2 {
			args = append(args, "taskset", "-c", "0", "nice", "-n", "10")
			start(t, h, "taskset", "-c", "0", "sh", "-c", "while :; do :; done")
		}
		ranks = append(ranks, start(t, h, append(args, allsum, "check", "--json", "--links", "--tensor-elements=100",
			fmt.Sprint("--rank=", rank), "--world-size=4", "--master-addr=a")...))
	}
	allExit(0, ranks)
	ranks[0].checkReport().findsNothing()
}
