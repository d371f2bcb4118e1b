package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/check"
	"github.com/allsum-go/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/terminal"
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
	launched, progress := os.Getenv(launchedVariable) != "", terminal.NewProgress(cmd.ErrOrStderr())
	if launched {
		opts.Progress = func(text string) { fmt.Fprintln(cmd.OutOrStdout(), progressMark+report.Plain(text)) }
	} else if !opts.Verbose {
		opts.Progress = progress.Set
	}
	f.noteMaster(cfg.Addr)
	result, err := check.Run(untilSignal(cmd.Context()), cfg, opts)
	progress.Stop()
	switch {
	case err != nil:
		return usageError{err}
	case launched:
		if err := json.NewEncoder(cmd.OutOrStdout()).Encode(handedBack(result, cfg.Rank)); err != nil {
			return err
		}
	case cfg.Rank == 0 || cfg.LocalRank == 0 || result.Alone: // one voice on each host will do
		return f.conclude(cmd, result, cfg.Rank == 0)
	}
	return exitCode(result.Report.ExitCode())
}

// untilSignal returns a context that INT, TERM or HUP ends. They stay caught,
// since a launcher that sees one rank fail signals the one that has yet to print.
// Only a second Ctrl-C ends the process.
func untilSignal(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		cancel(fmt.Errorf("got %s", unix.SignalName((<-signals).(syscall.Signal))))
		time.Sleep(time.Second) // one Ctrl-C can come by two ways
		signal.Reset(syscall.SIGINT)
	}()
	return ctx
}

// conclude prints a result, or refers to rank 0. The first rank or node also saves it.
func (f *checkFlags) conclude(cmd *cobra.Command, result check.Result, first bool) error {
	r := result.Report
	code := r.ExitCode()
	r.Ended = time.Now().UTC().Truncate(time.Second)
	if f.redact {
		r = r.Redact(f.redactor())
	}
	if !first && !result.Alone {
		cmd.PrintErrf("%s (rank 0 has the report)\n", r.Headline())
		return exitCode(code)
	}
	if saved := !first || f.save(cmd, r.Forms()); !f.print(cmd, r) || !saved {
		code = max(code, 1)
	}
	return exitCode(code)
}
