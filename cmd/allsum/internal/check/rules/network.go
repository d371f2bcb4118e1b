package rules

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

// A NetworkProbe is what the hosts found when they probed each other. Its slices have an
// element for each host.
type NetworkProbe struct {
	Hosts     hostList // with their facts
	Endpoints []netprobe.Endpoint
	Results   [][]netprobe.Result
	Interface string // the interfaces that allsum was told to use
	Ports     string // and the ports
}

// A probedPath is a path, and the host that tried it.
type probedPath struct {
	from int
	netprobe.Path
}

func (s probedPath) pair() netprobe.Pair { return netprobe.Pair{From: s.from, To: s.To} }

// address returns a host's own entry for one of its addresses.
func (s *NetworkProbe) address(host int, addr netip.Addr) (a netprobe.Address) {
	all := s.Endpoints[host].Addrs
	if i := slices.IndexFunc(all, func(a netprobe.Address) bool { return a.Prefix.Addr() == addr }); i >= 0 {
		a = all[i]
	}
	return a
}

// triedPaths returns the paths that allsum's data takes between the hosts that were probed,
// and all paths that were tried between those for which the data passes.
func (s *NetworkProbe) triedPaths() (dataPaths, others []probedPath) {
	for from, results := range s.Results {
		for _, v := range results {
			dataPath := v.DataPath()
			if dataPath == nil || dataPath.Outcome == netprobe.Untried {
				continue
			}
			dataPaths = append(dataPaths, probedPath{from, *dataPath})
			for _, p := range v.Paths {
				if dataPath.Outcome == netprobe.Passes && p.Outcome != netprobe.OwnAddress && p.Outcome != netprobe.Untried {
					others = append(others, probedPath{from, p})
				}
			}
		}
	}
	return dataPaths, others
}

// Network judges the probe's results. Blocked says that allsum's own data cannot pass.
func Network(s *NetworkProbe) (findings []report.Finding, blocked bool) {
	dataPaths, others := s.triedPaths()
	if findings = s.unreachable(dataPaths, report.Error); len(findings) > 0 {
		return findings, true // what else fails may only be a result of this
	}
	_, networks := lists.GroupBy(others, s.network)
	for _, network := range networks {
		// A network in which nothing passes, such as the hosts' container bridges, was never meant to connect them.
		if slices.ContainsFunc(network, probedPath.Connects) {
			findings = append(findings, s.unreachable(network, report.Warning)...)
		}
	}
	for _, lib := range libraries {
		findings = append(findings, s.predict(lib)...)
	}
	return slices.Concat(findings, s.torchrun(), s.wrongInterfaces()), false
}

// network names the network that a path is in. That is the subnet, if both hosts are
// on it. Routed paths count as one network if they lead to interfaces of the same name.
func (s *NetworkProbe) network(p probedPath) string {
	target := s.address(p.To, p.Addr)
	if slices.ContainsFunc(s.Endpoints[p.from].Addrs, func(a netprobe.Address) bool { return a.Prefix.Contains(p.Addr) }) {
		return target.Prefix.Masked().String()
	}
	return cmp.Or(target.Interface, p.Addr.String())
}

// Coverage says how many paths were tried.
func (s *NetworkProbe) Coverage() string {
	dataPaths, _ := s.triedPaths()
	pairs := len(dataPaths)
	failed := len(slices.DeleteFunc(dataPaths, func(p probedPath) bool { return p.Outcome == netprobe.Passes }))
	text := fmt.Sprintf("%d paths between hosts pass", pairs)
	if failed > 0 {
		text = fmt.Sprintf("%d of %d paths between hosts fail", failed, pairs)
	}
	if n := len(s.Hosts); n > netprobe.MaxAllPairs {
		text += fmt.Sprintf(", a sample of %d", n*(n-1))
	} else if pairs < n*(n-1) {
		text += fmt.Sprintf(", and %d could not be tried", n*(n-1)-pairs)
	}
	return text
}

// dataPath returns the path that data takes between two hosts, or nil if that pair was not probed.
func (s *NetworkProbe) dataPath(p netprobe.Pair) *netprobe.Path {
	for _, v := range s.Results[p.From] {
		if v.To == p.To {
			return v.DataPath()
		}
	}
	return nil
}

// ServerAddr returns where one host reaches another's server. If that pair was not
// probed, it is where a third host reached it.
func (s *NetworkProbe) ServerAddr(p netprobe.Pair) netip.AddrPort {
	path := s.dataPath(p)
	for _, partner := range s.Results[p.To] {
		if path == nil {
			path = s.dataPath(netprobe.Pair{From: partner.To, To: p.To})
		}
	}
	if path == nil {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(path.Addr, s.Endpoints[p.To].Port)
}

// OutgoingInterface returns the interface by which one host sends to another. If that pair
// was not probed, it is the interface by which it sent to a third host.
func (s *NetworkProbe) OutgoingInterface(p netprobe.Pair) string {
	if path := s.dataPath(p); path != nil {
		return path.Interface
	}
	for _, v := range s.Results[p.From] {
		if path := v.DataPath(); path != nil && path.Interface != "" {
			return path.Interface
		}
	}
	return ""
}
