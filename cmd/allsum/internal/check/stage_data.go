package check

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
	"github.com/allsum-go/allsum/internal/lists"
)

func upTo(n int) []int {
	ranks := make([]int, n)
	for i := range ranks {
		ranks[i] = i
	}
	return ranks
}

// place lists the hosts, numbered as a group numbers them.
func (b *reportBuilder) place(cards []rendezvous.RankInfo) {
	b.hostOf = make([]int, len(cards))
	taken := map[string]bool{}
	_, camps := fault.Camps(upTo(len(cards)), func(rank int) uint64 { return cards[rank].Host })
	for host, ranks := range camps {
		name := cmp.Or(cards[ranks[0]].Name, "host")
		if taken[name] {
			name = fmt.Sprintf("%s#%d", name, host) // containers can share a name
		}
		taken[name], b.Hosts = true, append(b.Hosts, report.Host{Name: name, Ranks: ranks})
		for _, rank := range ranks {
			b.hostOf[rank] = host
		}
	}
}

// hosts judges the ranks' greetings, and chooses the backend.
func (b *reportBuilder) hosts(all []greeting) string {
	names, hardware := b.hostNames(upTo(len(b.Hosts))), false
	for _, f := range all {
		b.Kernels, b.required = append(b.Kernels, f.Kernels), append(b.required, f.Options.Require)
		b.strict, hardware = b.strict || f.Options.Strict, hardware || f.Hardware != ""
	}
	b.Kernels = lists.Distinct(b.Kernels)
	b.agreed = b.sameSettings(all)

	needed := slices.ContainsFunc(b.required, func(r Requirements) bool { return r.GPUs > 0 })
	switch asked := all[0].Options.Backend; {
	case asked == NCCL || asked == Auto && (hardware || needed):
		b.Backend = NCCL
	case asked == CPU:
		b.Backend, b.stage(stageGPU).Detail = CPU, "not asked for: --backend cpu"
	default:
		b.Backend, b.stage(stageGPU).Detail = CPU, "no GPU on any host"
	}
	for _, r := range b.required {
		if r.WorldSize > 0 && r.WorldSize != len(all) {
			b.find(requireWorldSize, nil, fmt.Sprintf("the job has %s, not %d", report.Count(len(all), "rank"), r.WorldSize),
				fmt.Sprintf("--require-world-size %d, but the world size is %d", r.WorldSize, len(all)))
		}
		if len(b.Hosts) < r.Hosts {
			b.find(requireHosts, nil, fmt.Sprintf("the job has %s, not %d", report.Count(len(b.Hosts), "host"), r.Hosts),
				fmt.Sprintf("--require-hosts %d, but all ranks are on %s", r.Hosts, lists.Names(names)))
		}
	}
	if floor := all[0].Options.Links.MinGbit; floor > 0 && len(b.Hosts) == 1 {
		b.find(requireHosts, nil, "the job has 1 host, so no link shows --min-gbit", fmt.Sprintf("--min-gbit %v, but all ranks are on %s", floor, names[0]))
	}
	if len(all) == 1 {
		b.find(singleRank, nil, "one rank only: no data left this process", "the job has one rank, so no link was tested")
	}
	return lists.Names(names)
}

func (b *reportBuilder) sameSettings(all []greeting) bool {
	settings, camps := fault.Camps(upTo(len(all)), func(i int) string {
		o := all[i].Options
		return fmt.Sprintf("--backend %s --tensor-elements %d%v", o.Backend, o.Elements, o.Links)
	})
	if len(camps) == 1 {
		return true
	}
	var parts []string
	for i, camp := range camps[:min(len(camps), 4)] {
		parts = append(parts, settings[i]+" on "+lists.Ranks(camp))
	}
	culprits, _ := fault.Minority(camps)
	b.find(differentFlags, culprits, "the ranks were given different flags", strings.Join(parts, "; "))
	return false
}

// data judges one test of the collectives.
func (b *reportBuilder) data(all []outcome, where string) string {
	wrong, first := 0, -1
	var seers []int
	for rank, o := range all {
		b.Transports = append(b.Transports, o.Transports...)
		if len(o.Wrong) > 0 {
			wrong, seers = wrong+o.Elements, append(seers, rank)
			if first < 0 || o.Wrong[0].Case < all[first].Wrong[0].Case {
				first = rank
			}
		}
	}
	b.Transports = lists.Distinct(b.Transports)
	if first >= 0 {
		message := fmt.Sprintf("on rank %d, %s, %v; %s in all, on %s",
			first, where, all[first].Wrong[0], report.Count(wrong, "wrong element"), lists.Ranks(seers))
		culprits, path := b.source(all)
		b.find(report.WrongData, culprits, "wrong data "+cmp.Or(path, "on "+lists.Ranks(seers)), message)
	}
	return fmt.Sprintf("%d cases %s, %s", all[0].Cases, where, report.Count(wrong, "wrong element"))
}

// source tells where data went wrong, from the calls in which it passes no third
// rank: at the one rank or host that is on all bad paths, or between the two.
func (b *reportBuilder) source(all []outcome) (culprits []int, where string) {
	var ranks, hosts []int // at an end of every bad path
	seen := false
	for to, o := range all {
		for _, from := range o.Senders {
			ends := []int{from, to}
			if !seen {
				ranks, hosts, seen = lists.Distinct(ends), b.hostsOf(ends), true
			}
			ranks = slices.DeleteFunc(ranks, func(r int) bool { return !slices.Contains(ends, r) })
			hosts = slices.DeleteFunc(hosts, func(h int) bool { return !slices.Contains(b.hostsOf(ends), h) })
		}
	}
	for _, host := range hosts {
		culprits = append(culprits, b.Hosts[host].Ranks...)
	}
	names := b.hostNames(hosts)
	// Of two hosts, one with a single rank has that rank on every path.
	byDefault := len(ranks) == 1 && len(hosts) == 2 && len(b.Hosts[b.hostOf[ranks[0]]].Ranks) == 1
	switch {
	case len(ranks) == 1 && !byDefault:
		return ranks, fmt.Sprintf("to or from rank %d on %s", ranks[0], b.Hosts[b.hostOf[ranks[0]]].Name)
	case len(hosts) == 2:
		return culprits, "between hosts " + strings.Join(names, " and ")
	case len(ranks) == 2:
		return ranks, fmt.Sprintf("between ranks %d and %d", ranks[0], ranks[1])
	case len(hosts) == 1:
		return culprits, "at host " + names[0]
	}
	return nil, ""
}

// Transports are the names that a requirement can give.
var Transports = []string{"shm", "tcp", "p2p", "rdma"}

var ncclTransports = map[string]string{"shm": "nccl/shm", "tcp": "nccl/socket", "p2p": "nccl/p2p", "rdma": "nccl/ib"}

// uses reports whether the backend under test took a transport. RDMA counts only
// if NCCL took sockets nowhere.
func (b *reportBuilder) uses(transport string) bool {
	if b.Backend == CPU {
		return slices.Contains(b.Transports, transport)
	}
	return slices.Contains(b.Transports, ncclTransports[transport]) && (transport != "rdma" || !b.uses("tcp"))
}

// requireTransports judges the transports, once the backend under test has run.
func (b *reportBuilder) requireTransports() {
	for _, r := range b.required {
		for _, name := range r.Transports {
			if !b.uses(name) {
				b.find(requireTransport, nil, "the required transport "+name+" was not used",
					fmt.Sprintf("--require-transport %s, but the data took %s", name, cmp.Or(strings.Join(b.Transports, ", "), "no transport")))
			}
		}
	}
}
