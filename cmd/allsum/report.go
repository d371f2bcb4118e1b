package main

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/allsum-go/allsum/internal/bench"
	"github.com/allsum-go/allsum/internal/redact"
	"github.com/allsum-go/allsum/internal/report"
)

func newReportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report FILE [NEWER] [flags]",
		Short: "Render a saved report again, or compare two",
		Long: `Render the JSON of allsum check or allsum bench again, or show what changed from one to a newer one.

A file can be -, for stdin.

Exit codes: 0 done, 1 a regression or a file that could not be written, 64 a bad flag or report.`,
		Example: `  allsum report check.json --out check.html
  allsum report check.json --redact
  allsum report monday.json tuesday.json`,
		DisableFlagsInUseLine: true,
	}
	cmd.Flags().SortFlags = false
	out := addOutFlags(cmd.Flags(), ".json, .html, .xml (JUnit), .prom, or for a bench .csv")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		switch {
		case len(paths) == 0 || len(paths) > 2:
			return usageErrorf("name one saved report, or two to compare; got %d", len(paths))
		case slices.Equal(paths, []string{"-", "-"}):
			return usageErrorf("only one report can come from stdin")
		}
		if err := out.checkFiles(); err != nil {
			return err
		}
		r, code, err := out.document(paths)
		if err != nil {
			return err
		}
		if err := out.checkNames(r.Forms()); err != nil {
			return err
		}
		if saved := out.save(cmd, r.Forms()); !out.print(cmd, r) || !saved {
			return exitCode(1)
		}
		return code
	}
	return cmd
}

// A document is a report that has files too.
type document interface {
	printable
	Forms() report.Forms
}

// document returns the one report, or the comparison of the two.
func (f *outFlags) document(paths []string) (document, exitCode, error) {
	var names *redact.Redactor // one for both, so that a host keeps its stand-in
	if f.redact {
		names = redact.Here()
	}
	var checks []*report.Report
	var benches []*bench.Report
	for _, path := range paths {
		r, err := load(path, names)
		if err != nil {
			return nil, 0, usageErrorf("%q: %v", path, err)
		}
		if len(paths) == 1 {
			return r, 0, nil
		}
		switch r := r.(type) {
		case *report.Report:
			checks = append(checks, r)
		case *bench.Report:
			benches = append(benches, r)
		}
	}
	var c *report.Comparison
	switch {
	case len(checks) == 2:
		c = report.Compare(checks[0], checks[1])
	case len(benches) == 2:
		var err error
		if c, err = bench.Compare(benches[0], benches[1]); err != nil {
			return nil, 0, usageErrorf("cannot compare %q with %q: %v", paths[0], paths[1], err)
		}
	default:
		return nil, 0, usageErrorf("cannot compare %q with %q: one is of a check, and the other of a bench", paths[0], paths[1])
	}
	if c.Status() == report.Failed {
		return c, 1, nil
	}
	return c, 0, nil
}

// load reads a report, and redacts it unless names is nil.
func load(path string, names *redact.Redactor) (document, error) {
	file, err := report.Open(path)
	if err != nil {
		return nil, err
	}
	if file.Bench {
		r, err := bench.Load(file)
		if err == nil && names != nil {
			r = r.Redact(names)
		}
		return r, err
	}
	r := new(report.Report)
	if err = file.Decode(r); err == nil && names != nil {
		r = r.Redact(names)
	}
	return r, err
}
