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
	owners     map[netip.Addr]*hostinfo.Host
	duplicates int // addresses that another host has too
}

func (s *subnet) add(h *hostinfo.Host, in hostinfo.Interface, addr netip.Addr) {
	if owner := s.owners[addr]; owner != nil && owner != h {
		s.duplicates++
	}
	s.owners[addr] = h
	s.interfaces[h] = append(s.interfaces[h], in)
}

// sharedSubnets leaves out the subnets that each host has for itself, such as Docker's
// bridge. They are recognized by the same address on many hosts.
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
					s = &subnet{prefix: p.Masked(), interfaces: map[*hostinfo.Host][]hostinfo.Interface{}, owners: map[netip.Addr]*hostinfo.Host{}}
					byPrefix[s.prefix] = s
					all = append(all, s)
				}
				s.add(h.Facts, in, p.Addr())
			}
		}
	}
	return slices.DeleteFunc(all, func(s *subnet) bool { return len(s.interfaces) < 2 || 2*s.duplicates >= len(s.interfaces) })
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

// outlier returns an interface whose number is not the usual one, and the usual one.
// In a tie, that is the first host's.
func (s *subnet) outlier(d difference, hosts []report.Host, number func(hostinfo.Interface) int) (name string, usual int) {
	usual = slices.Max(mapped(s.interfaces[d.typical(hosts)], number))
	otherGroup := d.groups[(d.majority+1)%len(d.groups)]
	interfaces := s.interfaces[hosts[otherGroup[0]].Facts]
	i := slices.IndexFunc(interfaces, func(in hostinfo.Interface) bool { return number(in) != usual })
	return interfaces[max(i, 0)].Name, usual
}

// interfaceDifferences collects the differences of all subnets for one finding.
type interfaceDifferences struct {
	rule
	differences []difference
	seen        map[string]bool
}

// add leaves out a repeat, which comes from an interface that is in an IPv4 and an IPv6
// subnet. The finding names the first interface, and has its fix.
func (c *interfaceDifferences) add(d difference, nic, fix string) {
	if c.seen == nil {
		c.seen = map[string]bool{}
		c.nic = nic
		c.fix = fix
	}
	if key := fmt.Sprint(nic, d.values, d.groups); !c.seen[key] {
		c.seen[key] = true
		c.differences = append(c.differences, d)
	}
}

func compareInterfaces(hosts []report.Host) []report.Finding {
	subnets := sharedSubnets(hosts)
	return slices.Concat(compareMTUs(hosts, subnets), compareRatedSpeeds(hosts, subnets))
}

func compareMTUs(hosts []report.Host, subnets []*subnet) []report.Finding {
	mtu := func(in hostinfo.Interface) int { return in.MTU }
	found := interfaceDifferences{rule: rule{id: hostsMTU, summary: "the MTU differs"}}
	for _, s := range subnets {
		if d := s.difference("the MTU", hosts, mtu); d.exists() {
			nic, usual := s.outlier(d, hosts, mtu)
			found.add(d, nic, fmt.Sprintf("give all hosts of a subnet one MTU that its switches pass, as by `ip link set %s mtu %d`", nic, usual))
		}
	}
	return found.compare(hosts, found.differences...)
}

func compareRatedSpeeds(hosts []report.Host, subnets []*subnet) []report.Finding {
	speed := func(in hostinfo.Interface) int { return in.Mbit }
	found := interfaceDifferences{rule: rule{id: hostsSpeed, summary: "an interface is rated slower"}}
	for _, s := range subnets {
		d := s.difference("the rated speed in Mbit/s", hosts, speed)
		if !d.exists() {
			continue
		}
		nic, usual := s.outlier(d, hosts, speed)
		tie := len(d.minority) == 0
		// To be faster than the others is no fault.
		slower := func(in hostinfo.Interface) bool { return in.Mbit > 0 && in.Mbit < usual }
		d.minority = slices.DeleteFunc(d.minority, func(host int) bool { return !slices.ContainsFunc(s.interfaces[hosts[host].Facts], slower) })
		if tie || len(d.minority) > 0 {
			found.add(d, nic, fmt.Sprintf("read `ethtool %s`; a link that came up slow often has a bad cable, or a switch port that is set wrongly", nic))
		}
	}
	return found.compare(hosts, found.differences...)
}
