package main

import (
	"cmp"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/bench"
	"github.com/allsum-go/allsum/cmd/allsum/internal/cli"
	"github.com/allsum-go/allsum/cmd/allsum/internal/cli/terminal"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/selflaunch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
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
		cfg, startedBy, err := flags.placeRanks()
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

// arguments returns those of the command line. Under the name of one of
// nccl-tests' programs, they are for allsum bench.
func arguments() []string {
	name := filepath.Base(os.Args[0])
	if _, isFile := bench.Lookup(name); isFile && selflaunch.StartedBy() == "" {
		return append([]string{"bench", name}, os.Args[1:]...)
	}
	return os.Args[1:]
}

// placeRanks is like Config, with -g and -t. In nccl-tests they put several ranks
// in a process; here each rank is a process, which only a launcher can start.
func (f *benchFlags) placeRanks() (cfg allsum.Config, startedBy string, err error) {
	if cfg, startedBy, err = f.Config(); err != nil || f.threads*f.gpus == 1 {
		return cfg, startedBy, err
	}
	several := f.named("ngpus")
	if f.gpus == 1 {
		several = f.named("nthreads")
	}
	if s := f.Flag("nproc-per-node"); s.Given() {
		f.Reject(several, "does not go with %v", s)
	}
	if startedBy != "" && cfg.Size > 1 {
		f.Reject(several, "this process is one rank of %d, started by %s: start a process for each GPU, with -g 1", cfg.Size, startedBy)
	}
	return allsum.Config{}, "", f.Err
}

// runRank is this process's part in a job that others, or a launcher, started.
func (f *benchFlags) runRank(cmd *cobra.Command, cfg allsum.Config, opts bench.Options) error {
	f.NoteMaster(cfg.Addr)
	d := f.display(cmd, opts.Plan)
	defer d.Progress.Stop()
	cfg.Logger, cfg.Timeout = d.Logger(), cmp.Or(f.timeout, cfg.Timeout)
	ctx := selflaunch.UntilSignal(cmd.Context())
	if selflaunch.StartedBy() != "" {
		ending, err := bench.RunForLauncher(ctx, cfg, opts, cmd.OutOrStdout())
		if err != nil {
			return err
		}
		return exitCode(ending.Code)
	}
	if cfg.Rank == 0 {
		if err := f.CheckFiles(f.ncclFile); err != nil {
			return err
		}
		d.Progress.Set("join")
	}
	ending := bench.Run(ctx, cfg, opts, d.Take)
	if cfg.Rank != 0 && cfg.LocalRank != 0 && !slices.Contains(ending.Culprits, 0) { // one voice on each host will do
		return exitCode(ending.Code)
	}
	return f.conclude(cmd, d, ending, cfg.Rank == 0)
}

// launch starts the ranks, and shows what they hand back.
func (f *benchFlags) launch(cmd *cobra.Command, opts bench.Options) error {
	job, err := f.job(opts)
	if err != nil {
		return err
	}
	if err := f.CheckFiles(f.ncclFile); err != nil && job.MayBeFirst(cmd.Context()) {
		return err
	}
	warn(cmd, f.Warnings)
	f.NoteJob(job)
	d := f.display(cmd, opts.Plan)
	d.Progress.Set("starting the ranks")
	ending, first := bench.Start(cmd.Context(), job, &selflaunch.Log{Stderr: d.Progress, Command: cmd.CommandPath()}, d.Take)
	return f.conclude(cmd, d, ending, first)
}

// job describes the ranks to start. Any error is a UsageError.
func (f *benchFlags) job(opts bench.Options) (launch.Job, error) {
	procs := selflaunch.DefaultProcs(opts.Backend != bench.CPU && opts.Buffers != bench.Slice)
	if f.counted {
		procs = launch.Procs{N: f.threads * f.gpus}
		f.CountedBy("ngpus", "nthreads")
	}
	job, err := f.Job(procs, f.shared, "bench", opts.Program)
	if opts.Sample {
		job.Args = append(job.Args, "--percentiles")
	}
	for i := range job.Hosts { // as under mpirun, each slot has that many
		if job.Hosts[i].Slots *= f.threads * f.gpus; job.Hosts[i].Slots > launch.MaxRanksPerNode {
			return job, cli.UsageErrorf("-g and a host's slots come to more than %d ranks on a node", launch.MaxRanksPerNode)
		}
	}
	if len(job.Hosts) == 0 {
		job.JoinTimeout = cmp.Or(job.JoinTimeout, f.timeout)
	}
	return job, err
}

func (f *benchFlags) display(cmd *cobra.Command, plan bench.Plan) *bench.Display {
	table := f.table
	table.Report = &bench.Report{Plan: plan, Threads: f.threads, GPUs: f.gpus, Args: os.Args, Began: time.Now()}
	return &bench.Display{
		Table: table, Stdout: cmd.OutOrStdout(), Progress: terminal.NewProgress(cmd.ErrOrStderr()),
		JSON: f.JSON, Keep: len(f.Files) > 0 || f.ncclFile.Given(), Names: f.Redactor(),
	}
}

// conclude says how the run ended. The first rank or node also finishes the
// table, and saves the files.
func (f *benchFlags) conclude(cmd *cobra.Command, d *bench.Display, ending bench.Ending, first bool) error {
	r := d.End(ending)
	if ending.Error != "" {
		cmd.PrintErrf("%s: %s\n", cmd.CommandPath(), report.Plain(r.Ending.Error))
	}
	if !first {
		return exitCode(ending.Code)
	}
	whole := cli.Written(cmd, "the results", d.Finish())
	whole = f.Save(cmd, r.Forms()) && whole
	if path := f.ncclFile.Value; path != "" {
		whole = cli.Written(cmd, strconv.Quote(path), r.SaveAsNCCLTests(path)) && whole
	}
	if !whole {
		return exitCode(max(ending.Code, 1))
	}
	return exitCode(ending.Code)
}

// benchFlags are the flags of allsum bench.
type benchFlags struct {
	*cli.Place
	*cli.Out
	shared []string // the flags that ranks get from the launcher that starts them

	// The method options reads these too.
	threads, gpus int
	counted       bool // those two say how many ranks to start
	timeout       time.Duration
	table         bench.Table
	ncclFile      cli.Setting
}

// unsupported lists the flags of nccl-tests that allsum cannot honour. Each is
// accepted with the value, if there is one, that turns it off.
var unsupported = []struct{ name, short, off, what string }{
	{"stream-null", "y", "0", "the null stream"},
	{"report-cputime", "C", "0", "the time to enqueue"},
	{"cta-policy", "x", "0", "a CTA policy"},
	{"device-implementation", "D", "0", "device implementations"},
	{"device-cta-count", "V", "", "device implementations"},
	{"memory", "M", "0", "NCCL's memory report"},
}

func addBenchFlags(flags *pflag.FlagSet) *benchFlags {
	flags.SortFlags = false
	f := new(benchFlags)
	flags.StringP("minbytes", "b", "", "first `size`, in bytes or with K, M or G (default 32M)")
	flags.StringP("maxbytes", "e", "", "last `size` (default 32M)")
	flags.StringP("stepbytes", "i", "", "`size` added at each step (default 1M)")
	flags.StringP("stepfactor", "f", "", "`factor` at each step; above 1 it replaces -i")
	flags.StringP("iters", "n", "", "`number` of timed iterations (default 20)")
	flags.StringP("agg-iters", "m", "", "`number` of operations issued together in each (default 1)")
	flags.StringP("warmup-iters", "w", "", "`number` of operations at each doubling of the size, before the sweep (default 1)")
	flags.StringP("run-cycles", "N", "", "`number` of sweeps; 0 is for ever (default 1)")
	flags.StringP("check", "c", "", "`number` of verified runs at each size (default 1)")
	flags.StringP("op", "o", "", "`sum` (the default), prod, max, min, avg or all")
	flags.StringP("datatype", "d", "", "`float` (the default), half, bfloat16, double, int8, uint8, int32, uint32, int64, uint64 or all; f8e4m3 or f8e5m2")
	flags.StringP("root", "r", "", "root `rank`; -1 or all for each in turn (default 0)")
	flags.StringP("blocking", "z", "", "`1` adds a barrier after each iteration, 3 one that is not timed, and 2 only waits for it")
	flags.StringP("cudagraph", "G", "", "capture the iterations in a CUDA graph, and launch it this `number` of times")
	flags.StringP("local-register", "R", "", "`1` registers the buffers with NCCL")
	flags.StringP("average", "a", "", "time to show: `0` rank 0's, 1 the mean (the default), 2 the least, 3 the most")
	flags.StringP("unalign", "u", "", "shift the buffers by this `number` of elements")
	flags.StringP("timeout", "T", "", "`seconds` for joining and for each call (default $ALLSUM_TIMEOUT, or 300)")
	flags.StringP("per-iter-timing", "I", "", "`1` adds the columns i_min, i_max, i_p99 and i_cv%")
	flags.StringP("per-iter-skip", "K", "", "`number` of first iterations to leave out of those, and of percentiles")
	flags.String("backend", "", "`auto` (the default: the GPUs if any host has one), cpu, or nccl even if all ranks share a GPU")
	flags.String("buffers", "", "`slice` (the default on the CPU) or array")
	flags.String("nccl-lib", "", "NCCL's `file`, instead of searching for it")
	flags.String("interface", "", "network `interfaces` to use, in NCCL_SOCKET_IFNAME's syntax")
	flags.VisitAll(func(flag *pflag.Flag) { f.shared = append(f.shared, flag.Name) })

	flags.StringP("ngpus", "g", "", "start this `number` of ranks on each node; under a launcher it must be 1")
	flags.StringP("nthreads", "t", "", "multiplies -g by this `number`")
	flags.StringP("parallel-init", "p", "", "`0` or 1; ranks always start side by side")
	flags.StringP("report-timestamps", "S", "", "`1` adds a column with the time of day")
	flags.StringP("output-file", "J", "", "also save nccl-tests' JSON in this `file`, which is never overwritten")
	flags.BoolVar(&f.table.Percentiles, "percentiles", false, "add the columns p50, p99 and slowest (rank)")
	f.Out = cli.AddOut(flags, ".json, .csv, .html, .xml (JUnit) or .prom")
	for _, u := range unsupported {
		flags.StringP(u.name, u.short, "", "")
		flags.Lookup(u.name).Hidden = true
	}
	f.Place = cli.AddPlace(flags)
	return f
}

// named is like Flag, but gives the short form too, which is the one that people know.
func (f *benchFlags) named(name string) cli.Setting {
	s := f.Flag(name)
	if short := f.Flags.Lookup(name).Shorthand; s.Given() && short != "" {
		s.Source += " (-" + short + ")"
	}
	return s
}

// integer reads a flag as C does, where 0x begins hexadecimal and 0 octal.
func (f *benchFlags) integer(name string, least, most, fallback int) int {
	s := f.named(name)
	if n, err := strconv.ParseInt(strings.TrimSpace(s.Value), 0, 64); err == nil && n >= int64(least) && n <= int64(most) {
		return int(n)
	}
	return f.Number(s, least, most, fallback)
}

// parsed returns fallback if s is not given, or is rejected.
func parsed[T any](r *cli.Reader, s cli.Setting, parse func(string) (T, error), fallback T) T {
	if !s.Given() {
		return fallback
	}
	value, err := parse(s.Value)
	if err != nil {
		r.Reject(s, "%v", err)
		return fallback
	}
	return value
}

func (f *benchFlags) fraction(s cli.Setting, most, fallback float64) float64 {
	if !s.Given() {
		return fallback
	}
	n, err := strconv.ParseFloat(strings.TrimSpace(s.Value), 64)
	if err != nil || !(n >= 0 && n <= most) {
		f.Reject(s, "want a number from 0 to %g", most)
	}
	return n
}

// options reads the arguments, the flags and nccl-tests' variables. Any error is a UsageError.
func (f *benchFlags) options(args []string) (opts bench.Options, err error) {
	if len(args) == 0 {
		return opts, cli.UsageErrorf("name a collective: %s", strings.Join(bench.Programs(), ", "))
	}
	if len(args) > 1 {
		return opts, cli.UsageErrorf("%q is no flag, and this command takes one collective", args[1])
	}
	if opts.Program, f.counted = bench.Lookup(args[0]); opts.Program == "" {
		return opts, cli.UsageErrorf("%q is none of %s", args[0], strings.Join(bench.Programs(), ", "))
	}
	for _, u := range unsupported {
		if s := f.named(u.name); s.Given() && (s.Value != u.off || u.off == "") {
			f.Reject(s, "allsum bench does not support %s", u.what)
		}
	}
	f.readSweep(&opts.Plan)
	f.readTiming(&opts.Plan)
	f.readVariables(&opts)
	f.readOutput()

	opts.Backend, opts.Buffers, opts.Library = readBackend(&f.Reader), f.Flag("buffers").Value, f.Flag("nccl-lib").Value
	if s := f.Flag("buffers"); s.Given() && s.Value != bench.Slice && s.Value != bench.Array {
		f.Reject(s, "want slice or array")
	} else if s.Value == bench.Slice && opts.Backend == bench.NCCL {
		f.Reject(s, "slices never travel through NCCL")
	}
	if f.Err == nil && opts.NeedsNCCL() != "" {
		if opts.Backend == bench.CPU {
			f.Reject(f.Flag("backend"), "%s need NCCL", opts.NeedsNCCL())
		} else if opts.Buffers == bench.Slice {
			f.Reject(f.Flag("buffers"), "%s need NCCL, through which slices never travel", opts.NeedsNCCL())
		}
	}
	opts.Sample = f.JSON || len(f.Files) > 0 || f.table.Percentiles
	f.threads, f.gpus = f.integer("nthreads", 1, launch.MaxRanksPerNode, 1), f.integer("ngpus", 1, launch.MaxRanksPerNode, 1)
	if f.threads*f.gpus > launch.MaxRanksPerNode {
		f.Reject(f.named("nthreads"), "with %v, that is more than %d ranks on a node", f.named("ngpus"), launch.MaxRanksPerNode)
	}
	f.counted = f.counted || f.Flags.Changed("ngpus") || f.Flags.Changed("nthreads")
	f.integer("parallel-init", 0, 1, 0)
	f.timeout = time.Duration(f.integer("timeout", 0, math.MaxInt32, 0)) * time.Second
	return opts, f.Err
}

func (f *benchFlags) readSweep(p *bench.Plan) {
	size := func(name string, fallback int) int {
		return parsed(&f.Reader, f.named(name), bench.ParseSize, fallback)
	}
	p.MinBytes, p.MaxBytes, p.StepBytes = size("minbytes", 32<<20), size("maxbytes", 32<<20), size("stepbytes", 1<<20)
	p.StepFactor = f.integer("stepfactor", 0, math.MaxInt32, 1)
	switch {
	case p.MinBytes > p.MaxBytes:
		f.Reject(cmp.Or(f.named("maxbytes"), f.named("minbytes")), "the first size, -b %d, is above the last, -e %d", p.MinBytes, p.MaxBytes)
	case p.MinBytes < p.MaxBytes && p.StepBytes == 0 && p.StepFactor <= 1:
		f.Reject(f.named("stepbytes"), "the sweep would never end")
	}
	p.Types = parsed(&f.Reader, cmp.Or(f.named("datatype"), cli.Setting{Source: "the default", Value: "float"}), bench.ParseTypes, nil)
	p.Ops = parsed(&f.Reader, cmp.Or(f.named("op"), cli.Setting{Source: "the default", Value: "sum"}), bench.ParseOps, nil)
	if p.Root = bench.EachRoot; f.Flag("root").Value != "all" {
		p.Root = f.integer("root", bench.EachRoot, rendezvous.MaxSize-1, 0)
	}
	p.Cycles, p.Checks = f.integer("run-cycles", 0, math.MaxInt32, 1), f.integer("check", 0, math.MaxInt32, 1)
	p.Unalign = f.integer("unalign", 0, 1<<20, 0)
}

func (f *benchFlags) readTiming(p *bench.Plan) {
	p.Iters, p.AggIters = f.integer("iters", 1, math.MaxInt32, 20), f.integer("agg-iters", 1, 1024, 1)
	p.Warmups = f.integer("warmup-iters", 0, math.MaxInt32, 1)
	p.Blocking = bench.Blocking(f.integer("blocking", 0, int(bench.UntimedBarrier), 0))
	p.Average = bench.Average(f.integer("average", 0, int(bench.Most), int(bench.Mean)))
	p.PerIter = f.integer("per-iter-timing", 0, 1, 0) == 1
	p.Skip = f.integer("per-iter-skip", 0, min(p.Iters, bench.MostSamples)-1, 0)
	if p.Graphs = f.integer("cudagraph", 0, math.MaxInt32, 0); p.Graphs > 0 && (p.Blocking != bench.BackToBack || p.PerIter || p.Skip > 0) {
		f.Reject(f.named("cudagraph"), "a graph has no iterations to wait for or to time, so it does not go with -z, -I or -K")
	}
	register := f.integer("local-register", 0, 2, 0)
	if p.Register = register > 0; register == 2 {
		f.Reject(f.named("local-register"), "allsum bench does not support symmetric windows")
	}
}

func (f *benchFlags) readVariables(opts *bench.Options) {
	opts.Device = f.Number(cli.Variable("NCCL_TESTS_DEVICE"), 0, launch.MaxRanksPerNode, -1)
	opts.MinBW = f.fraction(cli.Variable("NCCL_TESTS_MIN_BW"), 1e9, -1)
	split := cli.Variable("NCCL_TESTS_SPLIT")
	parse := bench.ParseSplit
	if mask := cli.Variable("NCCL_TESTS_SPLIT_MASK"); mask.Given() {
		split, parse = mask, bench.ParseMask
	}
	opts.Split = parsed(&f.Reader, split, parse, bench.Split{})
	if opts.Program != "alltoallv" {
		return
	}
	opts.Spread = f.fraction(cli.Variable("NCCL_TESTS_ALLTOALLV_SPREAD"), 1, 1)
	for _, name := range []string{"NCCL_TESTS_ALLTOALLV_MATRIX_FILE", "NCCL_TESTS_ALLTOALLV_MATRIX_SCALE", "NCCL_TESTS_ALLTOALLV_PRINT_SUMMARY"} {
		if s := cli.Variable(name); s.Given() && s.Value != "0" {
			f.Reject(s, "allsum bench does not support it")
		}
	}
}

func (f *benchFlags) readOutput() {
	f.table.Timestamps = f.integer("report-timestamps", 0, 1, 0) == 1
	if f.ncclFile = f.named("output-file"); f.ncclFile.Given() && !strings.HasSuffix(f.ncclFile.Value, ".json") {
		f.Reject(f.ncclFile, "want a name that ends in .json")
	}
	f.Err = cmp.Or(f.Err, f.CheckNames(new(bench.Report).Forms()))
}
