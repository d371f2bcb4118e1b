package rules

import (
	"fmt"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// translation returns the evidence that a host is behind NAT, or "".
func (s *NetworkProbe) translation(host int) string {
	name := s.Hosts[host].Name
	for _, v := range s.Results[host] {
		if p := v.DataPath(); p != nil && p.SeenAs.IsValid() {
			return fmt.Sprintf("connections from %s arrive from %v, which is not its own address", name, p.SeenAs)
		}
	}
	offered := s.Endpoints[host].Offered
	alike := s.hostsWhere(func(other int) bool { return slices.Equal(s.Endpoints[other].Offered, offered) })
	return textIf(s.Interface == "" && len(offered) > 0 && len(alike) > 1, "%s all have the same addresses", shortHostList(s.Hosts.names(alike)))
}

// translatedStore returns a hint for a message, if the store is on one of some hosts and
// is reached at an address that no host has. A Kubernetes Service looks the same as NAT.
func (s *NetworkProbe) translatedStore(hosts []int) string {
	i := slices.IndexFunc(hosts, func(host int) bool { return s.Endpoints[host].HasStore && !s.reachedByAny(host) })
	for _, e := range s.Endpoints {
		if i >= 0 && e.StoreAt.IsValid() && !s.inJob(e.StoreAt) {
			return fmt.Sprintf("; the store on %s is reached at %v, which is not its own address, so the cause may be address translation (NAT), as of a container without host networking",
				s.Hosts[hosts[i]].Name, e.StoreAt)
		}
	}
	return ""
}

// blameTranslation rewrites the finding for paths that do not connect, if they lead to
// a host behind NAT. Such a host knows only addresses that the others cannot dial.
func (s *NetworkProbe) blameTranslation(f *report.Finding, paths []probedPath) {
	targets := lists.Distinct(mapped(paths, func(p probedPath) int { return p.To }))
	behindNAT := slices.DeleteFunc(slices.Clone(targets), func(host int) bool {
		return s.translation(host) == "" || s.reachedByAny(host)
	})
	if len(behindNAT) == 0 {
		f.Message += s.translatedStore(targets)
		return
	}
	f.Message += "; " + s.translation(behindNAT[0])
	f.Fix = mesh.AvoidNAT + ". If the hosts do share a network: " + f.Fix
	// Without evidence of the other hosts, the culprits stay as they are.
	f.Summary = "address translation (NAT) seems to keep the hosts apart"
	if len(behindNAT) == len(targets) {
		f.Hosts = s.Hosts.names(behindNAT)
		f.Summary = s.Hosts.subject(behindNAT, "is", "are") + " behind address translation (NAT), and cannot be reached"
	}
}

// reachedByAny reports whether some host's data reaches a host.
func (s *NetworkProbe) reachedByAny(host int) bool {
	return slices.ContainsFunc(s.Results[host], func(partner netprobe.Result) bool {
		p := s.dataPath(netprobe.Pair{From: partner.To, To: host})
		return p != nil && p.Connects()
	})
}
