package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// fullRate, in Mbit/s, is so low that the shapers are the limit on any machine.
const fullRate = 100

func shaped(t *testing.T, n int) []*netns.Host {
	t.Helper()
	hosts := netns.New(t, n).Hosts
	for _, h := range hosts {
		h.Shape(fullRate)
	}
	return hosts
}

// slowPath limits what one host sends to one other.
func slowPath(from, to *netns.Host, mbit int) {
	from.Run("sh", "-ec", fmt.Sprintf(`tc qdisc replace dev eth0 root handle 1: htb default 1
		tc class add dev eth0 parent 1: classid 1:1 htb rate %dmbit burst 128k cburst 128k quantum 60000
		tc class add dev eth0 parent 1: classid 1:2 htb rate %dmbit burst 32k cburst 32k quantum 60000
		tc filter add dev eth0 parent 1: protocol ip u32 match ip dst %s flowid 1:2`, fullRate, mbit, to.IP))
}

func TestSlowLinks(t *testing.T) {
	t.Parallel()
	const slow = fullRate / 4
	for name, c := range map[string]struct {
		size            int
		harm            func(h []*netns.Host)
		id, hosts, says string
		links           int // that are slow
	}{
		"a sender":        {4, func(h []*netns.Host) { h[1].Shape(slow) }, "link.slow-host", "b", "host b sends at", 3},
		"a receiver":      {4, func(h []*netns.Host) { h[0].ShapeInput(slow) }, "link.slow-host", "a", "host a receives at", 3},
		"two senders":     {5, func(h []*netns.Host) { h[1].Shape(slow); h[4].Shape(slow) }, "link.slow-host", "b e", "--exclude=b,e", 8},
		"one of three":    {3, func(h []*netns.Host) { h[2].Shape(slow); h[2].ShapeInput(slow) }, "link.slow-host", "c", "sends and receives", 4},
		"a pair":          {4, func(h []*netns.Host) { slowPath(h[3], h[1], slow) }, "link.slow-pair", "b d", "from d to b", 1},
		"one of only two": {2, func(h []*netns.Host) { h[1].Shape(slow) }, "link.slow-pair", "a b", "with 2 hosts it cannot be told", 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hosts := shaped(t, c.size)
			c.harm(hosts)
			v := diagnose(t, slices.Concat(hosts, hosts[:1]), 1, "--links")
			f, found := v.finds(c.id, c.hosts, c.says, "retest"), 0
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

func TestLinksThatAreAlike(t *testing.T) {
	t.Parallel()
	hosts := shaped(t, 3)
	v := diagnose(t, hosts, 0, "--links=all --min-gbit 0.01")
	if v.findsNothing(); len(v.Links) != 6 || slices.Contains(v.NotTested, "the speed of links") {
		t.Errorf("got %+v", v.Report)
	}
	for _, l := range v.Links {
		// A shaper's burst lets a little more pass.
		if l.GbitPerS <= 0 || l.GbitPerS > 1.5*fullRate/1000 || l.RTTMicro <= 0 || l.Over != "tcp" {
			t.Errorf("got %+v", l)
		}
	}
	diagnose(t, hosts, 1, "--min-gbit 1").finds("link.min-gbit", "", "6 of 6 links are under 1 Gbit/s")
	check(t, nil, "--json --links"+quick).exits(0).shows("none to measure on one host", "the speed of links")
	check(t, nil, "--json --min-gbit 1"+quick).exits(1).verdict().fails("require.hosts")
	for _, flag := range []string{"--links=some", "--min-gbit=0", "--min-gbit=NaN", "--min-gbit=fast"} {
		check(t, nil, flag).exits(64, flag[:7])
	}
}

func TestLinksFarBelowTheirRatedSpeed(t *testing.T) {
	t.Parallel()
	hosts := shaped(t, 3)
	for _, h := range hosts { // as a NIC of 10 Gbit/s shows
		h.Run("sh", "-ec", `mount -t tmpfs tmpfs /sys/class/net; cd /sys/class/net; mkdir -p eth0/device; echo 10000 >eth0/speed`)
	}
	diagnose(t, hosts, 0, "--links").finds("link.below-rated", "", "eth0 is rated for 10")
}

// The links are as fast as the cores, and one host's rank gets little of those.
func TestBusyHostIsNoSlowLink(t *testing.T) {
	t.Parallel()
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
	ranks[0].verdict().findsNothing()
}
