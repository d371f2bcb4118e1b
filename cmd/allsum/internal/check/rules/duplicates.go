package rules

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

// blameDuplicates finds hosts that have the same address in a network that joins them. It
// returns the paths without theirs in that network, which fail by chance and would blame victims.
func (s *NetworkProbe) blameDuplicates(dataPaths, others []probedPath) (findings []report.Finding, dataLeft, othersLeft []probedPath) {
	for _, subnet := range allSubnets(s.Hosts) {
		// Containers on different hosts rightly have the same addresses, and nothing passes between them.
		connects := func(p probedPath) bool { return p.Connects() && subnet.prefix.Contains(p.Addr) }
		if subnet.duplicates == 0 || !slices.ContainsFunc(dataPaths, connects) && !slices.ContainsFunc(others, connects) {
			continue
		}
		owners, texts := s.duplicatesIn(subnet)
		if len(owners) == 0 {
			continue
		}
		spoiled := func(p probedPath) bool {
			from, to := slices.Contains(owners, p.from), slices.Contains(owners, p.To)
			return subnet.prefix.Contains(p.Addr) && (from || to) || from && to && p.Outcome == netprobe.OwnAddress
		}
		findings = append(findings, rule{
			id: "net.duplicate-address", summary: "an address is duplicated",
			fix:   "give each host an address of its own in its network configuration, and then on all hosts, `ip neigh flush all`",
			fatal: slices.ContainsFunc(dataPaths, func(p probedPath) bool { return spoiled(p) && !p.Connects() }),
			nic:   joinNames(mapped(owners, func(host int) string { return subnet.interfaces[s.Hosts[host].Facts][0].Name })),
		}.finding(s.Hosts.names(owners), firstFew(texts, "; ")+", so packets for one of them can reach another")...)
		dataPaths = slices.DeleteFunc(dataPaths, spoiled)
		others = slices.DeleteFunc(others, spoiled)
	}
	return findings, dataPaths, others
}

// duplicatesIn returns the hosts whose NICs have the same address, and a text for each such
// address. It must be the first of some host in the subnet: further ones are often shared on purpose.
func (s *NetworkProbe) duplicatesIn(subnet *subnet) (owners []int, texts []string) {
	hostsWith := map[netip.Addr][]int{}
	var firsts []netip.Addr
	for host, h := range s.Hosts {
		var addrs []netip.Addr
		for _, in := range subnet.interfaces[h.Facts] {
			addrs = append(addrs, subnet.addrsOfNIC(in)...)
		}
		for _, addr := range addrs {
			hostsWith[addr] = append(hostsWith[addr], host)
		}
		if len(addrs) > 0 && !slices.Contains(firsts, addrs[0]) {
			firsts = append(firsts, addrs[0])
		}
	}
	for _, addr := range firsts {
		if hosts := lists.Distinct(hostsWith[addr]); len(hosts) > 1 {
			owners = append(owners, hosts...)
			texts = append(texts, fmt.Sprintf("%s have the same address, %v", shortHostList(s.Hosts.names(hosts)), addr))
		}
	}
	return owners, texts
}

// addrsOfNIC returns an interface's addresses in the subnet, or none if it is not a NIC.
func (s *subnet) addrsOfNIC(in hostinfo.Interface) (addrs []netip.Addr) {
	for _, p := range in.Addrs {
		if isNIC(in) && p.Masked() == s.prefix {
			addrs = append(addrs, p.Addr())
		}
	}
	return addrs
}
