package main

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/bench"
	"github.com/allsum-go/allsum/cmd/allsum/internal/cli"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/selflaunch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

func newBenchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench COLLECTIVE [flags]",
		Short: "Time a collective, with the flags and the table of nccl-tests",
		Long: `Time a collective, with the flags and the table of nccl-tests.

COLLECTIVE is one of:
  ` + strings.Join(bench.Programs(), " ") + `

It finds its place in a job as allsum check does; -g N also starts N ranks, here or
for each task of mpirun or srun.
Through a link named all_reduce_perf, and so on, allsum acts as that program.

Exit codes: 0 passed, 1 failed, 2 no usable GPU, 3 wrong data, 64 a bad flag or variable.`,
		Example: `  allsum bench all_reduce -b 8 -e 128M -f 2 -g 8
  allsum bench all_gather --hosts a,b --backend cpu --json
  mpirun -np 2 -H a,b --bind-to none all_reduce_perf -b 8 -e 8G -f 2 -g 8
  srun -N 4 --ntasks-per-node 8 --gpus-per-node 8 allsum bench alltoall -b 1M -e 1G -f 4`,
		ValidArgs:             bench.Programs(),
		DisableFlagsInUseLine: true,
	}
	flags := benchFlags{bench.AddFlags(cmd.Flags())}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		opts, err := flags.Options(args, readBackend)
		if err != nil {
			return err
		}
		cfg, startedBy, err := flags.RankConfig(opts)
		switch {
		case err != nil:
			return err
		case startedBy == "":
			return flags.launch(cmd, opts)
		}
		warn(cmd, flags.Warnings)
		opts.StartedBy = startedBy
		return flags.runRank(cmd, cfg, opts)
	}
	return cmd
}

// arguments returns the arguments of the command line. If allsum was started under the
// name of one of nccl-tests' programs, it turns them into those of allsum bench.
func arguments() []string {
	name := filepath.Base(os.Args[0])
	if _, isFile := bench.Lookup(name); isFile && selflaunch.StartedBy() == "" {
		return append([]string{"bench", name}, os.Args[1:]...)
	}
	return os.Args[1:]
}

// benchFlags run the benchmark that the flags describe, as a rank or as a launcher.
type benchFlags struct{ *bench.Flags }

// runRank is this process's part in a job that others, or a launcher, started.
func (f benchFlags) runRank(cmd *cobra.Command, cfg allsum.Config, opts bench.Options) error {
	f.NoteMaster(cfg.Addr)
	d := f.NewDisplay(opts.Plan, cmd.OutOrStdout(), cmd.ErrOrStderr())
	defer d.Progress.Stop()
	cfg.Logger = d.Logger()
	cfg.Timeout = cmp.Or(f.Timeout, cfg.Timeout)
	ctx := selflaunch.UntilSignal(cmd.Context())
	if selflaunch.StartedBy() != "" {
		ending, err := bench.RunForLauncher(ctx, cfg, opts, cmd.OutOrStdout())
		if err != nil {
			return err
		}
		return exitCode(ending.Code)
	}
	if cfg.Rank == 0 {
		if err := f.CheckFiles(f.NCCLFile); err != nil {
			return err
		}
		d.Progress.Set("join")
	}
	ending := bench.Run(ctx, cfg, opts, d.Show)
	// One rank of each host reports an error. All do if rank 0 is at fault, since it may be dead.
	if cfg.Rank != 0 && cfg.LocalRank != 0 && !slices.Contains(ending.Culprits(), 0) {
		return exitCode(ending.Code)
	}
	return f.conclude(cmd, d, ending, cfg.Rank == 0)
}

// launch starts the ranks, and shows their results.
func (f benchFlags) launch(cmd *cobra.Command, opts bench.Options) error {
	job, err := f.RankJob(opts)
	if err != nil {
		return err
	}
	if err := f.CheckFiles(f.NCCLFile); err != nil && job.MayBeFirst(cmd.Context()) {
		return err
	}
	warn(cmd, f.Warnings)
	f.NoteJob(job)
	d := f.NewDisplay(opts.Plan, cmd.OutOrStdout(), cmd.ErrOrStderr())
	d.Progress.Set("starting the ranks")
	ending, first := bench.Start(cmd.Context(), job, &selflaunch.Log{Stderr: d.Progress, Command: cmd.CommandPath()}, d.Show)
	return f.conclude(cmd, d, ending, first)
}

// conclude says how the run ended. The first rank or node also finishes the
// table, and saves the files.
func (f benchFlags) conclude(cmd *cobra.Command, d *bench.Display, ending bench.Ending, first bool) error {
	r := d.End(ending)
	if ending.Fault != nil {
		cmd.PrintErrf("%s: %s\n", cmd.CommandPath(), report.Plain(r.Ending.Message()))
	}
	if !first {
		return exitCode(ending.Code)
	}
	written := cli.Written(cmd, "the results", d.Finish())
	written = f.Save(cmd, r.Forms()) && written
	if path := f.NCCLFile.Value; path != "" {
		written = cli.Written(cmd, strconv.Quote(path), r.SaveAsNCCLTests(path)) && written
	}
	if !written {
		return exitCode(max(ending.Code, 1))
	}
	return exitCode(ending.Code)
}
