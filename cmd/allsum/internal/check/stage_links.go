package check

import (
	"context"
	"strings"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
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
	return strings.Trim(detail+"; "+throughNCCL.Detail, "; "), err
}

// testTCPLinks measures the paths between hosts that the network probe found.
func (c *checker) testTCPLinks(ctx context.Context, measure measureFunc) (string, error) {
	test := linkTest{measure: measure, progress: c.progress, deadline: workDeadline(ctx)}
	if c.cfg.Rank == 0 {
		test.sets = []linkSet{linksBetweenHosts(c.report.Hosts, "tcp", c.Links, c.probe.results.LeavesBy)}
		test.address = c.probe.results.Reach
	}
	result, err := test.run(ctx, c.group)
	if err != nil {
		return "", err
	}
	c.report.Links = append(result.Links, c.report.Links...)
	result.Links = nil // only rank 0 keeps the measurements
	result, err = broadcast(ctx, c.group, result)
	c.report.addForHosts(result.Findings)
	return "TCP: " + result.Detail, err
}

// measureTCP is the measureFunc for TCP. The receiving rank has nothing to do,
// since the network probe's server receives.
func (c *checker) measureTCP(ctx context.Context, t transfer, duration time.Duration) (netprobe.Sample, error) {
	if t.From != c.cfg.Rank {
		return netprobe.Sample{}, nil
	}
	sample, err := netprobe.Measure(ctx, netprobe.Target{Job: c.probe.job.Key, Host: t.Ends.To, Addr: t.Addr}, duration)
	if err != nil {
		// The link counts as one that carries nothing. If the other host has died, the group will say so.
		c.log.Info("cannot measure a link", "to", t.Addr, "err", err)
		return netprobe.Sample{}, nil
	}
	return sample, nil
}
