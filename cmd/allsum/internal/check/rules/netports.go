package rules

import (
	"fmt"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// This file judges the ports that the kernel picks, at which NCCL, Gloo and torchrun listen.

// closedPorts finds hosts that let allsum's range of ports through, and not the kernel's.
func (s *NetworkProbe) closedPorts() []report.Finding {
	culprits, example, problem := s.blameFailures(func(v *netprobe.Result) (string, bool) {
		e := s.Endpoints[v.To]
		paths := []*netprobe.Path{v.DataPath()}
		for _, c := range slices.Concat(e.AllNCCL(), e.AllGloo()) {
			paths = append(paths, v.Path(c.Addr))
		}
		for _, p := range paths {
			if p != nil && outcomeWords[p.AtKernelPort] != "" {
				return fmt.Sprintf("to %v port %d are %s", p.Addr, e.KernelPort, outcomeWords[p.AtKernelPort]), true
			}
		}
		return "", true
	})
	if len(culprits) == 0 {
		return nil
	}
	affected := "NCCL and Gloo will fail"
	if len(culprits) == 1 { // in Gloo, that host may be the one that dials
		affected = "NCCL will fail, and Gloo may"
	}
	var open mesh.Ports
	_, _ = fmt.Sscanf(s.Ports, "%d-%d", &open.First, &open.Last) // it is Ports.String
	// The kernel would otherwise give the master port to some connection.
	reserve := textIf(open.First <= s.MasterPort && s.MasterPort <= open.Last, " net.ipv4.ip_local_reserved_ports=%d", s.MasterPort)
	return []report.Finding{{
		ID: "net.closed-ports", Severity: report.Warning, Hosts: s.Hosts.names(culprits),
		Summary: affected + ": they take other ports than ALLSUM_PORTS, and those are closed",
		Message: fmt.Sprintf("ports %s are open, but NCCL, Gloo and torchrun listen at ports that the kernel picks, and connections from %s %s",
			s.Ports, s.Hosts[example.From].Name, problem),
		Fix: fmt.Sprintf("allow TCP between the hosts on all ports%s; or on all hosts, make the kernel pick open ones: "+
			"`sysctl -w net.ipv4.ip_local_port_range='%d %d'%s`. All of a host's connections then share those %d ports, so open more for a large job",
			prefixed(", or at least on ", s.Endpoints[example.To].KernelPorts.String()), open.First, open.Last, reserve, open.Count()),
	}}
}

// portsPerRank is a low estimate of the ports that a rank of a PyTorch job takes: a few
// listeners for each of its groups, and its connections to the store.
const portsPerRank = 8

// fewPorts finds hosts whose kernel has too few ports to pick from.
func (s *NetworkProbe) fewPorts() []report.Finding {
	ranOut := func(v netprobe.Result) bool {
		return slices.ContainsFunc(v.Paths, func(p netprobe.Path) bool { return p.Outcome == netprobe.NoLocalPort })
	}
	culprits := s.hostsWhere(func(host int) bool {
		ports := s.Endpoints[host].KernelPorts
		return ports.First != 0 && ports.Count() < portsPerRank*len(s.Hosts[host].Ranks) || slices.ContainsFunc(s.Results[host], ranOut)
	})
	if len(culprits) == 0 {
		return nil
	}
	kernel := s.Endpoints[culprits[0]].KernelPorts
	message := fmt.Sprintf("on %s, ip_local_port_range is %v. Each listener of NCCL and Gloo, and each connection, needs a free port of it",
		s.Hosts[culprits[0]].Name, kernel)
	return rule{id: "net.few-ports", summary: "too few local ports are free", fix: mesh.MorePorts(kernel)}.
		finding(s.Hosts.names(culprits), message)
}
