package check

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/check/rules"
	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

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

// runLinks measures TCP between the hosts. It also reports the links that the gpu
// stage measured through NCCL, while it had the GPUs open.
func runLinks(ctx context.Context, c *checker) (detail string, err error) {
	throughNCCL := c.report.gpu.links
	c.report.addForHosts(throughNCCL.Findings)
	if c.probe != nil {
		detail, err = c.testTCPLinks(ctx, c.measureTCP)
	}
	return joinDetails(detail, throughNCCL.Detail), err
}

// maxFurtherNetworks is how many networks are measured over TCP, besides that of allsum's data.
const maxFurtherNetworks = 24

// testTCPLinks measures the paths between hosts that the network probe found. It takes one
// network at a time, since TCP at full rate can use up a host's CPUs.
func (c *checker) testTCPLinks(ctx context.Context, measure measureFunc) (string, error) {
	test := linkTest{setsPerRound: 1, deadline: workDeadline(ctx)}
	var notTested []string
	if c.cfg.Rank == 0 {
		test.sets, notTested = c.tcpLinkSets()
	}
	rounds := groupRounds{group: c.group, measure: measure, progress: c.progress}
	result, err := rounds.run(ctx, test)
	if err != nil {
		return "", err
	}
	c.report.Links = append(result.Links, c.report.Links...)
	if len(result.OutOfTime) > 0 {
		notTested = append(notTested, "some links on "+lists.Names(result.OutOfTime)+" (raise --timeout-seconds)")
	}
	if slices.ContainsFunc(result.Links, func(l report.Link) bool { return l.Loss == nil && l.GbitPerS > 0 }) {
		notTested = append(notTested, "lost packets on some links (it needs Linux 4.19)")
	}
	// Only rank 0 keeps the measurements.
	summary, err := broadcast(ctx, c.group, linksSummary{result.Findings, result.Detail, notTested})
	c.report.addForHosts(summary.Findings)
	c.report.NotTested = append(c.report.NotTested, summary.NotTested...)
	return "TCP: " + summary.Detail, err
}

// A linksSummary is what rank 0 concludes from the measurements.
type linksSummary struct {
	Findings  []report.Finding
	Detail    string
	NotTested []string
}

// tcpLinkSets returns a set for each network. The first is that of allsum's data, and
// only it is held to --min-gbit.
func (c *checker) tcpLinkSets() (sets []linkSet, notTested []string) {
	probe := &c.probe.results
	data := linksBetweenHosts(c.report.Hosts, "tcp", c.Links, probe.OutgoingInterface)
	data.address = probe.ServerAddr
	sets = append(sets, data)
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
			set.Hosts = append(set.Hosts, c.report.Hosts[host])
			set.ranks = append(set.ranks, c.report.Hosts[host].Ranks[0])
		}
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

// The bytes in one send. They are so many that the time to launch a kernel hardly
// counts, even on NVLink.
const (
	bytesBetweenHosts = 32 << 20
	bytesWithinHost   = 256 << 20
)

// A gpuLinksRequest asks a GPU child to measure links through its NCCL group.
type gpuLinksRequest struct {
	Links
	Deadline time.Time

	// Only rank 0 gets these, since it plans the rounds.
	Hosts []report.Host // of their facts, only the GPUs
	GPUs  []int         // for each rank, the number of its GPU among those in use on its host
	Buses []string      // and its bus id
}

// requestGPULinks returns this rank's request, without its deadline. All ranks call it
// together, since rank 0 needs the hosts' facts to tell which links are alike.
func (c *checker) requestGPULinks(ctx context.Context) (gpuLinksRequest, error) {
	r := gpuLinksRequest{Links: c.Links}
	if err := c.gatherFacts(ctx); err != nil || c.cfg.Rank != 0 {
		return r, err
	}
	r.GPUs = c.report.gpu.numbers
	r.Buses = c.report.gpu.buses
	for _, host := range c.report.Hosts {
		host.Facts = &hostinfo.Host{GPUsOnBus: host.Facts.GPUsOnBus, GPUs: host.Facts.GPUs}
		r.Hosts = append(r.Hosts, host)
	}
	return r, nil
}

// run measures between the hosts' first ranks, and then between the GPUs of each host.
func (r gpuLinksRequest) run(ctx context.Context, g *allsum.Group) (all linkResult, err error) {
	var betweenHosts []linkSet
	if len(r.Hosts) > 1 {
		noInterface := func(netprobe.Pair) string { return "" }
		betweenHosts = []linkSet{linksBetweenHosts(r.Hosts, "nccl", r.Links, noInterface)}
		betweenHosts[0].SeparateNVLinkDomains()
	}
	// measure runs one test on all ranks. Only rank 0 has sets.
	measure := func(label string, sets []linkSet, bytes int) error {
		rounds := groupRounds{group: g}
		rounds.measure = func(ctx context.Context, t transfer, duration time.Duration) (netprobe.Sample, error) {
			return measureThroughGroup(ctx, g, t, bytes, duration)
		}
		result, err := rounds.run(ctx, linkTest{sets: sets, deadline: r.Deadline})
		if err == nil && len(sets) > 0 {
			all.Findings = append(all.Findings, result.Findings...)
			all.Links = append(all.Links, result.Links...)
			all.Detail = joinDetails(all.Detail, label+result.Detail)
		}
		return err
	}
	if err := measure("NCCL: ", betweenHosts, bytesBetweenHosts); err != nil {
		return all, err
	}
	err = measure("between GPUs: ", r.linksWithinHosts(), bytesWithinHost)
	return all, err
}

func joinDetails(first, second string) string { return strings.Trim(first+"; "+second, "; ") }

// linksWithinHosts returns a set for each host whose ranks use several GPUs.
func (r gpuLinksRequest) linksWithinHosts() []linkSet {
	var sets []linkSet
	for i, host := range r.Hosts {
		var ranks []int
		var buses []string
		_, byGPU := lists.GroupBy(host.Ranks, func(rank int) int { return r.GPUs[rank] })
		for _, sharing := range byGPU {
			ranks = append(ranks, sharing[0])
			buses = append(buses, r.Buses[sharing[0]])
		}
		if len(ranks) > 1 {
			sets = append(sets, linkSet{Measured: rules.BetweenGPUs(r.Hosts, i, buses, r.All), ranks: ranks})
		}
	}
	return sets
}

// measureThroughGroup measures a link with sends of a group. Both ends call it.
func measureThroughGroup(ctx context.Context, g *allsum.Group, t transfer, bytes int, duration time.Duration) (s netprobe.Sample, err error) {
	data, err := allsum.Alloc[uint8](g, bytes)
	if err != nil {
		return s, err
	}
	defer func() { err = errors.Join(err, data.Free()) }()
	if s.RTT, err = fastestRoundTrip(ctx, g, t, data.Slice(0, 1), duration/20); err != nil {
		return s, err
	}
	took, err := fastestRoundTrip(ctx, g, t, data, duration/2)
	s.Gbit = 8 * float64(bytes) / float64(took.Nanoseconds())
	return s, err
}

// fastestRoundTrip sends a buffer and receives an acknowledgement, again and again
// for about the duration. On the sender it returns the shortest time that this took,
// which is the one that a busy host distorts the least.
func fastestRoundTrip(ctx context.Context, g *allsum.Group, t transfer, buf *allsum.Array[uint8], duration time.Duration) (time.Duration, error) {
	const minTrips = 3 // the first may have to connect
	ack := buf.Slice(0, 1)
	again := []uint8{1} // the sender decides, and tells the receiver after each trip
	fastest := time.Hour
	began := time.Now()
	for trip := 1; again[0] == 1; trip++ {
		if g.Rank() == t.To {
			if err := doInOrder(ctx, g, allsum.Recv(buf, t.From), allsum.Send(ack, t.From), allsum.Recv(again, t.From)); err != nil {
				return fastest, err
			}
			continue
		}
		sent := time.Now()
		if err := doInOrder(ctx, g, allsum.Send(buf, t.To), allsum.Recv(ack, t.To)); err != nil {
			return fastest, err
		}
		fastest = min(fastest, time.Since(sent))
		if trip >= minTrips && time.Since(began) > duration {
			again[0] = 0
		}
		if err := g.Do(ctx, allsum.Send(again, t.To)); err != nil {
			return fastest, err
		}
	}
	return fastest, nil
}

// doInOrder makes calls one after another, until one fails.
func doInOrder(ctx context.Context, g *allsum.Group, calls ...allsum.Call) error {
	for _, call := range calls {
		if err := g.Do(ctx, call); err != nil {
			return err
		}
	}
	return nil
}
