package rules

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

// This file warns of addresses that allsum did not need, and that will fail NCCL, Gloo or torchrun.

// A library chooses its address by its own rules.
type library struct {
	id, name, setting string
	chosen            func(netprobe.Endpoint) netprobe.Choice // under the host's own settings
	choose            func(addrs []netprobe.Address, settings map[string]string) netprobe.Choice
}

var libraries = []library{
	{"net.nccl-address", "NCCL", netprobe.NCCLSetting, func(s netprobe.Endpoint) netprobe.Choice { return s.NCCL }, netprobe.NCCL},
	{
		"net.gloo-address", "Gloo", netprobe.GlooSetting, func(s netprobe.Endpoint) netprobe.Choice { return s.Gloo },
		func(a []netprobe.Address, settings map[string]string) netprobe.Choice {
			return netprobe.Gloo(a, settings, netprobe.Lookup{})
		},
	},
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
	case p == nil || p.Outcome == netprobe.Untried:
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

func (s *NetworkProbe) predict(lib library) []report.Finding {
	culprits, example, problem := s.blameFailures(func(v *netprobe.Result) (string, bool) {
		c := lib.chosen(s.Endpoints[v.To])
		if !c.Addr.IsValid() {
			return "has no address", !c.Unknown
		}
		return pathProblem(v.Path(c.Addr))
	})
	if len(culprits) == 0 {
		return nil
	}
	c := lib.chosen(s.Endpoints[example.To])
	f := report.Finding{
		ID: lib.id, Severity: report.Warning, Hosts: s.Hosts.names(culprits), Summary: lib.name + " will fail: it picks an address that does not work",
		Message: fmt.Sprintf("on %s, %s will choose %v", s.Hosts[example.To].Name, lib.name, c), Fix: s.workingSetting(lib),
	}
	f.Message += textIf(c.Addr.IsValid(), ". That is an address which %s %s", s.Hosts[example.From].Name, problem)
	return []report.Finding{f}
}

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

// workingSetting returns a fix: a setting under which, by the library's rules, every
// host chooses an address that was reached.
func (s *NetworkProbe) workingSetting(lib library) string {
	reached := s.reachedAddrs()
	works := func(host int, value string) bool {
		settings := map[string]string{}
		maps.Copy(settings, s.Hosts[host].Facts.Settings)
		settings[lib.setting] = value
		return slices.Contains(reached[host], lib.choose(s.Endpoints[host].Addrs, settings).Addr)
	}
	hosts := lists.UpTo(len(s.Hosts))
	values := make([]string, len(s.Hosts))
	for host := range hosts {
		for _, addr := range slices.Backward(reached[host]) { // so that the first that works is kept
			if name := s.address(host, addr).Interface; works(host, name) {
				values[host] = name
			} else if works(host, "="+name) { // NCCL takes a name as a prefix
				values[host] = "=" + name
			}
		}
		if values[host] == "" {
			return fmt.Sprintf("set %s to an interface by which all hosts reach each other; on %s none was found", lib.setting, s.Hosts[host].Name)
		}
	}
	const tested = " (tested: the hosts reach each other there)"
	names := mapped(lists.Distinct(values), func(value string) string { return strings.TrimPrefix(value, "=") })
	for _, value := range append(lists.Distinct(values), "="+strings.Join(names, ",")) {
		if !slices.ContainsFunc(hosts, func(host int) bool { return !works(host, value) }) {
			return fmt.Sprintf("on all hosts, export %s=%s%s", lib.setting, value, tested)
		}
	}
	_, groups := lists.GroupBy(hosts, func(host int) string { return values[host] })
	return strings.Join(mapped(groups, func(alike []int) string {
		return fmt.Sprintf("on %s, export %s=%s", s.Hosts.list(alike), lib.setting, values[alike[0]])
	}), " ; ") + tested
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
	return []report.Finding{{
		ID: "net.torchrun-address", Severity: report.Warning, Hosts: s.Hosts.names(culprits), Fix: fix,
		Summary: "torchrun's c10d rendezvous may hand out a name that does not work",
		Message: fmt.Sprintf("if %s becomes node 0, MASTER_ADDR will be %q, which %s %s",
			s.Hosts[example.To].Name, s.Endpoints[example.To].FullName, s.Hosts[example.From].Name, problem),
	}}
}

// wrongInterfaces finds hosts whose packets leave by another interface than the one
// chosen, which happens when two are in one subnet.
func (s *NetworkProbe) wrongInterfaces() []report.Finding {
	asked := library{name: "--interface " + s.Interface, chosen: func(st netprobe.Endpoint) (c netprobe.Choice) {
		if s.Interface != "" && len(st.Offered) > 0 {
			c.Addr = st.Offered[0]
		}
		return c
	}}
	var culprits []int
	f := report.Finding{ID: "net.wrong-interface", Severity: report.Warning}
	for _, lib := range append([]library{asked}, libraries...) {
		for from, results := range s.Results {
			wanted := s.address(from, lib.chosen(s.Endpoints[from]).Addr)
			for _, v := range results {
				p := v.Path(lib.chosen(s.Endpoints[v.To]).Addr)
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
