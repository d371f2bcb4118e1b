package rules

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

// This file finds the settings or routes with which NCCL, Gloo and torchrun will work.

// reachedAddrs returns, for each host, the addresses that were reached by all hosts that
// probed it. Those that allsum's data took most often come first.
func (s *NetworkProbe) reachedAddrs() [][]netip.Addr {
	type hostAddr struct {
		host int
		addr netip.Addr
	}
	probers := make([]int, len(s.Hosts))
	passed := map[hostAddr]int{}
	taken := map[hostAddr]int{}
	for _, v := range slices.Concat(s.Results...) {
		probers[v.To]++
		for _, p := range v.Paths {
			if p.Outcome == netprobe.Passes {
				passed[hostAddr{v.To, p.Addr}]++
			}
		}
		if p := v.DataPath(); p != nil && p.Outcome == netprobe.Passes {
			taken[hostAddr{v.To, p.Addr}]++
		}
	}
	reached := make([][]netip.Addr, len(s.Hosts))
	for at, count := range passed {
		if count >= probers[at.host] {
			reached[at.host] = append(reached[at.host], at.addr)
		}
	}
	for host, addrs := range reached {
		slices.SortFunc(addrs, func(a, b netip.Addr) int {
			return cmp.Or(taken[hostAddr{host, b}]-taken[hostAddr{host, a}], a.Compare(b))
		})
	}
	return reached
}

// overridesOn returns the library's overrides that some host has set.
func (lib library) overridesOn(hosts ...*hostinfo.Host) []string {
	return slices.DeleteFunc(slices.Clone(lib.overrides), func(name string) bool {
		return !slices.ContainsFunc(hosts, func(h *hostinfo.Host) bool { return h.Settings[name] != "" })
	})
}

// ownSetting returns the fix for a library that finds no address on a host.
func ownSetting(lib library, h *hostinfo.Host) string {
	names := mapped(netprobe.Addresses(h), func(a netprobe.Address) string { return a.Interface })
	set := lib.overridesOn(h)
	if h.Settings[lib.setting] != "" {
		set = append(set, lib.setting)
	}
	fix := fmt.Sprintf("set %s to one of this host's interfaces: %s", lib.setting, strings.Join(lists.Distinct(names), ", "))
	return textIf(len(set) > 0, "unset %s; to choose an interface, ", strings.Join(set, " ")) + fix
}

// workingSetting returns a fix: a setting under which, by the library's rules, every
// host chooses addresses that were reached. It unsets other variables only if it must.
func (s *NetworkProbe) workingSetting(lib library) string {
	reached := s.reachedAddrs()
	goals := [][][]netip.Addr{reached}
	if lib.oneFamily {
		goals = [][][]netip.Addr{ofFamily(reached, "IPv4"), ofFamily(reached, "IPv6")}
	}
	overrides := lib.overridesOn(s.Hosts.facts()...)
	for _, unset := range slices.Concat([][]string{nil}, slices.Collect(slices.Chunk(overrides, 1)), [][]string{overrides}) {
		for _, goal := range goals {
			if export := s.exportFor(lib, goal, unset); export != "" {
				return textIf(len(unset) > 0, "unset %s, and ", strings.Join(unset, " ")) + export + " (tested: the hosts reach each other there)"
			}
		}
	}
	fix := fmt.Sprintf("set %s to an interface by which all hosts reach each other", lib.setting)
	if host := slices.IndexFunc(reached, noAddrs); host >= 0 {
		return fix + "; on " + s.Hosts[host].Name + " none was found"
	}
	return fix + ". " + lib.name + " uses only the first address of an interface, IPv4 before IPv6. No interface has a first address that works on all hosts"
}

func noAddrs(addrs []netip.Addr) bool { return len(addrs) == 0 }

func ofFamily(byHost [][]netip.Addr, name string) [][]netip.Addr {
	return mapped(byHost, func(addrs []netip.Addr) []netip.Addr {
		return slices.DeleteFunc(slices.Clone(addrs), func(a netip.Addr) bool { return family(a) != name })
	})
}

// exportFor says how to set the library's variable so that, without some others, each
// host chooses among its addresses in goal. It returns "" if no value does that.
func (s *NetworkProbe) exportFor(lib library, goal [][]netip.Addr, unset []string) string {
	works := func(host int, value string) bool {
		h := *s.Hosts[host].Facts
		h.Settings = map[string]string{}
		maps.Copy(h.Settings, s.Hosts[host].Facts.Settings)
		maps.DeleteFunc(h.Settings, func(name, _ string) bool { return slices.Contains(unset, name) })
		h.Settings[lib.setting] = value
		missesGoal := func(c netprobe.Choice) bool { return !slices.Contains(goal[host], c.Addr) }
		return !slices.ContainsFunc(lib.choose(&h, s.Endpoints[host].CommID), missesGoal)
	}
	if s.strayCommID(lib) != nil && !slices.Contains(unset, netprobe.CommIDSetting) {
		return ""
	}
	hosts := lists.UpTo(len(s.Hosts))
	values := make([]string, len(s.Hosts))
	for host := range hosts {
		for _, addr := range slices.Backward(goal[host]) { // so that the first that works is kept
			switch name := s.address(host, addr).Interface; {
			case name == "":
			case works(host, name):
				values[host] = name
			case works(host, "="+name): // NCCL takes a name as a prefix
				values[host] = "=" + name
			}
		}
		if values[host] == "" {
			return ""
		}
	}
	names := mapped(lists.Distinct(values), func(value string) string { return strings.TrimPrefix(value, "=") })
	for _, value := range append(lists.Distinct(values), "="+strings.Join(names, ",")) {
		if !slices.ContainsFunc(hosts, func(host int) bool { return !works(host, value) }) {
			return fmt.Sprintf("on all hosts, export %s=%s", lib.setting, value)
		}
	}
	_, groups := lists.GroupBy(hosts, func(host int) string { return values[host] })
	return strings.Join(mapped(groups, func(alike []int) string {
		return fmt.Sprintf("on %s, export %s=%s", s.Hosts.list(alike), lib.setting, values[alike[0]])
	}), " ; ")
}

// adviseRoutes rewrites a finding if the hosts have no network in common, as when each
// pair has a cable and a subnet of its own. Then no host is at fault, and no setting
// helps. needed returns the addresses that the program will dial on a probed host.
func (s *NetworkProbe) adviseRoutes(f *report.Finding, needed func(netprobe.Result) []netip.Addr) {
	if !slices.ContainsFunc(s.reachedAddrs(), noAddrs) {
		return
	}
	var routes []string
	for from, results := range s.Results {
		for _, v := range results {
			direct := v.DataPath()
			if direct == nil || !direct.Connects() || !s.onLink(from, direct.Addr) {
				continue
			}
			for _, addr := range needed(v) {
				p := v.Path(addr)
				fails := p != nil && p.Tried() && !p.Connects() && p.Outcome != netprobe.OwnAddress
				routable := s.address(v.To, addr).Interface != "" && family(addr) == family(direct.Addr)
				if fails && routable && !netprobe.Routed(s.Hosts[from].Facts, addr) {
					routes = append(routes, fmt.Sprintf("on %s, `ip route add %v via %v`", s.Hosts[from].Name, addr, direct.Addr))
				}
			}
		}
	}
	if len(routes) > 0 {
		f.Hosts = nil
		f.Message += ". The hosts have no network in common, so no one host is at fault"
		f.Fix = "put all hosts on one network, or add the missing routes: " + firstFew(routes, "; ")
	}
}
