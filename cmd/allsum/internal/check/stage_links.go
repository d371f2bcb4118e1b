package check

import (
	"context"
	"strings"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
)

// links measures TCP between the hosts, and adds what the GPUs' children measured.
func (c *run) links(ctx context.Context) (detail string, err error) {
	c.report.add(c.report.gpuLinks.Findings)
	if c.survey != nil {
		detail, err = c.tcpLinks(ctx)
	}
	return strings.Trim(detail+"; "+c.report.gpuLinks.Detail, "; "), err
}

func (c *run) tcpLinks(ctx context.Context) (string, error) {
	s := sweep{progress: c.progress, until: lastMoment(ctx), measure: func(ctx context.Context, t trial, length time.Duration) (netprobe.Sample, error) {
		if t.From != c.cfg.Rank {
			return netprobe.Sample{}, nil // the server receives
		}
		sample, err := netprobe.Measure(ctx, netprobe.Target{Job: c.survey.Key, Host: t.Ends.To, Addr: t.Addr}, length)
		if err != nil { // a link that carries nothing is slow, and a host that has died is the group's to name
			c.log.Info("cannot measure a link", "to", t.Addr, "err", err)
			return netprobe.Sample{}, nil
		}
		return sample, nil
	}}
	if c.cfg.Rank == 0 {
		s.charts, s.address = []chart{hostChart(c.report.Hosts, "tcp", c.Links, c.survey.seen.LeavesBy)}, c.survey.seen.Reach
	}
	r, err := s.run(ctx, c.group)
	if err != nil {
		return "", err
	}
	c.report.Links = append(r.Links, c.report.Links...)
	told, err := tell(ctx, c.group, conclusion{Findings: r.Findings, Detail: r.Detail})
	c.report.add(told.Findings)
	return "TCP: " + told.Detail, err
}

// lastMoment returns when work must end that could go on, so that the ranks can
// still agree on a report.
func lastMoment(ctx context.Context) time.Time {
	deadline, _ := ctx.Deadline()
	return deadline.Add(-min(time.Until(deadline)/8, 2*time.Second))
}
