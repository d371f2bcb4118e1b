package rules

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// twoNetworks returns hosts n0, n1, ... with IPv4 and IPv6 on eth0, IPv4 on eth1, and Docker's bridge.
func twoNetworks(size int) (hosts hostList) {
	for i := range size {
		hosts = append(hosts, report.Host{Name: fmt.Sprint("n", i), Ranks: []int{i}, Facts: &hostinfo.Host{Interfaces: []hostinfo.Interface{
			{Name: "eth0", Up: true, Addrs: addresses(fmt.Sprintf("10.77.0.%d/24", i+1), fmt.Sprintf("fd77::%d/64", i+1))},
			{Name: "eth1", Up: true, Addrs: addresses(fmt.Sprintf("10.78.0.%d/24", i+1))},
			{Name: "docker0", Up: true, Addrs: addresses("172.17.0.1/16")},
		}}})
	}
	return hosts
}

// probed returns the probe of hosts whose names, master and libraries are on their first address.
func probed(hosts hostList, dropped func(from, to int, addr string) bool) *NetworkProbe {
	s := &NetworkProbe{Hosts: hosts, Results: make([][]netprobe.Result, len(hosts))}
	for host, h := range hosts {
		e := netprobe.Endpoint{Host: host, Addrs: netprobe.Addresses(h.Facts), StoreAt: netip.MustParseAddr("10.77.0.1"), HasStore: host == 0}
		e.Offered = mapped(e.Addrs, func(a netprobe.Address) netip.Addr { return a.Prefix.Addr() })
		e.NCCL = netprobe.Choice{Addr: e.Offered[0], Interface: "eth0"}
		e.Gloo = e.NCCL
		s.Endpoints = append(s.Endpoints, e)
	}
	for from := range hosts {
		for _, to := range s.hostsWhere(func(host int) bool { return host != from }) {
			v := netprobe.Result{To: to, Offered: s.Endpoints[to].Offered}
			for _, addr := range v.Offered {
				p := netprobe.Path{To: to, Addr: addr, Interface: s.address(to, addr).Interface}
				if slices.Contains(s.Endpoints[from].Offered, addr) {
					p.Outcome = netprobe.OwnAddress
				} else if dropped(from, to, addr.String()) {
					p.Outcome = netprobe.Dropped
				}
				v.Paths = append(v.Paths, p)
			}
			s.Results[from] = append(s.Results[from], v)
		}
	}
	return s
}

func nothingDropped(int, int, string) bool { return false }

func judge(s *NetworkProbe) []report.Finding {
	findings, _ := Network(s)
	return findings
}

func TestHeadlineForANetworkThatTheDataAvoids(t *testing.T) {
	onEth0 := func(addr string) bool { return !strings.HasPrefix(addr, "10.78.") }
	for want, dropped := range map[string]func(from, to int, addr string) bool{
		"a second network (eth1) fails on n2":                           func(_, to int, addr string) bool { return to == 2 && !onEth0(addr) },
		"IPv6 on eth0 fails on n2":                                      func(_, _ int, addr string) bool { return addr == "fd77::3" },
		"NCCL will fail, and Gloo may: the network of eth0 fails on n2": func(_, to int, addr string) bool { return to == 2 && onEth0(addr) },
		"NCCL and Gloo will fail: the network of eth0 fails on n2":      func(from, to int, addr string) bool { return (from == 2 || to == 2) && onEth0(addr) },
	} {
		got := judge(probed(twoNetworks(4), dropped))
		if len(got) == 0 || got[0].Summary != want || strings.Contains(got[0].Fix, "cable") == strings.HasPrefix(want, "IPv6") {
			t.Errorf("got %+v\nwant %q", got, want)
		}
	}
}

func TestGlooIsSureToFailOnlyIfNeitherHostCanDial(t *testing.T) {
	s := probed(twoNetworks(2), nothingDropped)
	for host, want := range []string{"Gloo may fail", "Gloo will fail"} {
		s.Endpoints[host].Gloo = netprobe.Choice{Addr: netip.MustParseAddr("127.0.1.1"), Interface: "lo"}
		v := &s.Results[1-host][0]
		v.Paths = append(v.Paths, netprobe.Path{To: host, Addr: s.Endpoints[host].Gloo.Addr, Outcome: netprobe.OwnAddress})
		if got := judge(s); len(got) != 1 || !strings.HasPrefix(got[0].Summary, want) {
			t.Errorf("got %+v\nwant %q", got, want)
		}
	}
}

func TestDuplicateAddressBlamesItsOwners(t *testing.T) {
	hosts := twoNetworks(3)
	for _, h := range hosts { // a service's address, which all have on purpose
		h.Facts.Interfaces[0].Addrs = append(h.Facts.Interfaces[0].Addrs, addresses("10.77.0.100/24")...)
	}
	onlyFinding(t, judge(probed(hosts, nothingDropped)), "")

	hosts[2].Facts.Interfaces[1].Addrs = hosts[1].Facts.Interfaces[1].Addrs
	lost := func(from, to int, addr string) bool { return from+to == 1 && strings.HasPrefix(addr, "10.78.") }
	onlyFinding(t, judge(probed(hosts, lost)), "warning net.duplicate-address [n1 n2]", "10.78.0.2")

	for _, h := range hosts {
		h.Facts.Interfaces = h.Facts.Interfaces[1:]
	}
	onlyFinding(t, judge(probed(hosts, lost)), "error net.duplicate-address [n1 n2]")
}

func TestForeignStoreAddressIsOnlyAHintAtNAT(t *testing.T) {
	s := probed(twoNetworks(3), func(_, to int, _ string) bool { return to == 0 })
	s.Endpoints[1].StoreAt = netip.MustParseAddr("10.96.0.7")
	got := judge(s)
	onlyFinding(t, got, "error net.unreachable [n0]", "may be address translation")
	if got[0].Summary != "host n0 cannot be reached" || !strings.HasPrefix(got[0].Fix, "on n0, allow TCP") {
		t.Errorf("got %+v", got)
	}
}

func TestNarrowedPortRangeReservesTheMasterPort(t *testing.T) {
	s := probed(twoNetworks(2), nothingDropped)
	s.Results[0][0].Paths[0].AtKernelPort = netprobe.Refused
	s.MasterPort = 29500
	for ports, want := range map[string]string{"29500-29699": "'29500 29699' net.ipv4.ip_local_reserved_ports=29500`", "29600-29699": "'29600 29699'`"} {
		s.Ports = ports
		onlyFinding(t, judge(s), "warning net.closed-ports [n1]", want)
	}
}
