package rules

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

const (
	ncclAddress       = "net.nccl-address"
	glooAddress       = "net.gloo-address"
	torchrunAddress   = "net.torchrun-address"
	netWrongInterface = "net.wrong-interface"
)

// A library chooses its address by its own rules.
type library struct {
	id, name, setting string
	chosen            func(netprobe.Station) netprobe.Choice
	choose            func(addrs []netprobe.Address, settings map[string]string) netprobe.Choice
}

var libraries = []library{
	{ncclAddress, "NCCL", netprobe.NCCLSetting, func(s netprobe.Station) netprobe.Choice { return s.NCCL }, netprobe.NCCL},
	{
		glooAddress, "Gloo", netprobe.GlooSetting, func(s netprobe.Station) netprobe.Choice { return s.Gloo },
		func(a []netprobe.Address, settings map[string]string) netprobe.Choice {
			return netprobe.Gloo(a, settings, netprobe.Lookup{})
		},
	},
}

// predictions warns of what allsum got around, and other programs will not.
func (s *Survey) predictions() (findings []report.Finding) {
	for _, lib := range libraries {
		findings = append(findings, s.predict(lib)...)
	}
	return append(findings, s.torchrun()...)
}

// blameFailures blames the visits for which trouble has words, and returns the first
// such. Trouble returns false if it does not know.
func (s *Survey) blameFailures(trouble func(*netprobe.Visit) (string, bool)) (culprits []int, example netprobe.Pair, words string) {
	isBad, said := map[netprobe.Pair]bool{}, map[netprobe.Pair]string{}
	for from, visits := range s.Visits {
		for i, v := range visits {
			if text, known := trouble(&visits[i]); known {
				p := netprobe.Pair{From: from, To: v.To}
				isBad[p], said[p] = text != "", text
			}
		}
	}
	suspects, left := blame(isBad)
	culprits = receivers(left)
	for _, x := range suspects {
		culprits, left = append(culprits, x.node), append(left, x.paths()...)
	}
	if len(left) == 0 {
		return nil, example, ""
	}
	return lists.Distinct(culprits), left[0], said[left[0]]
}

// pathProblem says what is wrong with a path, or "".
func pathProblem(p *netprobe.Path) (words string, known bool) {
	switch {
	case p == nil || p.Outcome == netprobe.Untried:
		return "", false
	case p.Outcome == netprobe.Passes:
		return "", true
	case p.Addr.IsLoopback():
		return "cannot reach, as it is on loopback", true
	case p.Outcome == netprobe.Own:
		return "cannot reach, as it has that address itself", true
	case p.Outcome == netprobe.Narrow:
		return fmt.Sprintf("reaches only with packets of up to %d bytes", p.Fits), true
	}
	return "cannot reach: connections are " + outcomeWords[p.Outcome], true
}

func (s *Survey) predict(lib library) []report.Finding {
	r := hostList(s.Hosts)
	culprits, example, words := s.blameFailures(func(v *netprobe.Visit) (string, bool) {
		if c := lib.chosen(s.Stations[v.To]); !c.Addr.IsValid() {
			return "-", !c.Unknown
		}
		return pathProblem(v.Path(lib.chosen(s.Stations[v.To]).Addr))
	})
	if len(culprits) == 0 {
		return nil
	}
	c := lib.chosen(s.Stations[example.To])
	f := report.Finding{
		ID: lib.id, Severity: report.Warning, Hosts: r.names(culprits), Summary: lib.name + " will fail: it picks an address that does not work",
		Message: fmt.Sprintf("on %s, %s will choose %v", r[example.To].Name, lib.name, c), Fix: s.workingSetting(lib),
	}
	if c.Addr.IsValid() {
		f.Message += fmt.Sprintf(". That is an address which %s %s", r[example.From].Name, words)
	}
	return []report.Finding{f}
}

// reachedAddrs returns each host's addresses that all its visitors reached, the most
// taken by allsum first.
func (s *Survey) reachedAddrs() [][]netip.Addr {
	type tally struct{ visits, taken int }
	visitors, passed := make([]int, len(s.Hosts)), make([]map[netip.Addr]tally, len(s.Hosts))
	for host := range passed {
		passed[host] = map[netip.Addr]tally{}
	}
	for _, visits := range s.Visits {
		for _, v := range visits {
			visitors[v.To]++
			for _, p := range v.Paths {
				if t := passed[v.To][p.Addr]; p.Outcome == netprobe.Passes {
					if t.visits++; v.Taken() != nil && v.Taken().Addr == p.Addr {
						t.taken++
					}
					passed[v.To][p.Addr] = t
				}
			}
		}
	}
	proven := make([][]netip.Addr, len(s.Hosts))
	for host, all := range passed {
		maps.DeleteFunc(all, func(_ netip.Addr, t tally) bool { return t.visits < visitors[host] })
		proven[host] = slices.SortedFunc(maps.Keys(all), netip.Addr.Compare)
		slices.SortStableFunc(proven[host], func(a, b netip.Addr) int { return all[b].taken - all[a].taken })
	}
	return proven
}

// workingSetting returns a setting under which, by the library's rules, every host
// chooses an address that was reached.
func (s *Survey) workingSetting(lib library) string {
	proven, r := s.reachedAddrs(), hostList(s.Hosts)
	works := func(host int, value string) bool {
		settings := map[string]string{}
		maps.Copy(settings, s.Hosts[host].Facts.Settings)
		settings[lib.setting] = value
		return slices.Contains(proven[host], lib.choose(s.Stations[host].Addrs, settings).Addr)
	}
	hosts, values := make([]int, len(s.Hosts)), make([]string, len(s.Hosts))
	for host := range hosts {
		hosts[host] = host
		for _, addr := range slices.Backward(proven[host]) {
			if name := s.address(host, addr).Interface; works(host, name) {
				values[host] = name
			} else if works(host, "="+name) { // NCCL takes a name as a prefix
				values[host] = "=" + name
			}
		}
		if values[host] == "" {
			return fmt.Sprintf("set %s to an interface by which all hosts reach each other; on %s none was found", lib.setting, r[host].Name)
		}
	}
	const tested = " (tested: the hosts reach each other there)"
	var names []string
	for _, value := range lists.Distinct(values) {
		names = append(names, strings.TrimPrefix(value, "="))
	}
	for _, value := range append(lists.Distinct(values), "="+strings.Join(names, ",")) {
		if !slices.ContainsFunc(hosts, func(host int) bool { return !works(host, value) }) {
			return fmt.Sprintf("on all hosts, export %s=%s%s", lib.setting, value, tested)
		}
	}
	_, camps := fault.Camps(hosts, func(host int) string { return values[host] })
	return strings.Join(mapped(camps, func(alike []int) string {
		return fmt.Sprintf("on %s, export %s=%s", r.list(alike), lib.setting, values[alike[0]])
	}), " ; ") + tested
}

func (s *Survey) torchrun() []report.Finding {
	r := hostList(s.Hosts)
	culprits, example, words := s.blameFailures(func(v *netprobe.Visit) (words string, known bool) {
		words, known = "cannot resolve", s.Stations[v.To].FullName != "" && !v.Name.Unknown
		for _, addr := range v.Name.Addrs { // PyTorch tries each
			if words, known = pathProblem(v.Path(addr)); words == "" {
				break
			}
			words = fmt.Sprintf("resolves to %v and %s", addr, words)
		}
		return words, known
	})
	if len(culprits) == 0 {
		return nil
	}
	fix := "make each host's name resolve on all others"
	if proven := s.reachedAddrs()[example.To]; len(proven) > 0 {
		fix = fmt.Sprintf("give torchrun each host's address, on %s --local-addr %v (tested), or %s", r[example.To].Name, proven[0], fix)
	}
	return []report.Finding{{
		ID: torchrunAddress, Severity: report.Warning, Hosts: r.names(culprits), Fix: fix,
		Summary: "torchrun's c10d rendezvous may hand out a name that does not work",
		Message: fmt.Sprintf("if %s becomes node 0, MASTER_ADDR will be %q, which %s %s",
			r[example.To].Name, s.Stations[example.To].FullName, r[example.From].Name, words),
	}}
}

// wrongInterfaces finds hosts whose packets leave by another interface than the one
// chosen, which happens when two are in one subnet.
func (s *Survey) wrongInterfaces() []report.Finding {
	type use struct {
		who    string
		addrOf func(netprobe.Station) netip.Addr
	}
	uses := []use{{"--interface " + s.Asked, func(st netprobe.Station) (addr netip.Addr) {
		if s.Asked != "" && len(st.Offered) > 0 {
			addr = st.Offered[0]
		}
		return addr
	}}}
	for _, lib := range libraries {
		uses = append(uses, use{lib.name, func(st netprobe.Station) netip.Addr { return lib.chosen(st).Addr }})
	}
	var culprits []int
	f := report.Finding{ID: netWrongInterface, Severity: report.Warning}
	r := hostList(s.Hosts)
	for _, u := range uses {
		for from, visits := range s.Visits {
			wanted := s.address(from, u.addrOf(s.Stations[from]))
			for _, v := range visits {
				p := v.Path(u.addrOf(s.Stations[v.To]))
				if p == nil || p.Outcome != netprobe.Passes || p.Interface == "" || p.Interface == wanted.Interface || !wanted.Prefix.Contains(p.Addr) {
					continue
				}
				if culprits = append(culprits, from); f.Message == "" {
					f.Message = fmt.Sprintf("on %s, %s asks for %s, but packets to %s at %v leave by %s, whose route to %v comes first",
						r[from].Name, u.who, wanted.Interface, r[v.To].Name, p.Addr, p.Interface, wanted.Prefix.Masked())
					f.Fix = fmt.Sprintf("give each interface a subnet of its own; until then, on %s, `ip route del %[2]v dev %[3]s; ip route prepend %[2]v dev %[3]s src %[4]v`",
						r[from].Name, wanted.Prefix.Masked(), wanted.Interface, wanted.Prefix.Addr())
				}
			}
		}
	}
	if culprits = lists.Distinct(culprits); len(culprits) == 0 {
		return nil
	}
	f.Hosts, f.Summary = r.names(culprits), r.subject(culprits, "sends", "send")+" by another interface than the one chosen"
	return []report.Finding{f}
}
