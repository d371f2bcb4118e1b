package main

import (
	"github.com/spf13/cobra"

	"github.com/allsum-go/allsum/cmd/allsum/internal/cli"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/explain"
)

func newExplainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain PATH... [flags]",
		Short: "Say why a PyTorch job hung or failed, from its logs and dumps",
		Long: `Say why a PyTorch job hung or failed, and name the ranks at fault.

A path is a log, a dump of PyTorch's flight recorder, a folder of these, or - for stdin.
Files may be compressed with gzip. Give all that you have of one job, from all its nodes.

Exit codes: 0 a cause is named, 1 none can be or a write failed, 64 a bad flag or path.`,
		Example: `  allsum explain slurm-4711.out
  allsum explain logs/ dumps/ --out job.html
  kubectl logs -l job-name=train --prefix --tail=-1 | allsum explain -`,
		DisableFlagsInUseLine: true,
	}
	cmd.Flags().SortFlags = false
	out := cli.AddOut(cmd.Flags(), ".json, .html, .xml (JUnit) or .prom")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		if len(paths) == 0 {
			return cli.UsageErrorf("name a log, a dump or a folder, or - for stdin")
		}
		if err := out.CheckNames(new(report.Job).Forms()); err != nil {
			return err
		}
		if err := out.CheckFiles(); err != nil {
			return err
		}
		explained, err := explain.Paths(paths, cmd.InOrStdin())
		if err != nil {
			return cli.UsageErrorf("%w", err)
		}
		job := explained.Job
		if redactor := out.Redactor(); redactor != nil {
			job = job.Redact(redactor)
		}
		saved := out.Save(cmd, job.Forms())
		printed := out.Print(cmd, job)
		if !saved || !printed || !explained.Named {
			return exitCode(1)
		}
		return nil
	}
	return cmd
}
