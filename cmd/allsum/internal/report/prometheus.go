package report

import (
	"io"
	"strconv"
)

// mostLinkSeries is the number of links between 32 hosts, over TCP and NCCL. With
// more than that, only slow links get series of their own.
const mostLinkSeries = 2 * 32 * 31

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
	slow := g.Add("slow_links", "Links on which a finding rests.", "over", "between")
	typical := g.Add("median_bytes_per_second", "The median rate of the links.", "over", "between")
	hosts := g.Add("host_bytes_per_second", "The median rate of a host's links to other hosts.", "host", "over", "direction")
	rate := g.Add("link_bytes_per_second", "The rate of a link.", ends...)
	rtt := g.Add("link_rtt_seconds", "The round trip of a link.", ends...)
	for _, f := range r.fabrics() {
		measured.Set(float64(len(f.links)), f.over, f.between())
		slow.Set(float64(f.slow()), f.over, f.between())
		typical.Set(f.median*bytesPerGbit, f.over, f.between())
		if !f.inHost {
			for direction, end := range map[string]func(Link) string{"send": f.sender, "receive": f.receiver} {
				for host, gbit := range f.mediansBy(end) {
					hosts.Set(gbit*bytesPerGbit, host, f.over, direction)
				}
			}
		}
		for _, l := range f.links {
			if len(r.Links) > mostLinkSeries && !l.Slow {
				continue
			}
			labels := []string{l.From, l.To, l.Over, ""}
			if f.inHost {
				labels[3] = strconv.Itoa(l.GPUs[0]) + ">" + strconv.Itoa(l.GPUs[1])
			}
			rate.Set(l.GbitPerS*bytesPerGbit, labels...)
			rtt.Set(l.RTTMicro/1e6, labels...)
		}
	}
}
