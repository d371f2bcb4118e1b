package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/check/rules"
	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

var gpuIdle = findingKind{
	id: "gpu.idle", severity: report.Warning,
	fix: "give each rank a GPU of its own: check CUDA_VISIBLE_DEVICES, and the launcher's binding of GPUs",
}

// hostFacts is what a host's first rank sends to rank 0, once the tests have run.
type hostFacts struct {
	Facts         hostinfo.Host     // from the start of the check
	CountersAfter hostinfo.Counters // the error counters at its end
}

// startCollectingFacts collects this host's facts in the background, since GPUs can
// take seconds to answer. It reuses those that the network probe has read.
func (c *checker) startCollectingFacts(ctx context.Context) {
	c.facts = make(chan hostinfo.Host, 1)
	go func() {
		defer close(c.facts)
		opts := hostinfo.Options{Library: c.Library, NoGPUs: c.Backend == CPU}
		if c.probe == nil {
			c.facts <- hostinfo.Collect(ctx, opts)
			return
		}
		select {
		case partial := <-c.probe.partial:
			c.facts <- partial.Finish(ctx, opts)
		case <-ctx.Done():
		}
	}()
}

// runFacts has rank 0 judge each host's facts, and compare the hosts.
func runFacts(ctx context.Context, c *checker) (string, error) {
	var mine *hostFacts
	if c.facts != nil {
		mine = &hostFacts{Facts: <-c.facts}
		mine.CountersAfter = mine.Facts.CountersNow()
	}
	all, err := gather(ctx, c.group, mine)
	if err != nil {
		return "", err
	}
	var findings []report.Finding
	if c.cfg.Rank == 0 {
		findings = c.report.judgeFacts(all)
	}
	findings, err = broadcast(ctx, c.group, findings)
	if err != nil {
		return "", err
	}
	if len(findings) == 0 {
		return "nothing odd in the hosts' facts", nil
	}
	c.report.addForHosts(findings)
	return report.Count(len(findings), "finding") + " in the hosts' facts", nil
}

// judgeFacts takes an entry for each rank. It puts the facts into the report, and
// returns the findings in them.
func (b *reportBuilder) judgeFacts(all []*hostFacts) []report.Finding {
	countersAfter := make([]hostinfo.Counters, len(b.Hosts))
	for i, host := range b.Hosts {
		if h := all[host.Ranks[0]]; h != nil {
			b.Hosts[i].Facts = &h.Facts
			countersAfter[i] = h.CountersAfter
		}
	}
	return slices.Concat(
		b.idleGPUs(),
		rules.Hosts(b.Hosts, b.Backend != CPU),
		rules.Counters(b.Hosts, countersAfter),
		rules.Transport(b.Hosts, b.Transports, lists.Distinct(b.requiredTransports)),
		rules.SlowPaths(b.Hosts, b.gpu.paths),
	)
}

// idleGPUs warns of hosts where ranks share a GPU while another GPU has no rank. It
// needs the facts, because those also list the GPUs that CUDA_VISIBLE_DEVICES hides.
func (b *reportBuilder) idleGPUs() []report.Finding {
	var hosts []string
	var example string
	for i, use := range b.gpu.useByHost {
		host := b.Hosts[i]
		present := use.visible
		if host.Facts != nil {
			present = max(present, len(host.Facts.GPUs))
		}
		if use.used < len(host.Ranks) && use.used < present {
			hosts = append(hosts, host.Name)
			example = cmp.Or(example, fmt.Sprintf("on %s, %d ranks use %d of %d GPUs", host.Name, len(host.Ranks), use.used, present))
		}
	}
	if hosts == nil {
		return nil
	}
	f := gpuIdle.finding("ranks share a GPU while another is idle", example)
	f.Hosts = hosts
	return []report.Finding{f}
}
