package rules

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// A Survey is what hosts saw of each other. Its slices go by host.
type Survey struct {
	Hosts    []report.Host // with their facts
	Stations []netprobe.Station
	Visits   [][]netprobe.Visit
	Asked    string // the interfaces that allsum was told to use
	Ports    string // and the ports
}

// A probedPath is a path and who tried it.
type probedPath struct {
	from int
	netprobe.Path
}

func (s probedPath) pair() netprobe.Pair { return netprobe.Pair{From: s.from, To: s.To} }

// address returns a host's own entry for one of its addresses.
func (s *Survey) address(host int, addr netip.Addr) (a netprobe.Address) {
	all := s.Stations[host].Addrs
	if i := slices.IndexFunc(all, func(a netprobe.Address) bool { return a.Prefix.Addr() == addr }); i >= 0 {
		a = all[i]
	}
	return a
}

// Network judges a survey. Blocked says that allsum's own data cannot pass.
func Network(s *Survey) (findings []report.Finding, blocked bool) {
	var taken, others []probedPath
	for from, visits := range s.Visits {
		for _, v := range visits {
			main := v.Taken()
			if main == nil || main.Outcome == netprobe.Untried {
				continue
			}
			taken = append(taken, probedPath{from, *main})
			for _, p := range v.Paths {
				if main.Outcome == netprobe.Passes && p.Outcome != netprobe.Own && p.Outcome != netprobe.Untried {
					others = append(others, probedPath{from, p})
				}
			}
		}
	}
	if findings = s.unreachable(taken, report.Error); len(findings) > 0 {
		return findings, true // what else fails may only follow from this
	}
	_, networks := fault.Camps(others, func(i int) string { return s.network(others[i]) })
	for _, network := range networks {
		// One in which nothing passes, such as the hosts' container bridges, was never meant to connect them.
		if slices.ContainsFunc(network, func(p probedPath) bool { return p.Outcome == netprobe.Passes || p.Outcome == netprobe.Narrow }) {
			findings = append(findings, s.unreachable(network, report.Warning)...)
		}
	}
	return slices.Concat(findings, s.predictions(), s.wrongInterfaces()), false
}

// network names the one that a path is in: a subnet that both ends share, or
// else all that is routed to interfaces of one name.
func (s *Survey) network(p probedPath) string {
	target := s.address(p.To, p.Addr)
	if slices.ContainsFunc(s.Stations[p.from].Addrs, func(a netprobe.Address) bool { return a.Prefix.Contains(p.Addr) }) {
		return target.Prefix.Masked().String()
	}
	return cmp.Or(target.Interface, p.Addr.String())
}

// Coverage says what a survey tried.
func (s *Survey) Coverage() string {
	pairs, failed := 0, 0
	for _, visits := range s.Visits {
		for _, v := range visits {
			if p := v.Taken(); p != nil && p.Outcome != netprobe.Untried {
				if pairs++; p.Outcome != netprobe.Passes {
					failed++
				}
			}
		}
	}
	text := fmt.Sprintf("%d paths between hosts pass", pairs)
	if failed > 0 {
		text = fmt.Sprintf("%d of %d paths between hosts fail", failed, pairs)
	}
	if n := len(s.Hosts); n > netprobe.MostInFull {
		text += fmt.Sprintf(", a sample of %d", n*(n-1))
	} else if pairs < n*(n-1) {
		text += fmt.Sprintf(", and %d could not be tried", n*(n-1)-pairs)
	}
	return text
}

// dataPath returns the path that data takes between two hosts, or nil if they did not meet.
func (s *Survey) dataPath(p netprobe.Pair) *netprobe.Path {
	for _, v := range s.Visits[p.From] {
		if v.To == p.To {
			return v.Taken()
		}
	}
	return nil
}

// Reach returns where one host reaches another's server. For two that did not meet, it
// is where a third did.
func (s *Survey) Reach(p netprobe.Pair) netip.AddrPort {
	path := s.dataPath(p)
	for _, partner := range s.Visits[p.To] {
		if path == nil {
			path = s.dataPath(netprobe.Pair{From: partner.To, To: p.To})
		}
	}
	if path == nil {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(path.Addr, s.Stations[p.To].Port)
}

// LeavesBy returns the interface by which one host sends to another. For two that
// did not meet, it is that by which it sent to a third.
func (s *Survey) LeavesBy(p netprobe.Pair) string {
	if path := s.dataPath(p); path != nil {
		return path.Interface
	}
	for _, v := range s.Visits[p.From] {
		if path := v.Taken(); path != nil && path.Interface != "" {
			return path.Interface
		}
	}
	return ""
}
