package report

import (
	"fmt"
	"io"
	"maps"
	"slices"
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

var labelEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// series writes the labels of a series, such as {host="a",over="tcp"}.
func (g Gauge) series(values []string) string {
	if len(g.labels) == 0 {
		return ""
	}
	pairs := make([]string, len(g.labels))
	for i, name := range g.labels {
		pairs[i] = name + `="` + labelEscapes.Replace(Plain(values[i])) + `"`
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
