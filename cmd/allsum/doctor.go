package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/allsum-go/allsum/cmd/allsum/internal/check/rules"
	"github.com/allsum-go/allsum/cmd/allsum/internal/cli"
	"github.com/allsum-go/allsum/cmd/allsum/internal/cli/terminal"
	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report/redact"
)

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor [flags]",
		Short: "Show this host's GPUs, libraries, interfaces, RDMA ports and limits",
		Long: `Show this host's GPUs, libraries, interfaces, RDMA ports and limits, and what is wrong with them.

It needs no root, and of the network only looks up the host's own name, and that in NCCL_COMM_ID.
Run it where the job runs: in its container, with its variables.

Exit codes: 0 passed, 1 failed, 2 no usable GPU, 64 a bad flag.`,
		Example: `  allsum doctor
  srun -N 4 --ntasks-per-node 1 --gpus-per-node 8 allsum doctor --json`,
		Args:                  noArguments,
		DisableFlagsInUseLine: true,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	library := flags.String("nccl-lib", "", "NCCL's `file`, instead of searching for it")
	flags.String("timeout-seconds", "", "`seconds` that drivers have to answer (default 40)")
	strict := flags.Bool("strict", false, "fail on warnings too")
	asJSON := flags.Bool("json", false, "print one JSON object")
	redacted := flags.Bool("redact", false, "replace names, addresses and paths, for pasting in public")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		given := cli.Reader{Flags: flags}
		timeout := given.Timeout()
		if given.Err != nil {
			return given.Err
		}
		d := diagnose(cmd.Context(), hostinfo.Options{Library: *library, Timeout: timeout}, *strict)
		adviseExclusion(d.Findings, flags)
		if *redacted {
			d = redact.Value(redact.Here(), d)
		}
		write := d.writeText
		if *asJSON {
			write = d.writeJSON
		}
		if err := write(cmd.OutOrStdout()); err != nil {
			return err
		}
		return exitCode(d.asReport().ExitCode())
	}
	return cmd
}

// A diagnosis is a host's facts, and what is wrong with them. Its JSON keys mean
// the same as in the report of a check.
type diagnosis struct {
	Schema   int              `json:"schema"`
	Status   report.Status    `json:"status"`
	Summary  string           `json:"summary"`
	Findings []report.Finding `json:"findings"`
	Facts    *hostinfo.Host   `json:"facts"`
	Choices  netprobe.Choices `json:"address_choices"`
}

// diagnose collects this host's facts and judges them. If strict, warnings fail too.
func diagnose(ctx context.Context, opts hostinfo.Options, strict bool) *diagnosis {
	host := hostinfo.Collect(ctx, opts)
	prediction := netprobe.Predict(ctx, &host)
	d := &diagnosis{
		Schema: report.Schema, Status: report.Passed, Summary: "no fault found on " + host.Name,
		Findings: []report.Finding{}, Facts: &host, Choices: prediction.Choices,
	}
	for _, f := range append(rules.SingleHost(&host), rules.OwnChoices(&host, prediction, max(len(host.GPUs), 1))...) {
		f.Ranks = []int{}
		d.Findings = append(d.Findings, f)
	}
	if len(d.Findings) > 0 {
		worst := d.Findings[0]
		d.Summary = worst.Summary
		if strict || worst.Severity == report.Error {
			d.Status = report.Failed
		}
	}
	return d
}

func (d *diagnosis) asReport() *report.Report {
	return &report.Report{Status: d.Status, Summary: d.Summary, Findings: d.Findings}
}

func (d *diagnosis) writeJSON(w io.Writer) error { return json.NewEncoder(w).Encode(d) }

// writeText writes the verdict, the findings and the facts. It shortens nothing.
func (d *diagnosis) writeText(w io.Writer) error {
	var b strings.Builder
	b.WriteString(d.asReport().Headline() + "\n")
	for _, f := range d.Findings {
		fmt.Fprintf(&b, "\n%-7s  %s\n", f.Severity, f.ID)
		report.WrapWhole(&b, "  seen   ", f.Message)
		report.WrapWhole(&b, "  fix    ", f.Fix)
	}
	b.WriteString("\n")
	fullName := cmp.Or(d.Choices.FullName, "unknown, as a lookup got no answer")
	rows := d.Facts.Rows() // and the addresses that each program would give to other hosts
	for _, c := range d.Choices.AllNCCL() {
		rows = append(rows, hostinfo.Row{Topic: "would use", Text: c.Library("NCCL") + ": " + c.String()})
	}
	for _, c := range d.Choices.AllGloo() {
		rows = append(rows, hostinfo.Row{Topic: "would use", Text: "Gloo: " + c.String()})
	}
	rows = append(rows, hostinfo.Row{Topic: "would use", Text: "torchrun's c10d rendezvous: " + fullName})
	lastTopic := ""
	for _, row := range rows {
		label := row.Topic
		if label == lastTopic {
			label = ""
		}
		report.WrapWhole(&b, fmt.Sprintf("%-13s", label), row.Text)
		lastTopic = row.Topic
	}
	return terminal.Print(w, b.String())
}
