// Package doctor is what allsum doctor does: it examines one host, and writes
// its facts and findings.
package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/check/rules"
	"github.com/allsum-go/allsum/cmd/allsum/internal/cli/terminal"
	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// A Diagnosis is a host's facts, and what is wrong with them. Its keys are
// those of a check's report.
type Diagnosis struct {
	Schema   int              `json:"schema"`
	Status   report.Status    `json:"status"`
	Summary  string           `json:"summary"`
	Findings []report.Finding `json:"findings"`
	Facts    *hostinfo.Host   `json:"facts"`
	Choices  netprobe.Choices `json:"address_choices"`
}

// Examine collects this host's facts and judges them. If strict, warnings fail.
func Examine(ctx context.Context, opts hostinfo.Options, strict bool) *Diagnosis {
	host := hostinfo.Collect(ctx, opts)
	d := &Diagnosis{Schema: report.Schema, Status: report.Passed, Summary: "no fault found on " + host.Name, Findings: []report.Finding{}, Facts: &host}
	d.Choices = netprobe.Predict(ctx, &host)
	for _, f := range rules.Alone(&host) {
		f.Ranks = []int{}
		d.Findings = append(d.Findings, f)
	}
	if len(d.Findings) > 0 {
		worst := d.Findings[0]
		if d.Summary = worst.Summary; strict || worst.Severity == report.Error {
			d.Status = report.Failed
		}
	}
	return d
}

func (d *Diagnosis) asReport() *report.Report {
	return &report.Report{Status: d.Status, Summary: d.Summary, Findings: d.Findings}
}

// ExitCode returns what the command exits with.
func (d *Diagnosis) ExitCode() int { return d.asReport().ExitCode() }

// WriteJSON writes the diagnosis as one object, on one line.
func (d *Diagnosis) WriteJSON(w io.Writer) error { return json.NewEncoder(w).Encode(d) }

// WriteText writes the verdict, the findings and the facts, and cuts nothing.
func (d *Diagnosis) WriteText(w io.Writer) error {
	var b strings.Builder
	b.WriteString(d.asReport().Headline() + "\n")
	for _, f := range d.Findings {
		fmt.Fprintf(&b, "\n%-7s  %s\n", f.Severity, f.ID)
		report.WrapWhole(&b, "  seen   ", f.Message)
		report.WrapWhole(&b, "  fix    ", f.Fix)
	}
	b.WriteString("\n")
	last := ""
	for _, row := range append(d.Facts.Rows(), d.choices()...) {
		label := row.Topic
		if label == last {
			label = ""
		}
		report.WrapWhole(&b, fmt.Sprintf("%-13s", label), row.Text)
		last = row.Topic
	}
	return terminal.Print(w, b.String())
}

// choices says at which address each program would expect other hosts.
func (d *Diagnosis) choices() []hostinfo.Row {
	const topic = "would use"
	return []hostinfo.Row{
		{Topic: topic, Text: "NCCL: " + d.Choices.NCCL.String()},
		{Topic: topic, Text: "Gloo: " + d.Choices.Gloo.String()},
		{Topic: topic, Text: "torchrun's c10d rendezvous: " + cmp.Or(d.Choices.FullName, "unknown, as a lookup got no answer")},
	}
}
