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

// rankFacts is what a rank sends to rank 0.
type rankFacts struct {
	// A host's first rank has these.
	Host          *hostinfo.Host    `json:",omitempty"` // from the start of the check
	CountersAfter hostinfo.Counters `json:",omitempty"` // the error counters at its end

	// Another rank has these if the first cannot see all of the host's GPUs.
	GPUs []hostinfo.GPU `json:",omitempty"`
}

// A factsVerdict is what rank 0 concludes from all ranks' facts.
type factsVerdict struct {
	Findings   []report.Finding
	NotChecked []string // what the facts lack
	UnusedGPUs []string // one item for the list of what was not tested, or none
}

// startCollectingFacts collects this host's facts in the background, since GPUs can
// take seconds to answer. It reuses those that a probe has read, unless that is nil.
func (c *checker) startCollectingFacts(ctx context.Context, probe *networkProbe) {
	facts := make(chan hostinfo.Host, 1)
	c.facts = facts
	go func() {
		defer close(facts)
		opts := hostinfo.Options{Library: c.Library, NoGPUs: c.Backend == CPU}
		if probe == nil {
			facts <- hostinfo.Collect(ctx, opts)
			return
		}
		select {
		case partial := <-probe.partial:
			facts <- partial.Finish(ctx, opts)
		case <-ctx.Done():
		}
	}()
}

// awaitFacts sets c.ownFacts, unless that is done. All ranks call it together.
func (c *checker) awaitFacts(ctx context.Context) error {
	if c.ownFacts != nil {
		return nil
	}
	c.ownFacts = new(rankFacts)
	seesOnlySome := false
	if c.facts != nil {
		h := <-c.facts
		c.ownFacts.Host = &h
		seesOnlySome = len(h.GPUs) > 0 && len(h.GPUs) < h.GPUsOnBus
	}
	if c.report.Backend == CPU {
		return nil
	}
	// A cgroup may show each rank only its own GPU, as under Slurm's --gpus-per-task.
	all, err := allGather(ctx, c.group, seesOnlySome)
	if err == nil && c.facts == nil && all[c.report.host(c.cfg.Rank).Ranks[0]] {
		c.ownFacts.GPUs = hostinfo.CollectGPUs(ctx)
	}
	return err
}

// gatherFacts puts the hosts' facts into rank 0's report, for a stage that cannot wait for the
// facts stage. All ranks call it together.
func (c *checker) gatherFacts(ctx context.Context) error {
	if c.ownFacts != nil { // an earlier stage has gathered them
		return nil
	}
	if err := c.awaitFacts(ctx); err != nil {
		return err
	}
	all, err := gather(ctx, c.group, *c.ownFacts)
	if err == nil && c.cfg.Rank == 0 {
		c.report.setFacts(all)
	}
	return err
}

// runFacts has rank 0 judge each host's facts, and compare the hosts.
func runFacts(ctx context.Context, c *checker) (string, error) {
	if err := c.awaitFacts(ctx); err != nil {
		return "", err
	}
	if h := c.ownFacts.Host; h != nil {
		c.ownFacts.CountersAfter = h.CountersNow()
		if slices.ContainsFunc(h.GPUs, mayStillWake) {
			h.MergeGPUs(hostinfo.CollectGPUs(ctx)) // the tests have woken them
		}
	}
	all, err := gather(ctx, c.group, *c.ownFacts)
	if err != nil {
		return "", err
	}
	var verdict factsVerdict
	if c.cfg.Rank == 0 {
		verdict = c.report.judgeFacts(all)
		verdict.Findings = append(verdict.Findings, c.report.ownChoices(ctx)...)
	}
	verdict, err = broadcast(ctx, c.group, verdict)
	if err != nil {
		return "", err
	}
	verdict.Findings = slices.DeleteFunc(verdict.Findings, c.report.foundByTrying)
	c.report.addForHosts(verdict.Findings)
	c.report.factsNotTested = slices.Concat(verdict.UnusedGPUs, verdict.NotChecked)
	incomplete := ""
	if len(verdict.NotChecked) > 0 {
		incomplete = "; some were not checked"
	}
	if len(verdict.Findings) == 0 && incomplete == "" {
		return "nothing odd in the hosts' facts", nil
	}
	return report.Count(len(verdict.Findings), "finding") + " in the hosts' facts" + incomplete, nil
}

func factsNotTested(b *reportBuilder, skipped bool) []string {
	if skipped {
		return []string{"the hosts' settings"}
	}
	return b.factsNotTested
}

// mayStillWake reports whether what is odd about a GPU may only show that it was asleep, or starting.
func mayStillWake(g hostinfo.GPU) bool { return g.PCIeIdle || g.Fabric != nil && g.Fabric.Error != "" }

// setFacts takes an entry for each rank, and puts the facts into the report.
func (b *reportBuilder) setFacts(all []rankFacts) {
	for i, host := range b.Hosts {
		facts := cmp.Or(all[host.Ranks[0]].Host, new(hostinfo.Host))
		var others []hostinfo.GPU
		for _, rank := range host.Ranks[1:] {
			others = append(others, all[rank].GPUs...)
		}
		if len(others) > 0 {
			facts.MergeGPUs(others)
		}
		b.Hosts[i].Facts = facts
	}
}

// judgeFacts is setFacts, and returns the verdict on the facts.
func (b *reportBuilder) judgeFacts(all []rankFacts) factsVerdict {
	b.setFacts(all)
	countersAfter := make([]hostinfo.Counters, len(b.Hosts))
	for i, host := range b.Hosts {
		countersAfter[i] = all[host.Ranks[0]].CountersAfter
	}
	return factsVerdict{
		Findings: slices.Concat(
			b.idleGPUs(),
			rules.Hosts(b.Hosts, b.Backend != CPU),
			rules.Counters(b.Hosts, countersAfter),
			rules.Transport(b.Hosts, b.Transports, lists.Distinct(b.requiredTransports)),
			rules.SlowPaths(b.Hosts, b.gpu.paths),
		),
		NotChecked: rules.NotChecked(b.Hosts, b.Backend != CPU),
		UnusedGPUs: b.unusedGPUs(),
	}
}

// gpusPresent returns how many GPUs the job could use on a host. It needs the facts,
// because those also list the GPUs that CUDA_VISIBLE_DEVICES hides.
func (b *reportBuilder) gpusPresent(host int) int {
	present := b.gpu.useByHost[host].visible
	if facts := b.Hosts[host].Facts; facts != nil {
		present = max(present, len(facts.GPUs))
	}
	return present
}

// unusedGPUs says how many GPUs had no rank, and where.
func (b *reportBuilder) unusedGPUs() []string {
	var hosts []string
	unused := 0
	for i, use := range b.gpu.useByHost {
		if n := b.gpusPresent(i) - use.used; n > 0 {
			unused += n
			hosts = append(hosts, b.Hosts[i].Name)
		}
	}
	if unused == 0 {
		return nil
	}
	return []string{rules.OnHosts(report.Count(unused, "GPU")+" that no rank used", hosts)}
}

// idleGPUs warns of hosts where ranks share a GPU while another GPU has no rank.
func (b *reportBuilder) idleGPUs() []report.Finding {
	var hosts []string
	var example string
	for i, use := range b.gpu.useByHost {
		host := b.Hosts[i]
		present := b.gpusPresent(i)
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
