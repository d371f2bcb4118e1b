package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/check"
	"github.com/allsum-go/allsum/internal/report"
)

func newCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check [flags]",
		Short: "Form a group, verify every collective, and give a verdict",
		Long: `Form a group, verify every collective, and give a verdict.

It finds its place in a job by the first of these:
  1. --rank and --world-size: it is one rank, started by hand.
  2. --nproc-per-node, --nnodes, --hosts and the like: it starts the ranks.
  3. The variables of torchrun, Slurm, MPI or allsum run: it is one rank.
  4. Nothing: it starts a rank for each GPU, or for each core up to 8, and at least two.

Exit codes: 0 passed, 1 failed, 2 no usable GPU, 3 wrong data, 64 a bad flag or variable.`,
		Example: `  allsum check
  allsum check --hosts a,b --require-hosts 2
  allsum check --rank 1 --world-size 2 --master-addr a
  srun -N 4 --ntasks-per-node 8 allsum check --json`,
		Args:                  noArguments,
		DisableFlagsInUseLine: true,
	}
	flags := addCheckFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		opts, err := flags.options()
		if err != nil {
			return err
		}
		cfg, startedBy, err := flags.place()
		switch {
		case err != nil:
			return err
		case startedBy == "":
			return flags.launch(cmd, opts)
		}
		for _, warning := range flags.warnings {
			cmd.PrintErrf("%s: %s\n", cmd.CommandPath(), warning)
		}
		opts.StartedBy = startedBy
		return flags.runRank(cmd, cfg, opts)
	}
	return cmd
}

func noArguments(_ *cobra.Command, args []string) error {
	if len(args) > 0 {
		return usageErrorf("%q is no flag, and this command takes no arguments", args[0])
	}
	return nil
}

// runRank is this process's part in a check that others, or a launcher, started.
func (f *checkFlags) runRank(cmd *cobra.Command, cfg allsum.Config, opts check.Options) error {
	if cfg.Rank == 0 {
		if err := f.checkFiles(); err != nil {
			return err
		}
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process
	r, withRank0, err := check.Run(ctx, cfg, opts)
	switch {
	case err != nil:
		return usageError{err}
	case os.Getenv(launchedVariable) != "":
		return handBack(cmd.OutOrStdout(), r, cfg.Rank == 0 || !withRank0)
	case cfg.Rank == 0:
		return f.deliver(cmd, r, f.files)
	case !withRank0:
		return f.deliver(cmd, r, nil)
	case cfg.LocalRank == 0: // the one whose terminal or log a person may be reading
		referToRank0(cmd, r)
	}
	return exitCode(r.ExitCode())
}

func referToRank0(cmd *cobra.Command, r *report.Report) {
	cmd.PrintErrf("%s  %s (rank 0 has the report)\n", r.Verdict(), report.Plain(r.Summary))
}

// deliver prints a report and saves it.
func (f *checkFlags) deliver(cmd *cobra.Command, r *report.Report, files []string) error {
	write := r.WriteText
	if f.json {
		write = r.WriteJSON
	}
	code := r.ExitCode()
	lost := func(what string, err error) {
		if err != nil {
			cmd.PrintErrf("%s: cannot write %s: %v\n", cmd.CommandPath(), what, err)
			code = max(code, 1)
		}
	}
	for _, path := range files {
		lost(fmt.Sprintf("%q", path), r.Save(path))
	}
	lost("the report", write(cmd.OutOrStdout()))
	return exitCode(code)
}
