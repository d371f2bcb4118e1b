package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/allsum-go/allsum/cmd/allsum/internal/bench"
	"github.com/allsum-go/allsum/cmd/allsum/internal/cli"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report/redact"
)

func newReportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report FILE [NEWER] [flags]",
		Short: "Render a saved report again, or compare two",
		Long: `Render the JSON of allsum check, bench, run or explain again, or show what changed
from one check or bench to a newer one.

A file can be -, for stdin.

Exit codes: 0 done, 1 a regression, an error that was not tested again, or a write that failed,
64 a bad flag, path or report.`,
		Example: `  allsum report check.json --out check.html
  allsum report check.json --redact
  allsum report monday.json tuesday.json`,
		DisableFlagsInUseLine: true,
	}
	cmd.Flags().SortFlags = false
	out := cli.AddOut(cmd.Flags(), ".json, .html, .xml (JUnit), .prom, or for a bench .csv")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		switch {
		case len(paths) == 0 || len(paths) > 2:
			return cli.UsageErrorf("name one saved report, or two to compare; got %d", len(paths))
		case slices.Equal(paths, []string{"-", "-"}):
			return cli.UsageErrorf("only one report can come from stdin")
		}
		if err := out.CheckFiles(); err != nil {
			return err
		}
		r, err := openOrCompare(paths, out.Redactor())
		if err != nil {
			return cli.UsageErrorf("%w", err)
		}
		if err := out.CheckNames(r.Forms()); err != nil {
			return err
		}
		saved := out.Save(cmd, r.Forms())
		printed := out.Print(cmd, r)
		c, compared := r.(*report.Comparison)
		if !saved || !printed || compared && c.Status() == report.Failed {
			return exitCode(1)
		}
		return nil
	}
	return cmd
}

// A document is the report of a check, a bench or a job, or a comparison of two.
type document interface {
	cli.Printable
	Forms() report.Forms
}

// openOrCompare returns the report in one file, or what changed from one file to a
// second. Unless the redactor is nil, it redacts both with the same placeholders.
func openOrCompare(paths []string, redactor *redact.Redactor) (document, error) {
	var reports []document
	for _, path := range paths {
		r, err := openReport(path, redactor)
		if err != nil {
			return nil, fmt.Errorf("%q: %w", path, err)
		}
		reports = append(reports, r)
	}
	if len(reports) == 1 {
		return reports[0], nil
	}
	c, err := compareReports(reports[0], reports[1])
	if err != nil {
		return nil, fmt.Errorf("cannot compare %q with %q: %w", paths[0], paths[1], err)
	}
	if redactor != nil {
		paths = redact.Value(redactor, paths)
	}
	c.Older.File, c.Newer.File = paths[0], paths[1]
	return c, nil
}

func openReport(path string, redactor *redact.Redactor) (document, error) {
	file, err := report.Open(path)
	if err != nil {
		return nil, err
	}
	switch file.Kind {
	case report.OfBench:
		r, err := bench.Load(file)
		return redacted(r, err, redactor)
	case report.OfJob:
		r, err := file.Job()
		return redacted(r, err, redactor)
	}
	r, err := file.Check()
	return redacted(r, err, redactor)
}

// redacted returns a report that was loaded without an error, redacted unless the redactor is nil.
func redacted[R interface{ Redact(*redact.Redactor) R }](r R, err error, redactor *redact.Redactor) (R, error) {
	if err == nil && redactor != nil {
		r = r.Redact(redactor)
	}
	return r, err
}

func compareReports(older, newer document) (*report.Comparison, error) {
	_, olderIsJob := older.(*report.Job)
	_, newerIsJob := newer.(*report.Job)
	if olderIsJob || newerIsJob {
		return nil, errors.New("a report of allsum run or explain can only be rendered; compare two checks, or two benches")
	}
	switch older := older.(type) {
	case *report.Report:
		if newer, ok := newer.(*report.Report); ok {
			return report.Compare(older, newer), nil
		}
	case *bench.Report:
		if newer, ok := newer.(*bench.Report); ok {
			return bench.Compare(older, newer)
		}
	}
	return nil, errors.New("one is of a check, and the other of a bench")
}
