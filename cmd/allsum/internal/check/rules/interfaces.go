package rules

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// oddInterfaces names the interfaces that keep some hosts out of a network that others
// use. One that is down on all hosts is a spare.
func oddInterfaces(hosts hostList) []report.Finding {
	use := learnInterfaceUse(hosts)
	return slices.Concat(
		rule{
			id: "hosts.interface-down", summary: "an interface is down",
			fix: "read `ip address` there; for NO-CARRIER, check the cable and the switch port; else correct the host's network configuration",
		}.checkInterfaces(hosts, func(h *hostinfo.Host) []hostinfo.Interface { return h.Interfaces }, use.downSymptom),
		rule{
			id: "hosts.interface-missing", summary: "an interface is missing",
			fix: "read `lspci -k` and `dmesg -T` there, for a NIC that is gone or a driver that has failed; in a container, check which networks it was given",
		}.checkInterfaces(hosts, use.missingOn, use.missingSymptom),
		rule{
			id: "hosts.subnet", summary: "an interface is in another subnet",
			fix: "correct the address in the host's network configuration; if it is meant to differ, add a route to the others' subnet on that interface",
		}.checkInterfaces(hosts, func(h *hostinfo.Host) []hostinfo.Interface { return h.Interfaces }, use.subnetSymptom),
	)
}

// checkInterfaces is check for some interfaces of each host. The finding names those that have a symptom.
func (r rule) checkInterfaces(
	hosts hostList, interfaces func(*hostinfo.Host) []hostinfo.Interface, symptom func(*hostinfo.Host, hostinfo.Interface) string,
) []report.Finding {
	var names []string
	findings := r.check(hosts, func(h *hostinfo.Host) string {
		return describeEach(interfaces(h), func(in hostinfo.Interface) string {
			text := symptom(h, in)
			if text != "" {
				names = append(names, in.Name)
			}
			return text
		})
	})
	for i := range findings {
		findings[i].Interface = joinNames(names)
	}
	return findings
}

// isNIC tells a network card from a bridge or a tunnel. In a virtual machine or a
// container, only its name shows that.
func isNIC(in hostinfo.Interface) bool {
	return in.Mbit > 0 || mesh.MatchInterface("eth,en,ib,bond", in.Name)
}

// isConfiguredNIC reports whether a NIC is up and has an address. The link to a
// management controller does not count, as it has a link-local one.
func isConfiguredNIC(in hostinfo.Interface) bool {
	return in.Up && isNIC(in) && slices.ContainsFunc(in.Addrs, func(p netip.Prefix) bool { return p.Addr().IsGlobalUnicast() })
}

func hasDefaultRoute(h *hostinfo.Host, name string) bool {
	return slices.ContainsFunc(h.Routes, func(r hostinfo.Route) bool { return r.Interface == name && r.To.Bits() == 0 })
}

// interfaceUse is what the hosts do with their interfaces.
type interfaceUse struct {
	hosts     int
	subnets   map[netip.Prefix]*subnet // with the interfaces that are up
	working   map[string]int           // by name: the hosts on which it is up, and physical or in a shared subnet
	addressed map[string]int           // those of them on which it has an address
	subnetOf  map[string]*subnet       // a shared subnet that it is in on one of them

	nics   map[string]int            // by name: the hosts on which it is a configured NIC
	inner  map[string]int            // those of them on which it has no default route
	nicsIn map[nicInSubnet]int       // those of them on which it is in a subnet
	usual  map[string][]netip.Prefix // the subnets that it is in on most hosts
}

type nicInSubnet struct {
	name   string
	subnet netip.Prefix
}

func learnInterfaceUse(hosts hostList) interfaceUse {
	use := interfaceUse{
		hosts: len(hosts.facts()), subnets: map[netip.Prefix]*subnet{},
		working: map[string]int{}, addressed: map[string]int{}, subnetOf: map[string]*subnet{},
		nics: map[string]int{}, inner: map[string]int{}, nicsIn: map[nicInSubnet]int{}, usual: map[string][]netip.Prefix{},
	}
	for _, s := range allSubnets(hosts) {
		use.subnets[s.prefix] = s
	}
	for _, h := range hosts.facts() {
		for _, in := range h.Interfaces {
			if !in.Up {
				continue
			}
			if isConfiguredNIC(in) {
				use.addNIC(h, in)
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

func (u interfaceUse) addNIC(h *hostinfo.Host, in hostinfo.Interface) {
	u.nics[in.Name]++
	if !hasDefaultRoute(h, in.Name) {
		u.inner[in.Name]++
	}
	subnets, _ := lists.GroupBy(subnetAddrs(in), netip.Prefix.Masked)
	for _, prefix := range subnets {
		key := nicInSubnet{in.Name, prefix}
		u.nicsIn[key]++
		if u.most(u.nicsIn[key]) && !slices.Contains(u.usual[in.Name], prefix) {
			u.usual[in.Name] = append(u.usual[in.Name], prefix)
		}
	}
}

func (u interfaceUse) most(hosts int) bool { return hosts > 1 && 2*hosts > u.hosts }

func (u interfaceUse) downSymptom(h *hostinfo.Host, in hostinfo.Interface) string {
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
	switch s := u.subnetOf[in.Name]; {
	case s != nil && s.interfaces[h] != nil && !slices.ContainsFunc(addrs, func(p netip.Prefix) bool { return p.Masked() == s.prefix }):
		return "" // the host is in that network by another interface
	case !in.Up && u.most(u.working[in.Name]):
		return fmt.Sprintf("%s %s, while it is up on %d other hosts", in.Name, down, u.working[in.Name])
	case !in.Up && len(addrs) == 0 && 2*u.inner[in.Name] >= u.hosts: // DHCP takes the address away with the carrier
		return fmt.Sprintf("%s %s, while it is up on %s", in.Name, down, report.Count(u.nics[in.Name], "other host"))
	case in.Up && len(addrs) == 0 && u.most(u.addressed[in.Name]):
		return fmt.Sprintf("%s has no address, while it has one on %d other hosts", in.Name, u.addressed[in.Name])
	}
	return ""
}

// missingOn returns the NICs that most hosts have, and a host has not. It returns none
// if the host has a NIC of an unusual name, which may be in their place.
func (u interfaceUse) missingOn(h *hostinfo.Host) (missing []hostinfo.Interface) {
	unusual := func(in hostinfo.Interface) bool { return isConfiguredNIC(in) && !u.most(u.nics[in.Name]) }
	if !slices.ContainsFunc(h.Interfaces, isConfiguredNIC) || slices.ContainsFunc(h.Interfaces, unusual) {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(u.nics)) {
		if u.most(u.nics[name]) && !slices.ContainsFunc(h.Interfaces, func(in hostinfo.Interface) bool { return in.Name == name }) {
			missing = append(missing, hostinfo.Interface{Name: name})
		}
	}
	return missing
}

func (u interfaceUse) missingSymptom(h *hostinfo.Host, in hostinfo.Interface) string {
	s := u.subnetOf[in.Name]
	inItsNetwork := s != nil && s.interfaces[h] != nil
	return textIf(!inItsNetwork, "there is no %s, while it has an address on %d other hosts", in.Name, u.nics[in.Name])
}

// subnetSymptom finds a NIC that is alone in its subnet, and has no route to the one
// that it is in on most hosts.
func (u interfaceUse) subnetSymptom(h *hostinfo.Host, in hostinfo.Interface) string {
	if !isConfiguredNIC(in) || len(h.Routes) == 0 { // the routes are not known
		return ""
	}
	for _, own := range subnetAddrs(in) {
		if len(u.subnets[own.Masked()].interfaces) > 1 {
			continue
		}
		for _, usual := range u.usual[in.Name] {
			s := u.subnets[usual]
			if !s.shared() || s.interfaces[h] != nil || usual.Addr().Is4() != own.Addr().Is4() {
				continue
			}
			if !slices.ContainsFunc(h.Routes, func(r hostinfo.Route) bool { return r.Interface == in.Name && r.To.Overlaps(usual) }) {
				return fmt.Sprintf("%s has the address %v and no route to %v, in which it is on %d other hosts", in.Name, own, usual, u.nicsIn[nicInSubnet{in.Name, usual}])
			}
		}
	}
	return ""
}
