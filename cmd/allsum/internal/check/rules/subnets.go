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

// A subnet is a network that some hosts are on.
type subnet struct {
	prefix     netip.Prefix
	interfaces map[*hostinfo.Host][]hostinfo.Interface
	owners     map[netip.Addr]*hostinfo.Host
	duplicates int // addresses that another host has too
}

// private reports whether each host has the subnet for itself, as with Docker's bridge.
// That is recognized by the same address on many hosts.
func (s *subnet) private() bool { return 2*s.duplicates >= len(s.interfaces) }

func (s *subnet) shared() bool { return len(s.interfaces) > 1 && !s.private() }

// subnetAddrs returns the addresses that an interface was given. Those in 169.254/16 count,
// since hosts that are cabled to each other often have no others.
func subnetAddrs(in hostinfo.Interface) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(in.Addrs), func(p netip.Prefix) bool {
		return !p.Addr().IsGlobalUnicast() && (!p.Addr().Is4() || !p.Addr().IsLinkLocalUnicast())
	})
}

// allSubnets returns the subnets of the interfaces that are up.
func allSubnets(hosts hostList) []*subnet {
	var all []*subnet
	byPrefix := map[netip.Prefix]*subnet{}
	for _, h := range hosts.facts() {
		for _, in := range h.Interfaces {
			if !in.Up {
				continue
			}
			for _, p := range subnetAddrs(in) {
				s := byPrefix[p.Masked()]
				if s == nil {
					s = &subnet{prefix: p.Masked(), interfaces: map[*hostinfo.Host][]hostinfo.Interface{}, owners: map[netip.Addr]*hostinfo.Host{}}
					byPrefix[s.prefix] = s
					all = append(all, s)
				}
				if owner := s.owners[p.Addr()]; owner != nil && owner != h {
					s.duplicates++
				}
				s.owners[p.Addr()] = h
				s.interfaces[h] = append(s.interfaces[h], in)
			}
		}
	}
	return all
}

// difference compares a number of the hosts' interfaces, where it is not 0.
func (s *subnet) difference(what string, hosts hostList, number func(hostinfo.Interface) int) difference {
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

// outlier returns an interface whose number is not the usual one, and the usual one.
// In a tie, that is the first host's.
func (s *subnet) outlier(d difference, hosts hostList, number func(hostinfo.Interface) int) (name string, usual int) {
	usual = slices.Max(mapped(s.interfaces[d.typical(hosts)], number))
	otherGroup := d.groups[(d.majority+1)%len(d.groups)]
	interfaces := s.interfaces[hosts[otherGroup[0]].Facts]
	i := slices.IndexFunc(interfaces, func(in hostinfo.Interface) bool { return number(in) != usual })
	return interfaces[max(i, 0)].Name, usual
}

// A subnetDifference is a difference between the interfaces in one subnet.
type subnetDifference struct {
	difference
	nic, fix string
}

// compareSubnets makes one finding, with the interface and the fix of the first difference.
// It leaves out repeats, which come from an interface that is in an IPv4 and an IPv6 subnet.
func (r rule) compareSubnets(hosts hostList, all []subnetDifference) []report.Finding {
	if len(all) == 0 {
		return nil
	}
	r.nic, r.fix = all[0].nic, all[0].fix
	_, repeats := lists.GroupBy(all, func(d subnetDifference) string { return fmt.Sprint(d.nic, d.values, d.groups) })
	return r.compare(hosts, mapped(repeats, func(same []subnetDifference) difference { return same[0].difference })...)
}

func compareInterfaces(hosts hostList) []report.Finding {
	mtu := func(in hostinfo.Interface) int { return in.MTU }
	speed := func(in hostinfo.Interface) int { return in.Mbit }
	var mtus, speeds []subnetDifference
	for _, s := range allSubnets(hosts) {
		if !s.shared() {
			continue
		}
		if d := s.difference("the MTU", hosts, mtu); d.exists() {
			nic, usual := s.outlier(d, hosts, mtu)
			fix := fmt.Sprintf("give all hosts of a subnet one MTU that its switches pass, as by `ip link set %s mtu %d`", nic, usual)
			mtus = append(mtus, subnetDifference{d, nic, fix})
		}
		if d := s.difference("the rated speed in Mbit/s", hosts, speed); d.exists() {
			nic, usual := s.outlier(d, hosts, speed)
			fix := "read `ethtool " + nic + "`; a link that came up slow often has a bad cable, or a switch port that is set wrongly"
			tie := len(d.minority) == 0
			// To be faster than the others is no fault.
			slower := func(in hostinfo.Interface) bool { return in.Mbit > 0 && in.Mbit < usual }
			notSlower := func(host int) bool { return !slices.ContainsFunc(s.interfaces[hosts[host].Facts], slower) }
			d.minority = slices.DeleteFunc(d.minority, notSlower)
			if tie || len(d.minority) > 0 {
				speeds = append(speeds, subnetDifference{d, nic, fix})
			}
		}
	}
	return slices.Concat(
		rule{id: "hosts.mtu", summary: "the MTU differs"}.compareSubnets(hosts, mtus),
		rule{id: "hosts.rated-speed", summary: "an interface is rated slower"}.compareSubnets(hosts, speeds),
	)
}
