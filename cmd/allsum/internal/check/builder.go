package check

import (
	"fmt"
	"slices"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

const (
	stageJoin  = "join"
	stageNet   = "net"
	stageHosts = "hosts"
	stageData  = "data"
	stageGPU   = "gpu"
	stageLinks = "links"
	stageFacts = "facts"
)

// unfinished is the detail of a stage that a failure cut short.
const unfinished = "did not finish"

// A reportBuilder turns what the ranks have shared into a report. It does no I/O.
type reportBuilder struct {
	report.Report
	hostOf   []int          // by rank, an index into Hosts
	agreed   bool           // all ranks mean to run the same check
	required []Requirements // each rank's
	strict   bool           // some rank asks for it
	gpus     int            // distinct ones in use
	gpuUses  []gpuUse       // by host
	gpuLinks linkReport     // until the stage of links
}

func newReportBuilder(opts Options, size int) *reportBuilder {
	b := &reportBuilder{strict: opts.Strict, Report: report.Report{
		Schema: report.Schema, Backend: CPU, WorldSize: size, TensorElements: opts.Elements, StartedBy: opts.StartedBy,
	}}
	if opts.Backend == NCCL {
		b.Backend = NCCL
	}
	for _, name := range []string{stageJoin, stageNet, stageHosts, stageData, stageGPU, stageLinks, stageFacts} {
		b.Stages = append(b.Stages, report.Stage{Name: name, Status: report.Skipped, Detail: "not reached"})
	}
	return b
}

func (b *reportBuilder) stage(name string) *report.Stage {
	return &b.Stages[slices.IndexFunc(b.Stages, func(s report.Stage) bool { return s.Name == name })]
}

// find adds a finding, unless it is there.
func (b *reportBuilder) find(id string, culprits []int, headline, message string) {
	if slices.ContainsFunc(b.Findings, func(f report.Finding) bool { return f.ID == id && f.Message == message }) {
		return
	}
	f := report.Finding{ID: id, Severity: report.Error, Ranks: lists.Distinct(culprits), Summary: headline, Message: message, Fix: fixes[id]}
	if id == singleRank || id == gpuStub {
		f.Severity = report.Warning
	}
	f.Hosts = b.hostNames(b.hostsOf(f.Ranks))
	b.Findings = append(b.Findings, f)
}

// add adds the findings of rules, which know only hosts.
func (b *reportBuilder) add(findings []report.Finding) {
	ranksOf := map[string][]int{}
	for _, h := range b.Hosts {
		ranksOf[h.Name] = h.Ranks
	}
	for _, f := range findings {
		for _, name := range f.Hosts {
			f.Ranks = append(f.Ranks, ranksOf[name]...)
		}
		f.Ranks = lists.Distinct(f.Ranks)
		b.Findings = append(b.Findings, f)
	}
}

// failsSince reports whether any but the first n findings is an error.
func (b *reportBuilder) failsSince(n int) bool {
	return slices.ContainsFunc(b.Findings[n:], func(f report.Finding) bool { return f.Severity == report.Error })
}

// hostsOf returns the numbers of the hosts of ranks, as far as they are known.
func (b *reportBuilder) hostsOf(ranks []int) []int {
	var hosts []int
	for _, rank := range ranks {
		if rank >= 0 && rank < len(b.hostOf) {
			hosts = append(hosts, b.hostOf[rank])
		}
	}
	return lists.Distinct(hosts)
}

func (b *reportBuilder) hostNames(hosts []int) []string {
	var names []string
	for _, host := range hosts {
		names = append(names, b.Hosts[host].Name)
	}
	return names
}

// finish returns the report, with the worst finding first.
func (b *reportBuilder) finish(took time.Duration) *report.Report {
	r := b.Report
	r.Status, r.Seconds, r.NotTested = report.Passed, seconds(took), b.gaps()
	if b.failsSince(0) || b.strict && len(b.Findings) > 0 {
		r.Status = report.Failed
	}
	r.Findings = slices.SortedStableFunc(slices.Values(b.Findings), func(x, y report.Finding) int { return y.ExitCode() - x.ExitCode() })
	switch {
	case len(r.Findings) > 0:
		r.Summary = r.Findings[0].Summary
	case len(b.Hosts) == 1:
		r.Summary = "all collectives are right, on one host only"
	default:
		r.Summary = fmt.Sprintf("all collectives are right, across %d hosts", len(b.Hosts))
	}
	return &r
}

// gaps lists what a reader might think was tested, and was not.
func (b *reportBuilder) gaps() []string {
	var gaps []string
	gap := func(missing bool, what string) {
		if missing {
			gaps = append(gaps, what)
		}
	}
	gap(b.stage(stageData).Status == report.Skipped, "collectives")
	gap(len(b.Hosts) == 1, "the network between hosts")
	gap(b.gpus == 0, "GPUs")
	gap(b.gpus == 1, "links between GPUs")
	gap(!b.uses("rdma"), "RDMA")
	gap(b.stage(stageLinks).Status == report.Skipped, "the speed of links")
	return gaps
}
