package check

import (
	"context"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/check/rules"
	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

// health is what a host's first rank knows of it, once the tests have run.
type health struct {
	Facts hostinfo.Host
	After hostinfo.Counters
}

// gatherFacts starts on them, since GPUs can take seconds to answer. A survey
// has begun them.
func (c *run) gatherFacts(ctx context.Context) {
	c.facts = make(chan hostinfo.Host, 1)
	go func() {
		defer close(c.facts)
		opts := hostinfo.Options{Library: c.Library, NoGPUs: c.Backend == CPU}
		if c.survey == nil {
			c.facts <- hostinfo.Collect(ctx, opts)
			return
		}
		select {
		case draft := <-c.survey.draft:
			c.facts <- draft.Finish(ctx, opts)
		case <-ctx.Done():
		}
	}()
}

// health has rank 0 judge and compare the hosts.
func (c *run) health(ctx context.Context) (string, error) {
	var mine *health
	if c.facts != nil {
		mine = &health{Facts: <-c.facts, After: hostinfo.ReadCounters()}
	}
	all, err := collect(ctx, c.group, mine)
	if err != nil {
		return "", err
	}
	var found []report.Finding
	if c.cfg.Rank == 0 {
		found = c.report.health(all)
	}
	if found, err = tell(ctx, c.group, found); err != nil {
		return "", err
	}
	if c.report.add(found); len(found) > 0 {
		return report.Count(len(found), "finding") + " in the hosts' facts", nil
	}
	return "nothing odd in the hosts' facts", nil
}

func (b *reportBuilder) health(all []*health) []report.Finding {
	after := make([]hostinfo.Counters, len(b.Hosts))
	for i, host := range b.Hosts {
		if h := all[host.Ranks[0]]; h != nil {
			b.Hosts[i].Facts, after[i] = &h.Facts, h.After
		}
	}
	var required []string
	for _, r := range b.required {
		required = append(required, r.Transports...)
	}
	return slices.Concat(b.idleGPUs(), rules.Hosts(b.Hosts, b.Backend != CPU), rules.Counters(b.Hosts, after), rules.Transport(b.Hosts, b.Transports, lists.Distinct(required)))
}
