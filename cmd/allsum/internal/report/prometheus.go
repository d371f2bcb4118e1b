package report

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Gauges are a report in Prometheus' text format, as node_exporter's textfile
// collector reads it.
type Gauges struct {
	Prefix string // of all their names
	all    []Gauge
}

// A Gauge has one value for each set of labels.
type Gauge struct {
	name, help string
	labels     []string
	samples    map[string]float64
}

// Add returns a new gauge. It is written only if it gets a value.
func (g *Gauges) Add(name, help string, labels ...string) Gauge {
	gauge := Gauge{g.Prefix + name, help, labels, map[string]float64{}}
	g.all = append(g.all, gauge)
	return gauge
}

// networkLabel tells rails apart. It is left out where it is empty, which is the same series.
const networkLabel = "network"

var labelEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// series writes the labels of a series, such as {host="a",over="tcp"}.
func (g Gauge) series(values []string) string {
	if len(g.labels) == 0 {
		return ""
	}
	var pairs []string
	for i, name := range g.labels {
		if name != networkLabel || values[i] != "" {
			pairs = append(pairs, name+`="`+labelEscapes.Replace(Plain(values[i]))+`"`)
		}
	}
	return "{" + strings.Join(pairs, ",") + "}"
}

// Set sets the value of a series, given a text for each of the gauge's labels.
func (g Gauge) Set(value float64, labels ...string) { g.samples[g.series(labels)] = value }

// SetIf sets a series to 1 if the condition holds, and otherwise to 0.
func (g Gauge) SetIf(condition bool, labels ...string) {
	value := 0.0
	if condition {
		value = 1
	}
	g.Set(value, labels...)
}

func (g Gauge) increase(labels ...string) { g.samples[g.series(labels)]++ }

// Write writes all the gauges.
func (g *Gauges) Write(w io.Writer) error {
	var b strings.Builder
	for _, gauge := range g.all {
		if len(gauge.samples) > 0 {
			fmt.Fprintf(&b, "# HELP %[1]s %[2]s\n# TYPE %[1]s gauge\n", gauge.name, gauge.help)
		}
		for _, labels := range slices.Sorted(maps.Keys(gauge.samples)) {
			fmt.Fprintf(&b, "%s%s %.12g\n", gauge.name, labels, gauge.samples[labels])
		}
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// WritePrometheus writes the report as Gauges.
func (r *Report) WritePrometheus(w io.Writer) error {
	g := Gauges{Prefix: "allsum_check_"}
	g.Add("passed", "Whether the check passed.").SetIf(r.Status == Passed)
	g.Add("seconds", "How long the check took.").Set(r.Seconds)
	if !r.Ended.IsZero() {
		g.Add("timestamp_seconds", "When the check ended.").Set(float64(r.Ended.Unix()))
	}
	g.Add("ranks", "Ranks in the job.").Set(float64(r.WorldSize))
	g.Add("hosts", "Hosts in the job.").Set(float64(len(r.Hosts)))
	notTested := g.Add("not_tested", "What the check did not test.", "what")
	for _, what := range r.NotTested {
		notTested.Set(1, what)
	}
	stages := g.Add("stage_passed", "Whether a stage that ran passed.", "stage")
	for _, s := range r.Stages {
		if s.Status != Skipped {
			stages.SetIf(s.Status == Passed, s.Name)
		}
	}
	g.addFindings(r.Findings)
	transports := g.Add("transport_used", "1 for each transport that the data took.", "transport")
	for _, name := range r.Transports {
		transports.Set(1, name)
	}
	r.linkGauges(&g)
	r.healthGauges(&g)
	return g.Write(w)
}

// WritePrometheus writes the report as Gauges.
func (j *Job) WritePrometheus(w io.Writer) error {
	g := Gauges{Prefix: "allsum_job_"}
	g.Add("passed", "Whether the job passed.").SetIf(j.Status == Passed)
	if j.Seconds > 0 {
		g.Add("seconds", "How long the job ran.").Set(j.Seconds)
	}
	if !j.Ended.IsZero() {
		g.Add("timestamp_seconds", "When the job ended.").Set(float64(j.Ended.Unix()))
	}
	g.Add("ranks", "Ranks in the job.").Set(float64(j.WorldSize))
	g.Add("restarts", "How often the ranks were restarted.").Set(float64(j.Restarts))
	g.Add("calls", "Collectives that the job is known to have made.").Set(float64(j.Calls))
	g.Add("calls_compared", "Collectives that were compared between ranks.").Set(float64(j.CallsCompared))
	g.Add("not_seen", "Things that could not be seen, which the other forms name.").Set(float64(len(j.NotSeen)))
	g.addFindings(j.Findings)
	return g.Write(w)
}

func (g *Gauges) addFindings(all []Finding) {
	findings := g.Add("findings", "Findings, by the host at fault.", "host", "id", "severity")
	for _, f := range all {
		if len(f.Hosts) == 0 {
			findings.increase("", f.ID, string(f.Severity))
		}
		for _, host := range f.Hosts {
			findings.increase(host, f.ID, string(f.Severity))
		}
	}
}

func (r *Report) linkGauges(g *Gauges) {
	const bytesPerGbit = 1e9 / 8
	// With more links than 32 hosts have over TCP and NCCL, only slow and lossy ones get series
	// of their own. The links of further networks are counted apart, so that they displace no others.
	const maxLinkSeries = 2 * 32 * 31
	further := count(r.Links, func(l Link) bool { return l.Network != "" })
	groups := []string{"over", "between", networkLabel}
	ends := []string{"from", "to", "over", "gpus", networkLabel}
	measured := g.Add("links", "Links that were measured.", groups...)
	slow := g.Add("slow_links", "Links that a finding calls slow.", groups...)
	lossy := g.Add("lossy_links", "Links that a finding calls lossy.", groups...)
	typical := g.Add("median_bytes_per_second", "The median rate of the links.", groups...)
	hosts := g.Add("host_bytes_per_second", "The median rate of a host's links to other hosts.", "host", "over", "direction", networkLabel)
	rate := g.Add("link_bytes_per_second", "The rate of a link.", ends...)
	rtt := g.Add("link_rtt_seconds", "The round trip of a link.", ends...)
	loss := g.Add("link_loss_ratio", "The fraction of its packets that a link lost.", ends...)
	for _, group := range r.linkGroups() {
		kind := []string{group.over, group.between(), group.network}
		measured.Set(float64(len(group.links)), kind...)
		slow.Set(float64(group.slow()), kind...)
		if group.countedLosses() {
			lossy.Set(float64(group.lossy()), kind...)
		}
		typical.Set(group.median*bytesPerGbit, kind...)
		if !group.inHost {
			for host, gbit := range group.mediansBy(group.sender) {
				hosts.Set(gbit*bytesPerGbit, host, group.over, "send", group.network)
			}
			for host, gbit := range group.mediansBy(group.receiver) {
				hosts.Set(gbit*bytesPerGbit, host, group.over, "receive", group.network)
			}
		}
		series := further
		if group.network == "" {
			series = len(r.Links) - further
		}
		for _, l := range group.links {
			if series > maxLinkSeries && !l.isEvidence() {
				continue
			}
			labels := []string{l.From, l.To, l.Over, "", l.Network}
			if group.inHost {
				labels[3] = strconv.Itoa(l.GPUs[0]) + ">" + strconv.Itoa(l.GPUs[1])
			}
			rate.Set(l.GbitPerS*bytesPerGbit, labels...)
			rtt.Set(l.RTTMicro/1e6, labels...)
			if l.Loss != nil {
				loss.Set(*l.Loss, labels...)
			}
		}
	}
}
