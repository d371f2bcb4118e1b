package check

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/check/rules"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

// A reportBuilder turns what the ranks have exchanged into a report. It does no
// I/O. Its methods that judge a stage's results are in that stage's file.
type reportBuilder struct {
	report.Report
	hostOf             []int          // for each rank, an index into Hosts
	sameFlags          bool           // the ranks are known to run the same check
	required           []Requirements // each rank's
	requiredTransports []string       // by any rank
	strict             bool           // some rank has --strict
	loadsGPUs          bool           // with --gpu-health, which does not go with --backend cpu
	rdma               rules.RDMAVerdict
	gpu                gpuSummary
	factsNotTested     []string
}

func newReportBuilder(opts Options, size int) *reportBuilder {
	b := &reportBuilder{strict: opts.Strict, loadsGPUs: opts.GPUHealth, Report: report.Report{
		Schema: report.Schema, Backend: CPU, WorldSize: size, TensorElements: opts.Elements, StartedBy: opts.StartedBy,
	}}
	if opts.Backend == NCCL {
		b.Backend = NCCL
	}
	for _, s := range stages {
		b.Stages = append(b.Stages, report.Stage{Name: s.name, Status: report.Skipped, Detail: notReached})
	}
	return b
}

// clone returns a copy that can be added to. It shares the hosts.
func (b *reportBuilder) clone() *reportBuilder {
	c := *b
	c.Stages = slices.Clone(b.Stages)
	c.Findings = slices.Clone(b.Findings)
	c.NotTested = slices.Clone(b.NotTested)
	return &c
}

// stage returns a stage's entry in the report.
func (b *reportBuilder) stage(name string) *report.Stage {
	return &b.Stages[slices.IndexFunc(b.Stages, func(s report.Stage) bool { return s.Name == name })]
}

// A findingKind is what all findings with one id have in common. Programs rely on
// the ids, so none ever changes.
type findingKind struct {
	id       string
	severity report.Severity // report.Error if empty
	fix      string
}

// finding returns a finding of this kind that blames nobody yet.
func (k findingKind) finding(summary, message string) report.Finding {
	return report.Finding{ID: k.id, Severity: cmp.Or(k.severity, report.Error), Summary: summary, Message: message, Fix: k.fix}
}

// add adds a finding that blames some ranks, or none, and their hosts. It does
// nothing if the report has the same finding already.
func (b *reportBuilder) add(f report.Finding, culprits ...int) {
	if slices.ContainsFunc(b.Findings, func(old report.Finding) bool { return old.ID == f.ID && old.Message == f.Message }) {
		return
	}
	f.Ranks = lists.Distinct(culprits)
	if hosts := b.hostsOf(culprits); len(hosts) > 0 {
		f.Hosts = b.hostNames(hosts)
	}
	b.Findings = append(b.Findings, f)
}

// addForHosts adds findings that blame hosts, as those of package rules do. They
// also get the ranks of those hosts.
func (b *reportBuilder) addForHosts(findings []report.Finding) {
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

func hasError(findings []report.Finding) bool {
	return slices.ContainsFunc(findings, func(f report.Finding) bool { return f.Severity == report.Error })
}

func (b *reportBuilder) host(rank int) report.Host { return b.Hosts[b.hostOf[rank]] }

// hostsOf returns the indexes of the hosts of some ranks, as far as they are known.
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

// withoutFacts returns a copy of some hosts that is small enough to send.
func withoutFacts(hosts []report.Host) []report.Host {
	hosts = slices.Clone(hosts)
	for i := range hosts {
		hosts[i].Facts = nil
	}
	return hosts
}

// finish returns the report, with the worst finding first.
func (b *reportBuilder) finish(took time.Duration) *report.Report {
	r := b.Report
	r.Seconds = seconds(took)
	r.Status = report.Passed
	if hasError(b.Findings) || b.strict && len(b.Findings) > 0 {
		r.Status = report.Failed
	}
	for _, s := range stages {
		if s.notTested != nil {
			ran := b.stage(s.name)
			r.NotTested = append(r.NotTested, s.notTested(b, ran.Status == report.Skipped || ran.Detail == unfinished)...)
		}
	}
	r.NotTested = lists.DistinctInOrder(r.NotTested)
	worstFirst := func(x, y report.Finding) int { return y.ExitCode() - x.ExitCode() }
	r.Findings = slices.SortedStableFunc(slices.Values(b.Findings), worstFirst)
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

// seconds returns a duration as a report gives it: rounded to milliseconds.
func seconds(d time.Duration) float64 {
	return float64(d.Round(time.Millisecond).Milliseconds()) / 1000
}
