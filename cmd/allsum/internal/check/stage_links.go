package check

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/check/rules"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

const stageLinks = "links"

func skipLinks(c *checker) string {
	switch {
	case c.stopped():
		return notReached
	case !c.Links.Measure:
		return "not asked for: --links"
	case len(c.report.Hosts) == 1 && c.report.gpu.links.Detail == "":
		return "none to measure on one host"
	}
	return ""
}

// runLinks measures RDMA and TCP between the hosts. It also reports the links that the gpu
// stage measured through NCCL, while it had the GPUs open.
func runLinks(ctx context.Context, c *checker) (string, error) {
	throughNCCL := c.report.gpu.links
	c.report.addForHosts(throughNCCL.Findings)
	c.report.NotTested = append(c.report.NotTested, throughNCCL.notTested()...)
	if c.probe == nil {
		return throughNCCL.Detail, nil
	}
	overRDMA, err := c.testRDMALinks(ctx) // first, since TCP's further networks take all the time that is left
	if err != nil {
		return "", err
	}
	overTCP, err := c.testTCPLinks(ctx, c.measureTCP)
	return joinDetails(overTCP, overRDMA, throughNCCL.Detail), err
}

func joinDetails(details ...string) string {
	return strings.Join(slices.DeleteFunc(details, func(detail string) bool { return detail == "" }), "; ")
}

// A linksSummary is what rank 0 concludes from the measurements.
type linksSummary struct {
	Findings  []report.Finding
	Detail    string
	NotTested []string
}

// shareLinks puts rank 0's result for a transport into the report of every rank, and returns its
// detail. Only rank 0 keeps the measurements.
func (c *checker) shareLinks(ctx context.Context, transport string, result linkResult, notTested []string) (string, error) {
	c.report.Links = append(result.Links, c.report.Links...)
	summary, err := broadcast(ctx, c.group, linksSummary{result.Findings, result.Detail, append(notTested, result.notTested()...)})
	c.report.addForHosts(summary.Findings)
	c.report.NotTested = append(c.report.NotTested, summary.NotTested...)
	if summary.Detail == "" {
		return "", err
	}
	return transport + ": " + summary.Detail, err
}

// maxFurtherNetworks is how many networks are measured over TCP, besides that of allsum's data.
const maxFurtherNetworks = 24

// testTCPLinks measures the paths between hosts that the network probe found. It takes one
// network at a time, since TCP at full rate can use up a host's CPUs.
func (c *checker) testTCPLinks(ctx context.Context, measure measureFunc) (string, error) {
	test := linkTest{setsPerRound: 1, timeLeft: countdown(workDeadline(ctx))}
	var notTested []string
	if c.cfg.Rank == 0 {
		test.sets, notTested = c.tcpLinkSets()
	}
	rounds := groupRounds{group: c.group, measure: measure, progress: c.progress}
	result, err := rounds.run(ctx, test)
	if err != nil {
		return "", err
	}
	if result.lacksLosses() {
		notTested = append(notTested, "lost packets on some links (it needs Linux 4.19)")
	}
	return c.shareLinks(ctx, "TCP", result, notTested)
}

// tcpLinkSets returns a set for each network. The first is that of allsum's data, and
// only it is held to --min-gbit.
func (c *checker) tcpLinkSets() (sets []linkSet, notTested []string) {
	probe := &c.probe.results
	hosts, floors := c.report.Hosts, c.Links.MinGbit
	sets = append(sets, linkSet{ranks: firstRanks(hosts), address: probe.ServerAddr, Measured: rules.Measured{
		LinkMatrix: rules.NewLinkMatrix(len(hosts), c.Links.All, max(floors.Each, floors.TCP)),
		Hosts:      hosts, Over: "tcp", InterfaceOf: probe.OutgoingInterface,
	}})
	further := probe.FurtherNetworks()
	if len(further) > maxFurtherNetworks {
		notTested = append(notTested, "the links of the "+report.Count(len(further)-maxFurtherNetworks, "smallest network"))
		further = further[:maxFurtherNetworks]
	}
	for _, network := range further {
		usable := func(p netprobe.Pair) bool { return network.ServerAddr(p).IsValid() }
		set := linkSet{address: network.ServerAddr, optional: true, Measured: rules.Measured{
			LinkMatrix: rules.NewRailMatrix(len(network.Hosts), len(further), c.Links.All, 0, usable),
			Over:       "tcp", Network: network.Name, InterfaceOf: network.OutgoingInterface,
		}}
		for _, host := range network.Hosts {
			set.Hosts = append(set.Hosts, hosts[host])
		}
		set.ranks = firstRanks(set.Hosts)
		sets = append(sets, set)
	}
	return sets, notTested
}

// measureTCP is the measureFunc for TCP. The receiving rank has nothing to do,
// since the network probe's server receives.
func (c *checker) measureTCP(ctx context.Context, t transfer, duration time.Duration) (netprobe.Sample, error) {
	if t.From != c.cfg.Rank {
		return netprobe.Sample{}, nil
	}
	sample, err := netprobe.Measure(ctx, netprobe.Target{Job: c.probe.job.Key, Host: c.report.hostOf[t.To], Addr: t.Addr}, duration)
	if err != nil {
		// The link counts as one that carries nothing. If the other host has died, the group will say so.
		c.log.Info("cannot measure a link", "to", t.Addr, "err", err)
	}
	return sample, nil
}
