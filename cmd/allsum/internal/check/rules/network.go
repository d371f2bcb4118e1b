package rules

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// A NetworkProbe is what the hosts found when they probed each other. Its slices have an
// element for each host.
type NetworkProbe struct {
	Hosts      hostList // with their facts
	Endpoints  []netprobe.Endpoint
	Results    [][]netprobe.Result
	Interface  string // the interfaces that allsum was told to use
	Ports      string // and the ports
	MasterPort uint16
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

// inJob reports whether some host of the job has an address.
func (s *NetworkProbe) inJob(addr netip.Addr) bool {
	owners := s.hostsWhere(func(host int) bool { return s.address(host, addr.WithZone("")).Interface != "" })
	return addr.IsLoopback() || len(owners) > 0
}

// onLink reports whether a host is in the subnet of an address.
func (s *NetworkProbe) onLink(host int, addr netip.Addr) bool {
	return slices.ContainsFunc(s.Endpoints[host].Addrs, func(a netprobe.Address) bool { return a.Prefix.Contains(addr) })
}

func (s *NetworkProbe) hostsWhere(holds func(host int) bool) []int {
	return slices.DeleteFunc(lists.UpTo(len(s.Hosts)), func(host int) bool { return !holds(host) })
}

// triedPaths returns the paths that allsum's data takes between the hosts that were probed,
// and all paths that were tried between those for which the data passes.
func (s *NetworkProbe) triedPaths() (dataPaths, others []probedPath) {
	for from, results := range s.Results {
		for _, v := range results {
			dataPath := v.DataPath()
			if dataPath == nil || !dataPath.Tried() {
				continue
			}
			dataPaths = append(dataPaths, probedPath{from, *dataPath})
			for _, p := range v.Paths {
				if dataPath.Outcome == netprobe.Passes && p.Outcome != netprobe.OwnAddress && p.Tried() && p.Addr.Zone() == "" {
					others = append(others, probedPath{from, p})
				}
			}
		}
	}
	return dataPaths, others
}

// Network judges the probe's results. Blocked says that allsum's own data cannot pass.
func Network(s *NetworkProbe) (findings []report.Finding, blocked bool) {
	if findings = s.onLoopback(); len(findings) > 0 {
		return findings, true
	}
	dataPaths, others := s.triedPaths()
	findings, dataPaths, others = s.blameDuplicates(dataPaths, others)
	if unreachable := s.unreachable(dataPaths, report.Error); len(unreachable) > 0 {
		return append(findings, unreachable...), true // what else fails may only be a result of this
	}
	if slices.ContainsFunc(findings, func(f report.Finding) bool { return f.Severity == report.Error }) {
		return findings, true
	}
	// The first finding is the headline, so a network that no library uses comes after the predictions.
	var spare []report.Finding
	shared, _ := s.otherNetworks(others)
	for _, network := range shared {
		if slices.ContainsFunc(libraries, func(lib library) bool { return s.takes(lib, network) }) {
			findings = append(findings, s.unreachable(network, report.Warning)...)
		} else {
			spare = append(spare, s.unreachable(network, report.Warning)...)
		}
	}
	for _, lib := range libraries {
		findings = append(findings, s.predict(lib)...)
	}
	return slices.Concat(findings, s.closedPorts(), spare, s.fewPorts(), s.torchrun(), s.clocks(), s.wrongInterfaces()), false
}

// otherNetworks sorts paths into networks, and returns those that should connect the
// hosts. One in which nothing passes, such as the hosts' container bridges, was mostly
// never meant to. The interfaces of such networks are in unused.
func (s *NetworkProbe) otherNetworks(paths []probedPath) (shared [][]probedPath, unused []string) {
	working := map[hostInterface]bool{}
	for _, p := range paths {
		working[s.target(p)] = working[s.target(p)] || p.Connects()
	}
	cabled := map[string]bool{}
	for _, subnet := range allSubnets(s.Hosts) {
		cabled[subnet.prefix.String()] = subnet.shared()
	}
	names, networks := lists.GroupBy(paths, s.network)
	for i, network := range networks {
		dead := slices.DeleteFunc(slices.Clone(network), func(p probedPath) bool { return working[s.target(p)] || s.target(p).name == "" })
		switch {
		case slices.ContainsFunc(network, probedPath.Connects), slices.ContainsFunc(dead, s.named):
			shared = append(shared, network)
		case cabled[names[i]] && slices.ContainsFunc(dead, s.shouldConnect):
			shared = append(shared, network)
		case len(dead) > 0:
			unused = append(unused, s.target(dead[0]).name)
		}
	}
	return shared, unused
}

// named reports whether a path leads to an interface that the user has named.
func (s *NetworkProbe) named(p probedPath) bool {
	return s.Endpoints[p.To].Named && slices.Contains(s.Endpoints[p.To].Offered, p.Addr)
}

// shouldConnect reports whether a path in a shared subnet is worth a warning, although
// no other passes there. That holds for a physical NIC. It also holds for two hosts,
// where a fault of one leaves no path that passes.
func (s *NetworkProbe) shouldConnect(p probedPath) bool {
	h := s.Hosts[p.To].Facts
	name := s.address(p.To, p.Addr).Interface
	if slices.ContainsFunc(h.Interfaces, func(in hostinfo.Interface) bool { return in.Name == name && in.Mbit >= 1000 }) {
		return true
	}
	// An interface may only lead out of a container, or to the host's management controller.
	return len(s.Hosts) == 2 && !hasDefaultRoute(h, name) && !p.Addr.IsLinkLocalUnicast() && !mesh.MatchInterface("docker,br-,virbr,cni,podman,lx", name)
}

// network names the network that a path is in. That is the subnet, if both hosts are
// on it. Routed paths count as one network if they lead to interfaces of the same name.
func (s *NetworkProbe) network(p probedPath) string {
	target := s.address(p.To, p.Addr)
	if s.onLink(p.from, p.Addr) {
		return target.Prefix.Masked().String()
	}
	return cmp.Or(target.Interface, p.Addr.String())
}

// Coverage says how many paths were tried.
func (s *NetworkProbe) Coverage() string {
	dataPaths, others := s.triedPaths()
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
	if _, unused := s.otherNetworks(others); len(unused) > 0 {
		text += "; nothing passes on " + firstFew(lists.Distinct(unused), ", ")
	}
	return text
}

// result returns what one host found of another, or nil if that pair was not probed.
func (s *NetworkProbe) result(p netprobe.Pair) *netprobe.Result {
	if i := slices.IndexFunc(s.Results[p.From], func(v netprobe.Result) bool { return v.To == p.To }); i >= 0 {
		return &s.Results[p.From][i]
	}
	return nil
}

// dataPath returns the path that data takes between two hosts, or nil if that pair was not probed.
func (s *NetworkProbe) dataPath(p netprobe.Pair) *netprobe.Path {
	if v := s.result(p); v != nil {
		return v.DataPath()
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
