package report

import (
	"io"
	"strconv"
)

// maxLinkSeries is the number of links between 32 hosts, over TCP and NCCL. With
// more than that, only slow links get series of their own.
const maxLinkSeries = 2 * 32 * 31

const bytesPerGbit = 1e9 / 8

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
	stages := g.Add("stage_passed", "Whether a stage that ran passed.", "stage")
	for _, s := range r.Stages {
		if s.Status != Skipped {
			stages.SetIf(s.Status == Passed, s.Name)
		}
	}
	findings := g.Add("findings", "Findings, by the host at fault.", "host", "id", "severity")
	for _, f := range r.Findings {
		if len(f.Hosts) == 0 {
			findings.increase("", f.ID, string(f.Severity))
		}
		for _, host := range f.Hosts {
			findings.increase(host, f.ID, string(f.Severity))
		}
	}
	transports := g.Add("transport_used", "1 for each transport that the data took.", "transport")
	for _, name := range r.Transports {
		transports.Set(1, name)
	}
	r.linkGauges(&g)
	return g.Write(w)
}

func (r *Report) linkGauges(g *Gauges) {
	ends := []string{"from", "to", "over", "gpus"}
	measured := g.Add("links", "Links that were measured.", "over", "between")
	slow := g.Add("slow_links", "Links that a finding calls slow.", "over", "between")
	typical := g.Add("median_bytes_per_second", "The median rate of the links.", "over", "between")
	hosts := g.Add("host_bytes_per_second", "The median rate of a host's links to other hosts.", "host", "over", "direction")
	rate := g.Add("link_bytes_per_second", "The rate of a link.", ends...)
	rtt := g.Add("link_rtt_seconds", "The round trip of a link.", ends...)
	for _, group := range r.linkGroups() {
		measured.Set(float64(len(group.links)), group.over, group.between())
		slow.Set(float64(group.slow()), group.over, group.between())
		typical.Set(group.median*bytesPerGbit, group.over, group.between())
		if !group.inHost {
			for host, gbit := range group.mediansBy(group.sender) {
				hosts.Set(gbit*bytesPerGbit, host, group.over, "send")
			}
			for host, gbit := range group.mediansBy(group.receiver) {
				hosts.Set(gbit*bytesPerGbit, host, group.over, "receive")
			}
		}
		for _, l := range group.links {
			if len(r.Links) > maxLinkSeries && !l.Slow {
				continue
			}
			labels := []string{l.From, l.To, l.Over, ""}
			if group.inHost {
				labels[3] = strconv.Itoa(l.GPUs[0]) + ">" + strconv.Itoa(l.GPUs[1])
			}
			rate.Set(l.GbitPerS*bytesPerGbit, labels...)
			rtt.Set(l.RTTMicro/1e6, labels...)
		}
	}
}
