package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// onLoopback finds hosts whose ranks offer no address but loopback, and so cannot be reached.
func (s *NetworkProbe) onLoopback() []report.Finding {
	hidden := slices.DeleteFunc(slices.Concat(s.Results...), func(v netprobe.Result) bool { return !v.Hidden })
	culprits := lists.Distinct(mapped(hidden, func(v netprobe.Result) int { return v.To }))
	if len(culprits) == 0 {
		return nil
	}
	return []report.Finding{{
		ID: "net.unreachable", Severity: report.Error, Hosts: s.Hosts.names(culprits), Fix: mesh.AvoidLoopback,
		Summary: s.Hosts.subject(culprits, "listens", "listen") + " only on loopback",
		Message: "the ranks on " + s.Hosts.list(culprits) + " offer no address but loopback, which no other host can reach",
	}}
}

// unreachable blames the paths of one network that fail.
func (s *NetworkProbe) unreachable(tried []probedPath, severity report.Severity) []report.Finding {
	// A path that does not connect says nothing of large packets.
	connected := slices.DeleteFunc(slices.Clone(tried), func(p probedPath) bool { return !p.Connects() })
	return slices.Concat(
		s.judgePaths(tried, severity, func(p probedPath) bool { return !p.Connects() }, s.describeUnreachable),
		s.judgePaths(connected, severity, func(p probedPath) bool { return p.Outcome == netprobe.LosesLargePackets }, s.describeMTUFault),
	)
}

// judgePaths makes a finding for each fault that explains some failed paths. A pair of
// hosts counts as failed if any path between them does.
func (s *NetworkProbe) judgePaths(
	tried []probedPath, severity report.Severity, failed func(probedPath) bool, describe func(*report.Finding, netFault, []probedPath),
) (findings []report.Finding) {
	isBad := map[netprobe.Pair]bool{}
	pathOf := map[netprobe.Pair]probedPath{}
	for _, p := range tried {
		if !isBad[p.pair()] {
			isBad[p.pair()] = failed(p)
			pathOf[p.pair()] = p
		}
	}
	symptom := func(p netprobe.Pair) string { return fmt.Sprint(pathOf[p].Outcome, pathOf[p].PathMTU) }
	for _, fault := range explainPaths(isBad, symptom) {
		paths := mapped(fault.paths, func(p netprobe.Pair) probedPath { return pathOf[p] })
		f := report.Finding{Severity: severity, Hosts: s.Hosts.names(fault.hosts), Interface: s.interfaces(fault.hosts, paths)}
		describe(&f, fault, paths)
		if severity == report.Warning {
			s.describeBypassed(&f, paths)
		}
		findings = append(findings, f)
	}
	return findings
}

// describeBypassed rewrites a finding for paths that allsum's data does not need. The
// verdict may be PASS, so the headline must not say that a host is cut off.
func (s *NetworkProbe) describeBypassed(f *report.Finding, paths []probedPath) {
	on := joinNames(mapped(paths, func(p probedPath) string { return s.address(p.To, p.Addr).Interface }))
	affected := s.affectedLibraries(paths)
	network := "a second network" + textIf(on != "", " (%s)", on)
	bypass := "; allsum's own data took another network"
	switch {
	case s.otherFamilyPasses(paths):
		network = family(paths[0].Addr) + " on " + on
		bypass = "; only " + family(paths[0].Addr) + " fails on that interface"
	case on != "" && (affected != "" || slices.ContainsFunc(paths, s.inMainNetwork)):
		network = "the network of " + on
	}
	f.Summary = textIf(affected != "", "%s: ", affected) + network + " fails" + prefixed(" on ", shortHostList(f.Hosts))
	f.Message += bypass
}

// inMainNetwork reports whether a path is in the network of the master, or of the hosts' names.
func (s *NetworkProbe) inMainNetwork(p probedPath) bool {
	return s.address(p.To, p.Addr).Prefix.Contains(s.Endpoints[p.from].StoreAt) || slices.Contains(s.result(p.pair()).Name.Addrs, p.Addr)
}

// otherFamilyPasses reports whether each path's interface is reached by IPv4 where the
// path is of IPv6, or the other way round. Then its cable is not at fault.
func (s *NetworkProbe) otherFamilyPasses(paths []probedPath) bool {
	for _, p := range paths {
		name := s.address(p.To, p.Addr).Interface
		passes := func(other netprobe.Path) bool {
			return other.Outcome == netprobe.Passes && family(other.Addr) != family(paths[0].Addr) && s.address(p.To, other.Addr).Interface == name
		}
		if name == "" || !slices.ContainsFunc(s.result(p.pair()).Paths, passes) {
			return false
		}
	}
	return true
}

// interfaces names the culprits' interfaces that the paths use.
func (s *NetworkProbe) interfaces(culprits []int, paths []probedPath) string {
	var names []string
	for _, p := range paths {
		if slices.Contains(culprits, p.from) {
			names = append(names, p.Interface)
		}
		if slices.Contains(culprits, p.To) {
			names = append(names, s.address(p.To, p.Addr).Interface)
		}
	}
	return joinNames(names)
}

var outcomeWords = map[netprobe.Outcome]string{
	netprobe.Refused: "refused", netprobe.Dropped: "dropped", netprobe.NoRoute: "rejected, or without a route",
	netprobe.WrongHost: "answered by another host or program", netprobe.OwnAddress: "impossible, as both hosts have that address",
}

func (s *NetworkProbe) describeUnreachable(f *report.Finding, fault netFault, paths []probedPath) {
	on := cmp.Or(s.Hosts.list(fault.hosts), "all hosts")
	f.ID = "net.unreachable"
	switch {
	case fault.in && fault.out:
		f.Summary = s.Hosts.subject(fault.hosts, "is", "are") + " cut off"
	case fault.in:
		f.Summary = s.Hosts.subject(fault.hosts, "cannot", "cannot") + " be reached"
	case fault.out:
		f.Summary = s.Hosts.subject(fault.hosts, "cannot", "cannot") + " reach the others"
	case len(fault.hosts) == 2:
		f.Summary = "no connection " + s.Hosts.describePaths(fault)
	default:
		f.Summary = "the hosts cannot reach each other"
	}
	words := lists.Distinct(mapped(paths, func(p probedPath) string { return outcomeWords[p.Outcome] }))
	f.Message = fmt.Sprintf("connections %s are %s, such as to %v port %d%s",
		s.Hosts.describePaths(fault), strings.Join(words, " or "), paths[0].Addr, s.Endpoints[paths[0].To].Port, s.Hosts.whyNoCulprit(fault))
	// Suggest a range with room for the ranks of the fullest host, and their GPU children.
	ranks := len(slices.MaxFunc(s.Hosts, func(a, b report.Host) int { return len(a.Ranks) - len(b.Ranks) }).Ranks)
	const firstPort = 29600
	ports := cmp.Or(s.Ports, fmt.Sprintf("%d-%d", firstPort, firstPort+max(2*ranks, 99)))
	switch {
	case !slices.ContainsFunc(paths, func(p probedPath) bool { return p.Outcome != netprobe.OwnAddress }):
		f.Fix = "choose an interface on which each host has an address of its own, with --interface or ALLSUM_INTERFACE"
	case f.Severity == report.Warning && s.otherFamilyPasses(paths):
		f.Fix = fmt.Sprintf("on %s, check that interface's address and firewall for %s (`ip address`, `nft list ruleset`)", on, family(paths[0].Addr))
	case f.Severity == report.Warning:
		f.Fix = fmt.Sprintf("on %s, check that interface's cable, address and firewall (`ip address`, `nft list ruleset`)", on)
	case !slices.ContainsFunc(paths, func(p probedPath) bool { return p.Outcome != netprobe.NoRoute || p.Interface != "" }):
		f.Fix = fmt.Sprintf("put all hosts on one network, or add the missing routes: on %s, `ip route get %v` finds none", s.Hosts[paths[0].from].Name, paths[0].Addr)
	case s.Ports == "":
		f.Fix = fmt.Sprintf("on %s, allow TCP with the other hosts on all ports, as NCCL and Gloo need; for allsum alone, ports %s will do, with ALLSUM_PORTS=%[2]s", on, ports)
	default:
		f.Fix = fmt.Sprintf("on %s, allow TCP with the other hosts on ports %s; NCCL and Gloo need all ports", on, ports)
	}
	if f.Severity == report.Error {
		s.blameTranslation(f, paths)
	}
}

func (s *NetworkProbe) describeMTUFault(f *report.Finding, fault netFault, paths []probedPath) {
	worst := slices.MinFunc(paths, func(a, b probedPath) int { return a.PathMTU - b.PathMTU })
	f.ID = "net.large-packets"
	f.Summary = "large packets vanish " + s.Hosts.describePaths(fault)
	place := "the switches and routers between these hosts"
	if fault.hasSuspects() {
		f.Summary = s.Hosts.subject(fault.hosts, "loses", "lose") + " large packets"
		place = "the switch port of " + s.Hosts.list(fault.hosts)
		f.Exclude = s.Hosts.names(fault.hosts)
	} else if len(fault.hosts) == 0 {
		f.Summary = "large packets vanish between the hosts"
	}
	f.Message = fmt.Sprintf("%s, small packets pass and large ones do not: %d bytes fit, and the hosts send %d%s", s.Hosts.describePaths(fault), worst.PathMTU, worst.MTU, s.Hosts.whyNoCulprit(fault))
	name := joinNames(mapped(paths, func(p probedPath) string { return p.Interface }))
	if name == "" || strings.Contains(name, ",") {
		name = "INTERFACE"
	}
	f.Fix = fmt.Sprintf("raise the MTU of %s to %d, or on the hosts, `ip link set %s mtu %d`", place, worst.MTU, name, worst.PathMTU)
}
