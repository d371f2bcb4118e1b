package rules

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
)

func TestFurtherNetworks(t *testing.T) {
	eth1 := func(addrs func(host int) string) hostList {
		hosts := twoNetworks(4)
		for i, h := range hosts {
			h.Facts.Interfaces[1].Addrs = addresses(strings.Fields(addrs(i))...)
		}
		return hosts
	}
	subnets := eth1(func(i int) string { return fmt.Sprintf("10.78.%d.%d/24", i/2, i+1) })
	narrowed := probed(twoNetworks(4), nothingDropped)
	narrowed.Interface = "eth0"
	for i, e := range narrowed.Endpoints {
		narrowed.Endpoints[i].Offered = e.Offered[:1]
	}
	for name, c := range map[string]struct {
		probe *NetworkProbe
		want  string
	}{
		"several addresses": {probed(eth1(func(i int) string { return fmt.Sprintf("10.78.0.%d/24 10.79.0.%[1]d/24 fd78::%[1]d/64", i+1) }), nothingDropped), "eth1[0 1 2 3]"},
		"a host cut off": {probed(twoNetworks(4), func(from, to int, addr string) bool {
			return (from == 1 || to == 1) && strings.HasPrefix(addr, "10.78.")
		}), "eth1[0 2 3]"},
		"routed subnets": {probed(subnets, nothingDropped), "eth1[0 1 2 3]"},
		"separate subnets": {probed(subnets, func(from, to int, addr string) bool {
			return from/2 != to/2 && strings.HasPrefix(addr, "10.78.")
		}), "eth1 10.78.0.0/24[0 1], eth1 10.78.1.0/24[2 3]"},
		"--interface": {narrowed, ""},
	} {
		got := mapped(c.probe.FurtherNetworks(), func(n FurtherNetwork) string { return fmt.Sprint(n.Name, n.Hosts) })
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%s: got %q, want %s", name, got, c.want)
		}
	}
}

func TestOnlyAPairThatFailedHasNoAddress(t *testing.T) {
	s := probed(twoNetworks(3), func(from, _ int, addr string) bool { return from == 1 && addr == "10.78.0.1" })
	s.Results[0] = slices.DeleteFunc(s.Results[0], func(v netprobe.Result) bool { return v.To == 2 })
	n := s.FurtherNetworks()[0]
	failed, notProbed := n.ServerAddr(netprobe.Pair{From: 1, To: 0}), n.ServerAddr(netprobe.Pair{From: 0, To: 2})
	if failed.IsValid() || notProbed.Addr().String() != "10.78.0.3" {
		t.Errorf("got %v and %v", failed, notProbed)
	}
}

func TestSampleOfManyRailsFindsASlowHostInFewRounds(t *testing.T) {
	for n := 9; n <= 32; n++ {
		m := between(n, 0)
		m.LinkMatrix = NewRailMatrix(n, 8, false, 0, nil)
		if rounds := len(m.planned); rounds > 10 {
			t.Errorf("%d hosts take %d rounds", n, rounds)
		}
		j, _ := simulate(m, rated(func(p netprobe.Pair) bool { return p.From == 5 }))
		if got := describeFindings(j.Findings); got != "error link.slow-host[gpu0005]" {
			t.Errorf("%d hosts: got %s", n, got)
		}
	}
}
