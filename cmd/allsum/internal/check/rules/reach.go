package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

const (
	netUnreachable = "net.unreachable"
	netLargeLost   = "net.large-packets"
)

// unreachable blames the paths of one network that fail.
func (s *Survey) unreachable(tried []probedPath, severity report.Severity) (findings []report.Finding) {
	for _, narrow := range []bool{false, true} {
		isBad, seen := map[netprobe.Pair]bool{}, map[netprobe.Pair]probedPath{}
		for _, p := range tried {
			// A path that does not connect says nothing of large packets.
			if connects := p.Outcome == netprobe.Passes || p.Outcome == netprobe.Narrow; (connects || !narrow) && !isBad[p.pair()] {
				isBad[p.pair()], seen[p.pair()] = !connects || narrow && p.Outcome == netprobe.Narrow, p
			}
		}
		for _, c := range explainPaths(isBad, func(p netprobe.Pair) string { return fmt.Sprint(seen[p].Outcome, seen[p].Fits) }) {
			paths := mapped(c.paths, func(p netprobe.Pair) probedPath { return seen[p] })
			f := report.Finding{Severity: severity, Hosts: hostList(s.Hosts).names(c.hosts), Interface: s.interfaces(c.hosts, paths)}
			if narrow {
				s.describeMTUFault(&f, c, paths)
			} else {
				s.describeUnreachable(&f, c, paths)
			}
			if severity == report.Warning {
				f.Message += "; allsum's own data took another network"
			}
			findings = append(findings, f)
		}
	}
	return findings
}

// interfaces names those of the culprits that the paths use.
func (s *Survey) interfaces(culprits []int, paths []probedPath) string {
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
	netprobe.Stranger: "answered by another host or program", netprobe.Own: "impossible, as both hosts have that address",
}

func (s *Survey) describeUnreachable(f *report.Finding, c netFault, paths []probedPath) {
	r, on := hostList(s.Hosts), "all hosts"
	if len(c.hosts) > 0 {
		on = r.list(c.hosts)
	}
	switch f.ID = netUnreachable; {
	case c.in && c.out:
		f.Summary = r.subject(c.hosts, "is", "are") + " cut off"
	case c.in:
		f.Summary = r.subject(c.hosts, "cannot", "cannot") + " be reached"
	case c.out:
		f.Summary = r.subject(c.hosts, "cannot", "cannot") + " reach the others"
	case len(c.hosts) == 2:
		f.Summary = "no connection " + r.describePaths(c)
	default:
		f.Summary = "the hosts cannot reach each other"
	}
	words := lists.Distinct(mapped(paths, func(p probedPath) string { return outcomeWords[p.Outcome] }))
	f.Message = fmt.Sprintf("connections %s are %s, such as to %v port %d%s",
		r.describePaths(c), strings.Join(words, " or "), paths[0].Addr, s.Stations[paths[0].To].Port, r.whyNoCulprit(c))
	ranks := len(slices.MaxFunc(s.Hosts, func(a, b report.Host) int { return len(a.Ranks) - len(b.Ranks) }).Ranks)
	const firstPort = 29600
	ports := cmp.Or(s.Ports, fmt.Sprintf("%d-%d", firstPort, firstPort+max(2*ranks, 99)))
	switch {
	case !slices.ContainsFunc(paths, func(p probedPath) bool { return p.Outcome != netprobe.Own }):
		f.Fix = "choose an interface on which each host has an address of its own, with --interface or ALLSUM_INTERFACE"
	case f.Severity == report.Warning:
		f.Fix = fmt.Sprintf("on %s, check that interface's cable, address and firewall (`ip address`, `nft list ruleset`)", on)
	case s.Ports == "":
		f.Fix = fmt.Sprintf("on %s, allow TCP with the other hosts on all ports, as NCCL and Gloo need; for allsum alone, ports %s will do, with ALLSUM_PORTS=%[2]s", on, ports)
	default:
		f.Fix = fmt.Sprintf("on %s, allow TCP with the other hosts on ports %s; NCCL and Gloo need all ports", on, ports)
	}
}

func (s *Survey) describeMTUFault(f *report.Finding, c netFault, paths []probedPath) {
	r := hostList(s.Hosts)
	worst := slices.MinFunc(paths, func(a, b probedPath) int { return a.Fits - b.Fits })
	f.ID, f.Summary = netLargeLost, "large packets vanish "+r.describePaths(c)
	place := "the switches and routers between these hosts"
	if c.in || c.out {
		f.Summary, place = r.subject(c.hosts, "loses", "lose")+" large packets", "the switch port of "+r.list(c.hosts)
	} else if len(c.hosts) == 0 {
		f.Summary = "large packets vanish between the hosts"
	}
	f.Message = fmt.Sprintf("%s, small packets pass and large ones do not: %d bytes fit, and the hosts send %d%s", r.describePaths(c), worst.Fits, worst.MTU, r.whyNoCulprit(c))
	name := joinNames(mapped(paths, func(p probedPath) string { return p.Interface }))
	if name == "" || strings.Contains(name, ",") {
		name = "INTERFACE"
	}
	f.Fix = fmt.Sprintf("raise the MTU of %s to %d; until then, on the hosts, `ip link set %s mtu %d`", place, worst.MTU, name, worst.Fits)
	if c.in || c.out {
		f.Fix += ", or " + r.exclude(c.hosts)
	}
}
