package main

import (
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/bench"
)

func newBenchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench COLLECTIVE [flags]",
		Short: "Time a collective, with the flags and the table of nccl-tests",
		Long: `Time a collective, with the flags and the table of nccl-tests.

COLLECTIVE is one of:
  ` + strings.Join(bench.Programs(), " ") + `

It finds its place in a job as allsum check does; -g N also starts N ranks.
Through a link named all_reduce_perf, and so on, allsum acts as that program.

Exit codes: 0 passed, 1 failed, 2 no usable GPU, 3 wrong data, 64 a bad flag or variable.`,
		Example: `  allsum bench all_reduce -b 8 -e 128M -f 2 -g 8
  allsum bench all_gather --hosts a,b --backend cpu --json
  srun -N 4 --ntasks-per-node 8 allsum bench alltoall -b 1M -e 1G -f 4`,
		ValidArgs:             bench.Programs(),
		DisableFlagsInUseLine: true,
	}
	flags := addBenchFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		opts, err := flags.options(args)
		if err != nil {
			return err
		}
		out := flags.output(cmd, opts.Plan)
		defer out.progress.Stop()
		cfg, startedBy, err := flags.placeRanks()
		switch {
		case err != nil:
			return err
		case startedBy == "":
			return flags.launch(cmd, opts, out)
		}
		for _, warning := range flags.warnings {
			cmd.PrintErrf("%s: %s\n", cmd.CommandPath(), warning)
		}
		opts.StartedBy = startedBy
		return flags.runRank(cmd, cfg, opts, out)
	}
	return cmd
}

// arguments returns those of the command line. Under the name of one of
// nccl-tests' programs, they are for allsum bench.
func arguments() []string {
	name := filepath.Base(os.Args[0])
	if _, isFile := bench.Lookup(name); isFile && os.Getenv(launchedVariable) == "" {
		return append([]string{"bench", name}, os.Args[1:]...)
	}
	return os.Args[1:]
}

// runRank is this process's part in a job that others, or a launcher, started.
func (f *benchFlags) runRank(cmd *cobra.Command, cfg allsum.Config, opts bench.Options, out *benchOutput) error {
	cfg.Logger = warningLogger(out.progress)
	if f.timeout > 0 {
		cfg.Timeout = f.timeout
	}
	ctx := untilSignal(cmd.Context())
	if os.Getenv(launchedVariable) != "" {
		if opts.Device >= 0 {
			opts.Device += cfg.LocalRank
		}
		events := json.NewEncoder(cmd.OutOrStdout())
		var lost error
		hand := func(e bench.Event) { lost = errors.Join(lost, events.Encode(e)) }
		ending := bench.Run(ctx, cfg, opts, hand)
		if hand(bench.Event{Ending: &ending}); lost != nil {
			return lost
		}
		return exitCode(ending.Code)
	}
	if cfg.Rank == 0 {
		if err := out.checkFiles(); err != nil {
			return err
		}
		out.progress.Set("join")
	}
	out.noteMaster(cfg.Addr)
	ending := bench.Run(ctx, cfg, opts, out.take)
	if cfg.Rank != 0 && cfg.LocalRank != 0 && !slices.Contains(ending.Culprits, 0) { // one voice on each host will do
		return exitCode(ending.Code)
	}
	return out.conclude(ending, cfg.Rank == 0)
}

// warningLogger tells for whom a rank waits. It leaves out the time, so that a
// launcher can tell when all ranks say the same.
func warningLogger(w io.Writer) *slog.Logger {
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{
		Level: slog.LevelWarn,
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return a
		},
	}))
}
