package check

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/conformance"
	"github.com/allsum-go/allsum/internal/lists"
)

var (
	wrongData = findingKind{
		id:  report.WrongData,
		fix: "do not use these hosts; check their memory, and the error counters of their NICs and cables (`ethtool -S`)",
	}
	wrongGPUData = findingKind{
		id:  report.WrongData,
		fix: "do not use these GPUs; read `nvidia-smi -q -d ECC` and the Xid errors in `dmesg -T`, and between hosts the NICs' error counters",
	}
	requireTransport = findingKind{
		id:  "require.transport",
		fix: "check that the hardware is there and that no setting turns it off; NCCL_DEBUG=INFO shows what NCCL chose",
	}
)

// A dataResult is what one rank saw in one test of the collectives.
type dataResult struct {
	conformance.Result
	Transports []string
	OnGPU      bool `json:",omitempty"`
}

// runData runs every collective on host memory, and verifies the results.
func runData(ctx context.Context, c *checker) (string, error) {
	mine, err := verifyCollectives(ctx, c.group, c.Elements, c.log, conformance.Slices, conformance.Arrays)
	if err != nil {
		return "", err
	}
	all, err := allGather(ctx, c.group, mine)
	if err != nil {
		return "", err
	}
	detail := c.report.judgeData(all, "in host memory")
	if c.report.Backend == CPU { // otherwise the requirement is about NCCL's transports
		c.report.judgeTransports()
	}
	return detail, nil
}

// verifyCollectives runs the quick conformance cases on each kind of memory.
func verifyCollectives(ctx context.Context, g *allsum.Group, elements int, log *slog.Logger, memories ...conformance.Memory) (dataResult, error) {
	var result dataResult
	cases := conformance.Quick(g.Size(), elements)
	for _, memory := range memories {
		log.Info(fmt.Sprintf("verifying %d cases on %v", len(cases), memory))
		if err := result.Run(ctx, g, memory, cases); err != nil {
			return result, err
		}
	}
	result.Transports = g.Transports()
	return result, nil
}

// judgeData judges one test of the collectives, and describes it in a line. Where
// says where the test ran, as in "in host memory".
func (b *reportBuilder) judgeData(all []dataResult, where string) string {
	wrongElements := 0
	var receivers []int // the ranks that got wrong data
	for rank, r := range all {
		b.Transports = append(b.Transports, r.Transports...)
		if len(r.Wrong) > 0 {
			wrongElements += r.Elements
			receivers = append(receivers, rank)
		}
	}
	b.Transports = lists.Distinct(b.Transports)
	count := report.Count(wrongElements, "wrong element")
	if len(receivers) > 0 {
		first := slices.MinFunc(receivers, func(x, y int) int { return all[x].Wrong[0].Case - all[y].Wrong[0].Case })
		message := fmt.Sprintf("on rank %d, %s, %v; %s in all, on %s", first, where, all[first].Wrong[0], count, lists.Ranks(receivers))
		culprits, source := b.locateWrongData(all)
		kind := wrongData
		if all[first].OnGPU {
			kind = wrongGPUData
		}
		b.add(kind.finding("wrong data "+cmp.Or(source, "on "+lists.Ranks(receivers)), message), culprits...)
	}
	return fmt.Sprintf("%d cases %s, %s", all[0].Cases, where, count)
}

// locateWrongData tells where the data went wrong, or returns "" if it cannot. It
// uses the calls in which data goes straight from a sender to a receiver. The cause
// is at the rank or host that is an end of every bad path, or between two such ends.
func (b *reportBuilder) locateWrongData(all []dataResult) (culprits []int, where string) {
	if !slices.ContainsFunc(all, func(r dataResult) bool { return len(r.Senders) > 0 }) {
		return nil, ""
	}
	// These start with all ranks and hosts, and keep those that are on every bad path.
	ranks := lists.UpTo(len(all))
	hosts := lists.UpTo(len(b.Hosts))
	for to, r := range all {
		for _, from := range r.Senders {
			endHosts := b.hostsOf([]int{from, to})
			ranks = slices.DeleteFunc(ranks, func(rank int) bool { return rank != from && rank != to })
			hosts = slices.DeleteFunc(hosts, func(host int) bool { return !slices.Contains(endHosts, host) })
		}
	}
	var ranksOfHosts []int
	for _, host := range hosts {
		ranksOfHosts = append(ranksOfHosts, b.Hosts[host].Ranks...)
	}
	// If all bad paths are between two hosts, and one of those has a single rank,
	// then that rank is on every path even if it is not at fault.
	switch {
	case len(ranks) == 1 && (len(hosts) != 2 || len(b.host(ranks[0]).Ranks) > 1):
		return ranks, fmt.Sprintf("to or from rank %d on %s", ranks[0], b.host(ranks[0]).Name)
	case len(hosts) == 2:
		return ranksOfHosts, "between hosts " + strings.Join(b.hostNames(hosts), " and ")
	case len(ranks) == 2:
		return ranks, fmt.Sprintf("between ranks %d and %d", ranks[0], ranks[1])
	case len(hosts) == 1:
		return ranksOfHosts, "at host " + b.Hosts[hosts[0]].Name
	}
	return nil, ""
}

// Transports are the names that --require-transport accepts.
var Transports = []string{"shm", "tcp", "p2p", "rdma"}

// ncclTransports has the name under which a group reports each of those but RDMA, if NCCL used it.
var ncclTransports = map[string]string{"shm": "nccl/shm", "tcp": "nccl/socket", "p2p": "nccl/p2p"}

// usedTransport reports whether the backend under test used a transport. RDMA
// counts only if NCCL used sockets nowhere.
func (b *reportBuilder) usedTransport(name string) bool {
	if b.Backend == CPU {
		return slices.Contains(b.Transports, name)
	}
	if name == "rdma" {
		return report.UsedRDMA(b.Transports)
	}
	return slices.Contains(b.Transports, ncclTransports[name])
}

// judgeTransports applies --require-transport, once the backend under test has run.
func (b *reportBuilder) judgeTransports() {
	used := cmp.Or(strings.Join(b.Transports, ", "), "no transport")
	for _, name := range b.requiredTransports {
		if b.usedTransport(name) {
			continue
		}
		f := requireTransport.finding("the required transport "+name+" was not used",
			fmt.Sprintf("--require-transport %s, but the data took %s", name, used))
		switch {
		case b.Backend == CPU && (name == "rdma" || name == "p2p"):
			f.Fix = "run the check on GPUs, with --backend nccl: only NCCL uses " + name
		case len(b.Hosts) == 1 && (name == "rdma" || name == "tcp"):
			f.Fix = "start ranks on two hosts or more: within one, data does not take the network"
		case len(b.Hosts) == b.WorldSize && (name == "shm" || name == "p2p"):
			f.Fix = "start two ranks or more on a host: " + name + " joins the ranks of one host"
		}
		b.add(f)
	}
}
