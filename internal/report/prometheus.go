package report

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
)

var labelEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

func label(name, value string) string {
	return name + `="` + labelEscapes.Replace(strings.ToValidUTF8(value, "?")) + `"`
}

// WritePrometheus writes gauges in the text format, as node_exporter's textfile
// collector reads it.
func (r *Report) WritePrometheus(w io.Writer) error {
	var b strings.Builder
	gauge := func(name, help string, samples map[string]float64) {
		fmt.Fprintf(&b, "# HELP allsum_check_%[1]s %[2]s\n# TYPE allsum_check_%[1]s gauge\n", name, help)
		for _, labels := range slices.Sorted(maps.Keys(samples)) {
			fmt.Fprintf(&b, "allsum_check_%s%s %g\n", name, labels, samples[labels])
		}
	}
	passed := map[Status]float64{Passed: 1}
	stages, findings := map[string]float64{}, map[string]float64{}
	for _, s := range r.Stages {
		if s.Status != Skipped {
			stages["{"+label("stage", s.Name)+"}"] = passed[s.Status]
		}
	}
	for _, f := range r.Findings {
		hosts := f.Hosts
		if len(hosts) == 0 {
			hosts = []string{""}
		}
		for _, host := range hosts {
			findings["{"+label("host", host)+","+label("id", f.ID)+","+label("severity", string(f.Severity))+"}"]++
		}
	}
	gauge("passed", "Whether the check passed.", map[string]float64{"": passed[r.Status]})
	gauge("seconds", "How long the check took.", map[string]float64{"": r.Seconds})
	gauge("ranks", "Ranks in the job.", map[string]float64{"": float64(r.WorldSize)})
	gauge("hosts", "Hosts in the job.", map[string]float64{"": float64(len(r.Hosts))})
	gauge("stage_passed", "Whether a stage that ran passed.", stages)
	gauge("findings", "Findings, by the host at fault.", findings)
	_, err := io.WriteString(w, b.String())
	return err
}
