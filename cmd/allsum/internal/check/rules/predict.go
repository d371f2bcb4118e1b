package rules

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

// This file warns of addresses that allsum did not need, and that will fail NCCL, Gloo or torchrun.

// A library chooses its addresses by its own rules.
type library struct {
	id, name, setting string
	overrides         []string                                 // other variables that can spoil its choice
	oneFamily         bool                                     // it cannot mix IPv4 and IPv6
	oneDials          bool                                     // only one host of each pair dials the other
	chosen            func(netprobe.Choices) []netprobe.Choice // under the host's own settings
	choose            func(h *hostinfo.Host, commID netprobe.Lookup) []netprobe.Choice
}

var (
	ncclLibrary = library{
		id: "net.nccl-address", name: "NCCL", setting: netprobe.NCCLSetting,
		overrides: []string{netprobe.FamilySetting, netprobe.OOBSetting, netprobe.CommIDSetting},
		chosen:    netprobe.Choices.AllNCCL, choose: netprobe.NCCL,
	}
	glooLibrary = library{
		id: "net.gloo-address", name: "Gloo", setting: netprobe.GlooSetting, oneFamily: true, oneDials: true,
		chosen: netprobe.Choices.AllGloo,
		choose: func(h *hostinfo.Host, _ netprobe.Lookup) []netprobe.Choice {
			return netprobe.Gloo(h, netprobe.Lookup{})
		},
	}
	libraries = []library{ncclLibrary, glooLibrary}
)

// OwnChoices judges a host's prediction without any other host. Even a job on one
// host fails if a library finds no address, or no port.
func OwnChoices(h *hostinfo.Host, p netprobe.Prediction, ranks int) (findings []report.Finding) {
	for _, lib := range libraries {
		choices := lib.chosen(p.Choices)
		i := slices.IndexFunc(choices, netprobe.Choice.Fails)
		if i < 0 {
			continue
		}
		findings = append(findings, report.Finding{
			ID: lib.id, Severity: report.Warning, Hosts: []string{h.Name},
			Summary: choices[i].Library(lib.name) + " will fail: it finds no address on " + h.Name,
			Message: fmt.Sprintf("on %s, %s will choose %v", h.Name, choices[i].Library(lib.name), choices[i]),
			Fix:     ownSetting(lib, h),
		})
	}
	host := report.Host{Name: h.Name, Ranks: lists.UpTo(ranks), Facts: h}
	alone := NetworkProbe{Hosts: hostList{host}, Endpoints: []netprobe.Endpoint{{Prediction: p}}, Results: make([][]netprobe.Result, 1)}
	return append(findings, alone.fewPorts()...)
}

// blameFailures asks problem about the result of each pair of hosts: it returns what is
// wrong, or "", and whether that is known. The result is the culprits, and one failed
// pair with its problem. A failure that no host explains is blamed on its receiver,
// whose address it was.
func (s *NetworkProbe) blameFailures(problem func(*netprobe.Result) (string, bool)) (culprits []int, example netprobe.Pair, text string) {
	isBad := map[netprobe.Pair]bool{}
	problems := map[netprobe.Pair]string{}
	for from, results := range s.Results {
		for i, v := range results {
			if text, known := problem(&results[i]); known {
				p := netprobe.Pair{From: from, To: v.To}
				isBad[p] = text != ""
				problems[p] = text
			}
		}
	}
	suspects, failed := blame(isBad)
	culprits = receivers(failed)
	for _, suspect := range suspects {
		culprits = append(culprits, suspect.node)
		failed = append(failed, suspect.paths()...)
	}
	if len(failed) == 0 {
		return nil, example, ""
	}
	return lists.Distinct(culprits), failed[0], problems[failed[0]]
}

// pathProblem says what is wrong with a path, or "".
func pathProblem(p *netprobe.Path) (text string, known bool) {
	switch {
	case p == nil || !p.Tried():
		return "", false
	case p.Outcome == netprobe.Passes:
		return "", true
	case p.Addr.IsLoopback():
		return "cannot reach, as it is on loopback", true
	case p.Outcome == netprobe.OwnAddress:
		return "cannot reach, as it has that address itself", true
	case p.Outcome == netprobe.LosesLargePackets:
		return fmt.Sprintf("reaches only with packets of up to %d bytes", p.PathMTU), true
	}
	return "cannot reach: connections are " + outcomeWords[p.Outcome], true
}

// predict returns the first reason for which a library will fail between the hosts.
func (s *NetworkProbe) predict(lib library) []report.Finding {
	allVersions := func(c netprobe.Choice) bool { return c.Versions == "" }
	someVersions := func(c netprobe.Choice) bool { return c.Versions != "" }
	f := cmp.Or(s.badChoice(lib, allVersions), s.strayCommID(lib), s.unlikeDevices(lib), s.badChoice(lib, someVersions))
	if f == nil {
		return nil
	}
	f.ID = lib.id
	f.Severity = report.Warning
	f.Fix = s.workingSetting(lib)
	s.adviseRoutes(f, func(v netprobe.Result) []netip.Addr {
		return mapped(lib.chosen(s.Endpoints[v.To].Choices), func(c netprobe.Choice) netip.Addr { return c.Addr })
	})
	return []report.Finding{*f}
}

// badChoice finds the hosts on which a library has no address, or one that others do not reach.
func (s *NetworkProbe) badChoice(lib library, counts func(netprobe.Choice) bool) *report.Finding {
	culprits, example, problem := s.blameFailures(func(v *netprobe.Result) (string, bool) {
		_, problem, known := s.firstBadChoice(lib, v, counts)
		return problem, known
	})
	if len(culprits) == 0 {
		return nil
	}
	c, _, _ := s.firstBadChoice(lib, s.result(example), counts)
	sure := s.failsWhoeverDials(lib)
	verb := "will"
	if !sure {
		verb = "may"
	}
	f := &report.Finding{
		Hosts: s.Hosts.names(culprits), Summary: c.Library(lib.name) + " " + verb + " fail: it picks an address that does not work",
		Message: fmt.Sprintf("on %s, %s will choose %v", s.Hosts[example.To].Name, c.Library(lib.name), c),
	}
	f.Message += textIf(c.Addr.IsValid(), ". That is an address which %s %s", s.Hosts[example.From].Name, problem)
	f.Message += textIf(!sure, ". Only one host of each pair dials the other, so whether this fails depends on which does")
	return f
}

// failsWhoeverDials reports whether a library's bad choices are sure to fail it.
func (s *NetworkProbe) failsWhoeverDials(lib library) bool {
	if !lib.oneDials {
		return true
	}
	isBad := map[netprobe.Pair]bool{}
	for from, results := range s.Results {
		for i, v := range results {
			c, problem, _ := s.firstBadChoice(lib, &results[i], func(netprobe.Choice) bool { return true })
			if problem == "" {
				continue
			}
			if c.Fails() || v.Path(c.Addr).Outcome == netprobe.LosesLargePackets || isBad[netprobe.Pair{From: v.To, To: from}] {
				return true
			}
			isBad[netprobe.Pair{From: from, To: v.To}] = true
		}
	}
	return false
}

// takes reports whether some of the paths lead to an address that all versions of a library choose.
func (s *NetworkProbe) takes(lib library, paths []probedPath) bool {
	return slices.ContainsFunc(paths, func(p probedPath) bool {
		return slices.ContainsFunc(lib.chosen(s.Endpoints[p.To].Choices), func(c netprobe.Choice) bool { return c.Addr == p.Addr && c.Versions == "" })
	})
}

// affectedLibraries says for a headline which libraries some failed paths will fail, or returns "".
func (s *NetworkProbe) affectedLibraries(failed []probedPath) string {
	nccl, gloo := s.takes(ncclLibrary, failed), s.takes(glooLibrary, failed)
	sure := gloo && s.failsWhoeverDials(glooLibrary)
	switch {
	case nccl && sure:
		return "NCCL and Gloo will fail"
	case nccl:
		return "NCCL will fail" + textIf(gloo, ", and Gloo may")
	case sure:
		return "Gloo will fail"
	}
	return textIf(gloo, "Gloo may fail")
}

// firstBadChoice returns a choice of the probed host that does not work, and why not.
func (s *NetworkProbe) firstBadChoice(lib library, v *netprobe.Result, counts func(netprobe.Choice) bool) (bad netprobe.Choice, problem string, known bool) {
	for _, c := range lib.chosen(s.Endpoints[v.To].Choices) {
		problem, tried := pathProblem(v.Path(c.Addr))
		if c.Fails() {
			problem = "has no address"
		}
		if problem != "" && counts(c) {
			return c, problem, true
		}
		known = known || tried
	}
	return bad, "", known
}

// hasStrayCommID reports whether a host's NCCL_COMM_ID leads to no host of the job.
func (s *NetworkProbe) hasStrayCommID(host int) bool {
	addrs := s.Endpoints[host].CommID.Addrs
	return len(addrs) > 0 && !s.inJob(addrs[0])
}

func (s *NetworkProbe) strayCommID(lib library) *report.Finding {
	if lib.id != ncclLibrary.id {
		return nil
	}
	culprits := s.hostsWhere(s.hasStrayCommID)
	if len(culprits) == 0 {
		return nil
	}
	return &report.Finding{
		Hosts: s.Hosts.names(culprits), Summary: "NCCL will fail: " + netprobe.CommIDSetting + " names no host of the job",
		Message: fmt.Sprintf("on %s, %s leads to %v. Rank 0 must listen there, but no host has that address",
			s.Hosts[culprits[0]].Name, netprobe.CommIDSetting, s.Endpoints[culprits[0]].CommID.Addrs[0]),
	}
}

// unlikeDevices finds hosts whose devices Gloo cannot pair up. It connects each host's
// first device to all others' first, and so on, and each pair must be of one family.
func (s *NetworkProbe) unlikeDevices(lib library) *report.Finding {
	if !lib.oneFamily {
		return nil
	}
	chosen := func(host int) []netprobe.Choice { return lib.chosen(s.Endpoints[host].Choices) }
	known := s.hostsWhere(func(host int) bool {
		return !slices.ContainsFunc(chosen(host), func(c netprobe.Choice) bool { return !c.Addr.IsValid() })
	})
	families, groups := lists.GroupBy(known, func(host int) string {
		return strings.Join(mapped(chosen(host), func(c netprobe.Choice) string { return family(c.Addr) }), " and ")
	})
	if len(groups) < 2 {
		return nil
	}
	parts := make([]string, len(groups))
	for i, group := range groups {
		parts[i] = fmt.Sprintf("%s on %s (%v)", families[i], shortHostList(s.Hosts.names(group)), chosen(group[0])[0])
	}
	culprits, _ := lists.Minority(groups)
	f := &report.Finding{
		Hosts: s.Hosts.names(culprits), Summary: "Gloo will fail: it cannot mix IPv4 and IPv6",
		Message: "Gloo will choose " + firstFew(parts, ", but "),
	}
	if len(chosen(groups[0][0])) != len(chosen(groups[1][0])) {
		f.Summary = "Gloo will hang: the hosts give it unequal numbers of interfaces"
	}
	return f
}

func family(addr netip.Addr) string {
	if addr.Is4() {
		return "IPv4"
	}
	return "IPv6"
}

func (s *NetworkProbe) torchrun() []report.Finding {
	culprits, example, problem := s.blameFailures(func(v *netprobe.Result) (problem string, known bool) {
		problem = "cannot resolve"
		known = s.Endpoints[v.To].FullName != "" && !v.Name.Unknown
		for _, addr := range v.Name.Addrs { // PyTorch tries each
			problem, known = pathProblem(v.Path(addr))
			if problem == "" {
				break
			}
			problem = fmt.Sprintf("resolves to %v and %s", addr, problem)
		}
		return problem, known
	})
	if len(culprits) == 0 {
		return nil
	}
	fix := "make each host's name resolve on all others"
	if reached := s.reachedAddrs()[example.To]; len(reached) > 0 {
		fix = fmt.Sprintf("give torchrun each host's address, on %s --local-addr %v (tested), or %s", s.Hosts[example.To].Name, reached[0], fix)
	}
	f := report.Finding{
		ID: "net.torchrun-address", Severity: report.Warning, Hosts: s.Hosts.names(culprits), Fix: fix,
		Summary: "torchrun's c10d rendezvous may hand out a name that does not work",
		Message: fmt.Sprintf("if %s becomes node 0, MASTER_ADDR will be %q, which %s %s",
			s.Hosts[example.To].Name, s.Endpoints[example.To].FullName, s.Hosts[example.From].Name, problem),
	}
	s.adviseRoutes(&f, func(v netprobe.Result) []netip.Addr { return v.Name.Addrs })
	return []report.Finding{f}
}

// NotTested lists the predictions that could not be made.
func (s *NetworkProbe) NotTested() (list []string) {
	add := func(what string, unknown func(host int) bool) {
		if hosts := s.hostsWhere(unknown); len(hosts) > 0 {
			list = append(list, what+" on "+shortHostList(s.Hosts.names(hosts)))
		}
	}
	for _, lib := range libraries {
		add(lib.name+"'s address", func(host int) bool {
			return slices.ContainsFunc(lib.chosen(s.Endpoints[host].Choices), func(c netprobe.Choice) bool { return c.Unknown })
		})
	}
	add("torchrun's lookup of names", func(host int) bool {
		return s.Endpoints[host].FullName == "" || slices.ContainsFunc(s.Results[host], func(v netprobe.Result) bool { return v.Name.Unknown })
	})
	return list
}

// wrongInterfaces finds hosts whose packets leave by another interface than the one
// chosen, which happens when two are in one subnet.
func (s *NetworkProbe) wrongInterfaces() []report.Finding {
	type chooser struct {
		name  string
		addrs []netip.Addr // by host
	}
	choosers := []chooser{
		{"--interface " + s.Interface, mapped(s.Endpoints, func(e netprobe.Endpoint) (first netip.Addr) {
			if s.Interface != "" && len(e.Offered) > 0 {
				first = e.Offered[0]
			}
			return first
		})},
		{"NCCL", mapped(s.Endpoints, func(e netprobe.Endpoint) netip.Addr { return e.NCCL.Addr })},
		{"Gloo", mapped(s.Endpoints, func(e netprobe.Endpoint) netip.Addr { return e.Gloo.Addr })},
	}
	var culprits []int
	f := report.Finding{ID: "net.wrong-interface", Severity: report.Warning}
	for _, lib := range choosers {
		for from, results := range s.Results {
			wanted := s.address(from, lib.addrs[from])
			for _, v := range results {
				p := v.Path(lib.addrs[v.To])
				if p == nil || p.Outcome != netprobe.Passes || !wanted.Prefix.Contains(p.Addr) {
					continue
				}
				if p.Interface == "" || p.Interface == wanted.Interface {
					continue
				}
				culprits = append(culprits, from)
				if f.Message == "" {
					f.Message = fmt.Sprintf("on %s, %s asks for %s, but packets to %s at %v leave by %s, whose route to %v comes first",
						s.Hosts[from].Name, lib.name, wanted.Interface, s.Hosts[v.To].Name, p.Addr, p.Interface, wanted.Prefix.Masked())
					f.Fix = fmt.Sprintf("give each interface a subnet of its own; until then, on %s, `ip route del %[2]v dev %[3]s; ip route prepend %[2]v dev %[3]s src %[4]v`",
						s.Hosts[from].Name, wanted.Prefix.Masked(), wanted.Interface, wanted.Prefix.Addr())
				}
			}
		}
	}
	culprits = lists.Distinct(culprits)
	if len(culprits) == 0 {
		return nil
	}
	f.Hosts = s.Hosts.names(culprits)
	f.Summary = s.Hosts.subject(culprits, "sends", "send") + " by another interface than the one chosen"
	return []report.Finding{f}
}
