package rules

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

const (
	hostsMTU   = "hosts.mtu"
	hostsSpeed = "hosts.rated-speed"
)

// A subnet is a network that several hosts are on.
type subnet struct {
	prefix     netip.Prefix
	interfaces map[*hostinfo.Host][]hostinfo.Interface
	holders    map[netip.Addr]*hostinfo.Host
	repeats    int // addresses that another host has too
}

// sharedSubnets leaves out those that each host has for itself, as Docker's
// bridge is: they show by the same address on many hosts.
func sharedSubnets(hosts []report.Host) []*subnet {
	var all []*subnet
	byPrefix := map[netip.Prefix]*subnet{}
	for _, h := range hosts {
		if h.Facts == nil {
			continue
		}
		for _, in := range h.Facts.Interfaces {
			for _, p := range in.Addrs {
				if !in.Up || !p.Addr().IsGlobalUnicast() {
					continue
				}
				s := byPrefix[p.Masked()]
				if s == nil {
					s = &subnet{prefix: p.Masked(), interfaces: map[*hostinfo.Host][]hostinfo.Interface{}, holders: map[netip.Addr]*hostinfo.Host{}}
					all, byPrefix[s.prefix] = append(all, s), s
				}
				if holder := s.holders[p.Addr()]; holder != nil && holder != h.Facts {
					s.repeats++
				}
				s.holders[p.Addr()], s.interfaces[h.Facts] = h.Facts, append(s.interfaces[h.Facts], in)
			}
		}
	}
	return slices.DeleteFunc(all, func(s *subnet) bool { return len(s.interfaces) < 2 || 2*s.repeats >= len(s.interfaces) })
}

// difference compares a number of the hosts' interfaces, where it is not 0.
func (s *subnet) difference(what string, hosts []report.Host, number func(hostinfo.Interface) int) difference {
	return differenceIn(fmt.Sprintf("in %v, %s is", s.prefix, what), hosts, func(h *hostinfo.Host) string {
		var values []string
		for _, in := range s.interfaces[h] {
			if n := number(in); n > 0 {
				values = append(values, strconv.Itoa(n))
			}
		}
		return strings.Join(lists.Distinct(values), " or ")
	})
}

// outlier returns an interface that has not the usual value, and that value.
// In a tie, the usual one is the first host's.
func (s *subnet) outlier(d difference, hosts []report.Host, number func(hostinfo.Interface) int) (name string, usual int) {
	for _, in := range s.interfaces[hosts[d.groups[d.majority][0]].Facts] {
		usual = max(usual, number(in))
	}
	other := d.groups[(d.majority+1)%len(d.groups)][0]
	own := s.interfaces[hosts[other].Facts]
	return own[max(0, slices.IndexFunc(own, func(in hostinfo.Interface) bool { return number(in) != usual }))].Name, usual
}

func compareInterfaces(hosts []report.Host) []report.Finding {
	mtu := rule{id: hostsMTU, summary: "the MTU differs"}
	speed := rule{id: hostsSpeed, summary: "an interface is rated slower"}
	mtuOf, speedOf := func(in hostinfo.Interface) int { return in.MTU }, func(in hostinfo.Interface) int { return in.Mbit }
	var mtus, speeds []difference
	told := map[string]bool{} // an interface may be in an IPv4 and an IPv6 subnet
	news := func(d difference, name string) bool {
		key := fmt.Sprint(name, d.values, d.groups)
		defer func() { told[key] = true }()
		return !told[key]
	}
	for _, s := range sharedSubnets(hosts) {
		if d := s.difference("the MTU", hosts, mtuOf); len(d.groups) > 1 {
			if name, usual := s.outlier(d, hosts, mtuOf); news(d, name) {
				if mtus = append(mtus, d); len(mtus) == 1 {
					mtu.nic, mtu.fix = name, fmt.Sprintf("give all hosts of a subnet one MTU that its switches pass, as by `ip link set %s mtu %d`", name, usual)
				}
			}
		}
		if d := s.difference("the rated speed in Mbit/s", hosts, speedOf); len(d.groups) > 1 {
			name, usual := s.outlier(d, hosts, speedOf)
			tie := len(d.minority) == 0
			d.minority = slices.DeleteFunc(d.minority, func(host int) bool { // to be faster is no fault
				return !slices.ContainsFunc(s.interfaces[hosts[host].Facts], func(in hostinfo.Interface) bool { return in.Mbit > 0 && in.Mbit < usual })
			})
			if (tie || len(d.minority) > 0) && news(d, name) {
				if speeds = append(speeds, d); len(speeds) == 1 {
					speed.nic, speed.fix = name, fmt.Sprintf("read `ethtool %s`; a link that came up slow often has a bad cable, or a switch port that is set wrongly", name)
				}
			}
		}
	}
	return slices.Concat(mtu.compare(hosts, mtus...), speed.compare(hosts, speeds...))
}
