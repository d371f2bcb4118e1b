package rules

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/internal/lists"
)

// A FurtherNetwork is one that some hosts share, besides the one that allsum's data takes.
// Its methods take pairs of indexes into Hosts.
type FurtherNetwork struct {
	Name  string // of its interface on most hosts, and its subnet too if another network has that name
	Hosts []int  // in ascending order

	probe    *NetworkProbe
	paths    map[netprobe.Pair]probedPath // by the hosts' numbers in the job
	from, to map[int]probedPath           // one of those for each sender, and for each receiver
}

// FurtherNetworks returns the networks in which the probe found paths that pass, the
// largest first. A network is a set of interfaces that such paths join, so a routed
// network is one, although it has many subnets.
func (s *NetworkProbe) FurtherNetworks() (networks []FurtherNetwork) {
	groups := lists.Connected(s.furtherPaths(), func(p probedPath) [2]hostInterface { return [2]hostInterface{p.source(), s.target(p)} })
	names := mapped(groups, func(paths []probedPath) string {
		return lists.Commonest(paths, func(p probedPath) string { return p.Interface })
	})
	uses := map[string]int{}
	for _, name := range names {
		uses[name]++
	}
	for i, paths := range groups {
		n := FurtherNetwork{Name: names[i], probe: s, paths: map[netprobe.Pair]probedPath{}, from: map[int]probedPath{}, to: map[int]probedPath{}}
		if uses[n.Name] > 1 {
			n.Name += " " + s.address(paths[0].To, paths[0].Addr).Prefix.Masked().String()
		}
		for _, p := range paths {
			n.paths[p.pair()] = p
			n.from[p.from] = p
			n.to[p.To] = p
		}
		n.Hosts = nodesOf(slices.Collect(maps.Keys(n.paths)))
		networks = append(networks, n)
	}
	slices.SortStableFunc(networks, func(a, b FurtherNetwork) int { return len(b.Hosts) - len(a.Hosts) })
	return networks
}

// A hostInterface is an interface of one host.
type hostInterface struct {
	host int
	name string
}

func (p probedPath) source() hostInterface { return hostInterface{p.from, p.Interface} }

func (s *NetworkProbe) target(p probedPath) hostInterface {
	return hostInterface{p.To, s.address(p.To, p.Addr).Interface}
}

// furtherPaths returns, for each pair of hosts, one path that passes for each interface
// by which the sender reaches the receiver, except the interface of allsum's data.
func (s *NetworkProbe) furtherPaths() (paths []probedPath) {
	type route struct {
		source hostInterface
		to     int
	}
	dataPaths, others := s.triedPaths()
	taken := map[route]bool{}
	for _, p := range dataPaths {
		taken[route{p.source(), p.To}] = true
	}
	for _, p := range others {
		allowed := s.Interface == "" || slices.Contains(s.Endpoints[p.To].Offered, p.Addr)
		known := p.Interface != "" && s.target(p).name != ""
		if r := (route{p.source(), p.To}); p.Outcome == netprobe.Passes && allowed && known && !taken[r] {
			taken[r] = true
			paths = append(paths, p)
		}
	}
	return paths
}

// ServerAddr returns where one host reaches another's server. If that pair was not probed,
// it is where a third host reached it. It is not valid if the probe found no way.
func (n FurtherNetwork) ServerAddr(p netprobe.Pair) netip.AddrPort {
	p = netprobe.Pair{From: n.Hosts[p.From], To: n.Hosts[p.To]}
	path, passes := n.paths[p]
	if _, sends := n.from[p.From]; sends && n.probe.result(p) == nil {
		path, passes = n.to[p.To]
	}
	if !passes {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(path.Addr, n.probe.Endpoints[p.To].Port)
}

// OutgoingInterface returns the sender's interface in this network.
func (n FurtherNetwork) OutgoingInterface(p netprobe.Pair) string {
	host := n.Hosts[p.From]
	if path, sends := n.from[host]; sends {
		return path.Interface
	}
	return n.probe.target(n.to[host]).name
}
