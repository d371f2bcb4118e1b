package check

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/allsum-go/allsum/internal/report"
)

const (
	stageJoin  = "join"
	stageHosts = "hosts"
	stageData  = "data"
	stageGPU   = "gpu"
)

// A book turns what the ranks have shared into a report. It does no I/O.
type book struct {
	report.Report
	hostOf    []int
	agreed    bool           // all ranks mean to run the same check
	required  []Requirements // each rank's
	strict    bool
	gpus      int // distinct ones in use
	headlines []string
}

func newBook(opts Options, size int) *book {
	b := &book{strict: opts.Strict, Report: report.Report{
		Schema: report.Schema, Backend: CPU, WorldSize: size, TensorElements: opts.Elements, StartedBy: opts.StartedBy,
	}}
	if opts.Backend == NCCL {
		b.Backend = NCCL
	}
	for _, name := range []string{stageJoin, stageHosts, stageData, stageGPU} {
		b.Stages = append(b.Stages, report.Stage{Name: name, Status: report.Skipped, Detail: "not reached"})
	}
	return b
}

func (b *book) stage(name string) *report.Stage {
	return &b.Stages[slices.IndexFunc(b.Stages, func(s report.Stage) bool { return s.Name == name })]
}

func (b *book) setStage(s report.Stage) { *b.stage(s.Name) = s }

func (b *book) errors() int {
	n := 0
	for _, f := range b.Findings {
		if f.Severity == report.Error {
			n++
		}
	}
	return n
}

// find adds a finding, unless it is there. The headline is its few words for
// the top of the report.
func (b *book) find(id string, culprits []int, headline, message string) {
	if slices.ContainsFunc(b.Findings, func(f report.Finding) bool { return f.ID == id && f.Message == message }) {
		return
	}
	f := report.Finding{ID: id, Severity: report.Error, Ranks: sorted(culprits), Message: message, Fix: fixes[id]}
	if id == singleRank {
		f.Severity = report.Warning
	}
	for _, host := range b.hostsOf(f.Ranks) {
		f.Hosts = append(f.Hosts, b.Hosts[host].Name)
	}
	b.Findings, b.headlines = append(b.Findings, f), append(b.headlines, headline)
}

func sorted[T cmp.Ordered](s []T) []T { return slices.Compact(slices.Sorted(slices.Values(s))) }

// hostsOf returns the numbers of the hosts of ranks, as far as they are known.
func (b *book) hostsOf(ranks []int) []int {
	var hosts []int
	for _, rank := range ranks {
		if rank >= 0 && rank < len(b.hostOf) {
			hosts = append(hosts, b.hostOf[rank])
		}
	}
	return sorted(hosts)
}

func (b *book) ran(stage string) bool { return b.stage(stage).Status == report.Passed }

// finish completes the report.
func (b *book) finish(took time.Duration) *report.Report {
	if b.ran(stageData) && (b.Backend == CPU || b.ran(stageGPU)) {
		b.requireTransports()
	}
	b.Seconds, b.Status = seconds(took), report.Passed
	b.NotTested = b.gaps()

	// The worst finding leads, and warnings come last.
	order := make([]int, len(b.Findings))
	for i := range order {
		order[i] = i
	}
	weight := func(i int) int {
		if b.Findings[i].Severity == report.Warning {
			return 0
		}
		return (&report.Report{Findings: b.Findings[i : i+1]}).ExitCode()
	}
	slices.SortStableFunc(order, func(i, j int) int { return weight(j) - weight(i) })
	r := b.Report
	r.Findings = nil
	for _, i := range order {
		r.Findings = append(r.Findings, b.Findings[i])
	}
	switch {
	case b.errors() > 0 || b.strict && len(order) > 0:
		r.Status, r.Summary = report.Failed, b.headlines[order[0]]
	case len(order) > 0:
		r.Summary = b.headlines[order[0]]
	case len(b.Hosts) == 1:
		r.Summary = "all collectives are right, on one host only"
	default:
		r.Summary = fmt.Sprintf("all collectives are right, across %d hosts", len(b.Hosts))
	}
	return &r
}

// gaps lists what a reader might think was tested, and was not.
func (b *book) gaps() []string {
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
	gap(true, "the speed of links")
	return gaps
}

// Transports are the names that a requirement can give.
var Transports = []string{"shm", "tcp", "p2p", "rdma"}

// uses reports whether the backend under test took a transport. RDMA counts only
// if NCCL took sockets nowhere.
func (b *book) uses(transport string) bool {
	if b.Backend == CPU {
		return slices.Contains(b.Transports, transport)
	}
	name := map[string]string{"shm": "nccl/shm", "tcp": "nccl/socket", "p2p": "nccl/p2p", "rdma": "nccl/ib"}[transport]
	return slices.Contains(b.Transports, name) && (transport != "rdma" || !b.uses("tcp"))
}

func (b *book) requireTransports() {
	for _, r := range b.required {
		for _, name := range r.Transports {
			if !b.uses(name) {
				b.find(requireTransport, nil, "the required transport "+name+" was not used",
					fmt.Sprintf("--require-transport %s, but the data took %s", name, cmp.Or(strings.Join(b.Transports, ", "), "no transport")))
				b.stage(map[bool]string{true: stageData, false: stageGPU}[b.Backend == CPU]).Status = report.Failed
			}
		}
	}
}
