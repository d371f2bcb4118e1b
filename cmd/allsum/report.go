package main

import (
	"runtime/debug"
	"slices"

	"github.com/spf13/cobra"

	"github.com/allsum-go/allsum/cmd/allsum/internal/cli"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report/redact"
	"github.com/allsum-go/allsum/cmd/allsum/internal/saved"
)

func newReportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report FILE [NEWER] [flags]",
		Short: "Render a saved report again, or compare two",
		Long: `Render the JSON of allsum check or allsum bench again, or show what changed from one to a newer one.

A file can be -, for stdin.

Exit codes: 0 done, 1 a regression or a write that failed, 64 a bad flag, path or report.`,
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
		debug.SetMemoryLimit(int64(len(paths)) * report.MemoryGoal)
		r, code, err := openOrCompare(paths, out.Redactor())
		if err != nil {
			return cli.UsageErrorf("%w", err)
		}
		if err := out.CheckNames(r.Forms()); err != nil {
			return err
		}
		if kept := out.Save(cmd, r.Forms()); !out.Print(cmd, r) || !kept {
			return exitCode(1)
		}
		return code
	}
	return cmd
}

func openOrCompare(paths []string, names *redact.Redactor) (saved.Document, exitCode, error) {
	if len(paths) == 1 {
		r, err := saved.Open(paths[0], names)
		return r, 0, err
	}
	c, err := saved.Compare(paths[0], paths[1], names)
	if err == nil && c.Status() == report.Failed {
		return c, 1, nil
	}
	return c, 0, err
}
