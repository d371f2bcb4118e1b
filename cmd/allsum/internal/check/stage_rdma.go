package check

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/check/rules"
	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe/rdma"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

// whyNoRDMA says why no host has a port to try. It returns "" if some host has one.
func whyNoRDMA(hosts []report.Host) string {
	var reasons []string
	for _, h := range hosts {
		reasons = append(reasons, rules.WhyNoRDMA(h.Facts))
	}
	if slices.Contains(reasons, "") {
		return ""
	}
	return strings.Join(lists.Distinct(reasons), "; ")
}

func skipRDMA(c *checker) string {
	switch {
	case len(c.report.Hosts) == 1:
		return "one host only"
	case c.stopped():
		return notReached
	}
	return c.probe.summary.WhyNoRDMA
}

func rdmaNotTested(b *reportBuilder, _ bool) []string { return b.rdma.NotTested }

// runRDMA makes verified RDMA writes between the hosts. Rank 0 decides which, and judges them.
// The stage gets half of the time that is left.
func runRDMA(ctx context.Context, c *checker) (string, error) {
	if err := c.gatherFacts(ctx); err != nil { // NCCL's version decides which GID it takes
		return "", err
	}
	end := workDeadline(ctx)
	var verdict rules.RDMAVerdict
	err := c.withAgents(ctx, end.Add(-time.Until(end)/2), func(ask rdma.AskFunc) (err error) {
		var facts []*hostinfo.Host
		for _, h := range c.report.Hosts {
			facts = append(facts, h.Facts)
		}
		if c.rdmaSurvey, err = rdma.Explore(facts, ask); err != nil {
			return err
		}
		if c.Duration > 0 && c.firstSurvey == nil {
			c.firstSurvey = c.rdmaSurvey
		}
		opts := rules.RDMAOptions{Required: slices.Contains(c.report.requiredTransports, "rdma"), First: c.firstSurvey}
		verdict = rules.RDMA(c.report.Hosts, c.rdmaSurvey, opts)
		return nil
	})
	if err != nil {
		return "", err
	}
	if c.report.rdma, err = broadcast(ctx, c.group, verdict); err != nil {
		return "", err
	}
	c.report.addForHosts(c.report.rdma.Findings)
	if !c.report.rdma.Tried {
		err = errSkipped
	}
	return c.report.rdma.Detail, err
}

// foundByTrying reports whether the rdma stage has already found what the facts predict.
func (b *reportBuilder) foundByTrying(predicted report.Finding) bool {
	return slices.ContainsFunc(b.rdma.Findings, func(found report.Finding) bool {
		namesMore := slices.ContainsFunc(predicted.Hosts, func(host string) bool { return !slices.Contains(found.Hosts, host) })
		return found.ID == predicted.ID && !namesMore
	})
}
