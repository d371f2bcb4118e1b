package rules

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// downInterfaces names the interfaces that keep some hosts out of a network that others
// use. One that is down on all hosts is a spare.
func downInterfaces(hosts hostList) []report.Finding {
	use := learnInterfaceUse(hosts)
	var names []string
	findings := rule{
		id: "hosts.interface-down", summary: "an interface is down",
		fix: "read `ip address` there; for NO-CARRIER, check the cable and the switch port; else correct the host's network configuration",
	}.check(hosts, func(h *hostinfo.Host) string {
		return describeEach(h.Interfaces, func(in hostinfo.Interface) string {
			symptom := use.symptom(h, in)
			if symptom != "" {
				names = append(names, in.Name)
			}
			return symptom
		})
	})
	for i := range findings {
		findings[i].Interface = joinNames(names)
	}
	return findings
}

// interfaceUse is what the hosts do with their interfaces.
type interfaceUse struct {
	hosts     int
	subnets   map[netip.Prefix]*subnet // with the interfaces that are up
	working   map[string]int           // by name: the hosts on which it is up, and physical or in a shared subnet
	addressed map[string]int           // those of them on which it has an address
	subnetOf  map[string]*subnet       // a shared subnet that it is in on one of them
}

func learnInterfaceUse(hosts hostList) interfaceUse {
	use := interfaceUse{len(hosts.facts()), map[netip.Prefix]*subnet{}, map[string]int{}, map[string]int{}, map[string]*subnet{}}
	for _, s := range allSubnets(hosts) {
		use.subnets[s.prefix] = s
	}
	for _, h := range hosts.facts() {
		for _, in := range h.Interfaces {
			if !in.Up {
				continue
			}
			addrs := subnetAddrs(in)
			i := slices.IndexFunc(addrs, func(p netip.Prefix) bool { return use.subnets[p.Masked()].shared() })
			if i >= 0 {
				use.subnetOf[in.Name] = use.subnets[addrs[i].Masked()]
			} else if in.Mbit == 0 {
				continue
			}
			use.working[in.Name]++
			if len(addrs) > 0 {
				use.addressed[in.Name]++
			}
		}
	}
	return use
}

func (u interfaceUse) symptom(h *hostinfo.Host, in hostinfo.Interface) string {
	const down = "is down or has no carrier"
	addrs := subnetAddrs(in)
	// Its address says that it belongs in a network in which other hosts are.
	for _, p := range addrs {
		s := u.subnets[p.Masked()]
		if !in.Up && s != nil && s.interfaces[h] == nil && s.owners[p.Addr()] == nil && !s.private() {
			return fmt.Sprintf("%s %s, so it cannot reach the %s in %v", in.Name, down, report.Count(len(s.interfaces), "other host"), s.prefix)
		}
	}
	// Or its name does, since most hosts use that interface.
	most := func(n int) bool { return n > 1 && 2*n > u.hosts }
	switch s := u.subnetOf[in.Name]; {
	case s != nil && s.interfaces[h] != nil && !slices.ContainsFunc(addrs, func(p netip.Prefix) bool { return p.Masked() == s.prefix }):
		return "" // the host is in that network by another interface
	case !in.Up && most(u.working[in.Name]):
		return fmt.Sprintf("%s %s, while it is up on %d other hosts", in.Name, down, u.working[in.Name])
	case in.Up && len(addrs) == 0 && most(u.addressed[in.Name]):
		return fmt.Sprintf("%s has no address, while it has one on %d other hosts", in.Name, u.addressed[in.Name])
	}
	return ""
}
