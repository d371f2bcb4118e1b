package check

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"time"

	"github.com/allsum-go/allsum/internal/fault"
	"github.com/allsum-go/allsum/internal/probe"
)

// Once the group has failed, the survey is still awaited, since it may tell why:
// until it has had surveyTime, but at most for overtime past the check's deadline.
const surveyTime, overtime = 15 * time.Second, 2500 * time.Millisecond

func (c *run) patience(ctx context.Context, failed error) time.Duration {
	deadline, _ := ctx.Deadline()
	switch f, _ := errors.AsType[*fault.Fault](failed); {
	case errors.Is(ctx.Err(), context.Canceled):
		return 0
	case f != nil && f.Reason == fault.Canceled: // by a signal, or by a rank that has read the conclusion
		return min(overtime, time.Until(deadline)+overtime)
	}
	return min(max(surveyTime-time.Since(c.survey.began), overtime), time.Until(deadline)+overtime)
}

// errBlocked ends a check whose survey has all that is to be said.
var errBlocked = errors.New("the hosts cannot reach each other")

// net awaits the survey. Failed is what has ended the group already, if anything has.
func (c *run) net(ctx context.Context, failed error) (string, error) {
	tick := time.NewTicker(20 * time.Millisecond)
	defer tick.Stop()
	var giveUp <-chan time.Time
	for {
		if failed == nil {
			failed = errors.Join(c.group.Err(), ctx.Err())
		}
		if failed != nil && giveUp == nil {
			giveUp = time.After(c.patience(ctx, failed))
		}
		select {
		case <-tick.C:
		case <-giveUp:
			return "", c.verdict(ctx, failed)
		case <-c.survey.done:
			found := c.survey.conclusion
			for i, h := range c.survey.seen.Hosts {
				c.book.Hosts[i].Facts = h.Facts
			}
			switch c.book.add(found.Findings); {
			case found.Blocked:
				return found.Detail, errBlocked
			case c.survey.err != nil:
				return "", c.verdict(ctx, errors.Join(failed, c.survey.err))
			}
			return found.Detail, nil
		}
	}
}

// verdict prefers the group's account of a failure outside any call: a store
// that is gone, or time that has run out, has a cause which the group can name.
func (c *run) verdict(ctx context.Context, err error) error {
	if c.group == nil {
		return err
	}
	if verdict := barrier(ctx, c.group); verdict != nil {
		return verdict
	}
	return err
}

// links measures TCP between the hosts, and adds what the GPUs' children measured.
func (c *run) links(ctx context.Context) (detail string, err error) {
	c.book.add(c.book.gpuLinks.Findings)
	if c.survey != nil {
		detail, err = c.tcpLinks(ctx)
	}
	return strings.Trim(detail+"; "+c.book.gpuLinks.Detail, "; "), err
}

func (c *run) tcpLinks(ctx context.Context) (string, error) {
	s := sweep{progress: c.progress, until: lastMoment(ctx), measure: func(ctx context.Context, t trial, length time.Duration) (probe.Sample, error) {
		if t.From != c.cfg.Rank {
			return probe.Sample{}, nil // the server receives
		}
		sample, err := probe.Measure(ctx, probe.Target{Job: c.survey.Key, Host: t.Ends.To, Addr: t.Addr}, length)
		if err != nil { // a link that carries nothing is slow, and a host that has died is the group's to name
			c.log.Info("cannot measure a link", "to", t.Addr, "err", err)
			return probe.Sample{}, nil
		}
		return sample, nil
	}}
	if c.cfg.Rank == 0 {
		s.charts = []chart{hostChart(c.book.Hosts, "tcp", c.Links, func(p probe.Pair) string {
			_, by := c.survey.taken(p)
			return by
		})}
		s.address = func(p probe.Pair) netip.AddrPort {
			to, _ := c.survey.taken(p)
			return to
		}
	}
	r, err := s.run(ctx, c.group)
	if err != nil {
		return "", err
	}
	c.book.Links = append(r.Links, c.book.Links...)
	told, err := tell(ctx, c.group, conclusion{Findings: r.Findings, Detail: r.Detail})
	c.book.add(told.Findings)
	return "TCP: " + told.Detail, err
}

// lastMoment returns when work must end that could go on, so that the ranks can
// still agree on a report.
func lastMoment(ctx context.Context) time.Time {
	deadline, _ := ctx.Deadline()
	return deadline.Add(-min(time.Until(deadline)/8, 2*time.Second))
}
