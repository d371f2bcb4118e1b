package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/check/rules"
	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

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

// run measures between the GPUs of each host, and then between the hosts.
func (r gpuLinksRequest) run(ctx context.Context, g *allsum.Group) (all linkResult, err error) {
	// measure runs one test on all ranks. Only rank 0 has sets.
	measure := func(label string, test linkTest, bytes int) error {
		rounds := groupRounds{group: g}
		rounds.measure = func(ctx context.Context, t transfer, duration time.Duration) (netprobe.Sample, error) {
			return measureThroughGroup(ctx, g, t, bytes, duration)
		}
		test.timeLeft = countdown(r.Deadline)
		result, err := rounds.run(ctx, test)
		if err == nil && len(test.sets) > 0 {
			all.Findings = append(all.Findings, result.Findings...)
			all.Links = append(result.Links, all.Links...)
			all.Detail = joinDetails(label+result.Detail, all.Detail)
			all.OutOfTime = result.OutOfTime
		}
		return err
	}
	if err := measure("between GPUs: ", linkTest{sets: r.linksWithinHosts()}, bytesWithinHost); err != nil {
		return all, err
	}
	// One GPU of a host sends at a time, since several may share a NIC.
	err = measure("NCCL: ", linkTest{sets: r.linksBetweenHosts(), setsPerRound: 1}, bytesBetweenHosts)
	return all, err
}

// rankForEachGPU returns one rank for each GPU that a host's ranks use.
func (r gpuLinksRequest) rankForEachGPU(host report.Host) (ranks []int) {
	_, byGPU := lists.GroupBy(host.Ranks, func(rank int) int { return r.GPUs[rank] })
	for _, sharing := range byGPU {
		ranks = append(ranks, sharing[0])
	}
	return ranks
}

// linksBetweenHosts returns a set for the hosts' first GPUs, one for their second GPUs, and so
// on. NCCL sends from each GPU through its nearest NIC.
func (r gpuLinksRequest) linksBetweenHosts() (sets []linkSet) {
	for _, host := range r.Hosts {
		for number, rank := range r.rankForEachGPU(host) {
			if number == len(sets) {
				sets = append(sets, linkSet{})
			}
			sets[number].Hosts = append(sets[number].Hosts, host)
			sets[number].ranks = append(sets[number].ranks, rank)
		}
	}
	sets = slices.DeleteFunc(sets, func(set linkSet) bool { return len(set.ranks) < 2 })
	for number := range sets {
		set := &sets[number]
		set.Over = "nccl"
		if number == 0 {
			set.LinkMatrix = rules.NewLinkMatrix(len(set.ranks), r.All, max(r.MinGbit.Each, r.MinGbit.NCCL))
		} else {
			set.LinkMatrix = rules.NewRailMatrix(len(set.ranks), len(sets)-1, r.All, r.MinGbit.NCCL, nil)
			set.Network = fmt.Sprint("gpu", number)
			set.optional = r.MinGbit.NCCL == 0
		}
		set.InterfaceOf = func(netprobe.Pair) string { return set.Network }
		set.SeparateNVLinkDomains()
	}
	return sets
}

// linksWithinHosts returns a set for each host whose ranks use several GPUs.
func (r gpuLinksRequest) linksWithinHosts() []linkSet {
	var sets []linkSet
	for i, host := range r.Hosts {
		ranks := r.rankForEachGPU(host)
		var buses []string
		for _, rank := range ranks {
			buses = append(buses, r.Buses[rank])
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
