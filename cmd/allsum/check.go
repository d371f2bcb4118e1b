package main

import (
	"cmp"
	"errors"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/check"
	"github.com/allsum-go/allsum/cmd/allsum/internal/cli"
	"github.com/allsum-go/allsum/cmd/allsum/internal/cli/terminal"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/selflaunch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/procinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/gpu"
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
  srun -N 4 --ntasks-per-node 8 --gpus-per-node 8 allsum check --json`,
		Args:                  noArguments,
		DisableFlagsInUseLine: true,
	}
	flags := addCheckFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		opts, err := flags.options()
		if err != nil {
			return err
		}
		cfg, startedBy, err := flags.Config()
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

// runRank runs this process as one rank of a check.
func (f *checkFlags) runRank(cmd *cobra.Command, cfg allsum.Config, opts check.Options) error {
	if cfg.Rank == 0 {
		if err := f.CheckFiles(); err != nil {
			return err
		}
	}
	ctx := selflaunch.UntilSignal(cmd.Context())
	if selflaunch.StartedBy() != "" { // another allsum check started this rank, and prints the report
		result, err := check.RunForLauncher(ctx, cfg, opts, cmd.OutOrStdout())
		switch {
		case errors.Is(err, allsum.ErrConfig):
			return refuse(cmd, err)
		case err != nil:
			return err
		}
		return exitCode(result.Report.ExitCode())
	}
	progress := terminal.NewProgress(cmd.ErrOrStderr())
	if !opts.Verbose {
		opts.Progress = progress.Set
	}
	opts.Interim = f.interimSaver(cmd)
	f.NoteMaster(cfg.Addr)
	result, err := check.Run(ctx, cfg, opts)
	progress.Stop()
	switch {
	case err != nil:
		return refuse(cmd, err)
	case cfg.Rank == 0 || cfg.LocalRank == 0 || result.Alone: // one rank on each host prints
		return f.printResult(cmd, result, cfg.Rank == 0)
	}
	return exitCode(result.Report.ExitCode())
}

// refuse prints why a setting does not fit this rank's host. --help could not say more.
func refuse(cmd *cobra.Command, err error) error {
	host, _ := os.Hostname() // a launcher shows this among the lines of many hosts
	cmd.PrintErrf("%s on %s: %v\n", cmd.CommandPath(), cmp.Or(host, "this host"), err)
	return exitCode(exitUsage)
}

// launch starts the ranks of a check, and prints the report that they send back.
func (f *checkFlags) launch(cmd *cobra.Command, opts check.Options) error {
	ctx := cmd.Context()
	f.JoinTimeout = opts.Timeout
	job, err := f.Job(selflaunch.DefaultProcs(opts.Backend != check.CPU), f.shared, "check")
	if err != nil {
		return err
	}
	if len(job.Hosts) > 0 && opts.Backend == check.Auto { // the hosts may have GPUs, though this one has none
		opts.Timeout = cmp.Or(f.Timeout(), gpuTimeout)
	}
	if err := f.CheckFiles(); err != nil && job.MayBeFirst(ctx) {
		return err
	}
	warn(cmd, f.Warnings)
	f.NoteJob(job)
	progress := terminal.NewProgress(cmd.ErrOrStderr())
	progress.Set("starting the ranks")
	opts.StartedBy = f.StartedBy()
	opts.SeparateJobs = f.SeparateJobs
	opts.Progress = progress.Set
	opts.Interim = f.interimSaver(cmd)
	log := &selflaunch.Log{Stderr: progress, Command: cmd.CommandPath(), ShowRepeats: opts.Verbose}
	ended := check.Start(ctx, job, opts, log)
	progress.Stop()

	if ended.ExitCode() == exitUsage {
		if !selflaunch.StartedRank(ended.Outcome, ended.Failure.Exit.Rank) { // a rank on this node has printed the error itself
			log.Notice(ended.Summary())
		}
		return exitCode(exitUsage)
	}
	return f.printResult(cmd, ended.Result(opts), selflaunch.IsFirst(ctx, job, ended.Outcome))
}

// printResult prints the report, and returns the exit code. First says that this is rank 0
// or its launcher, which also saves the report. The others print one line, unless
// rank 0 may not have their result.
func (f *checkFlags) printResult(cmd *cobra.Command, result check.Result, first bool) error {
	r := f.completed(cmd, *result.Report)
	code := r.ExitCode()
	if !first && !result.Alone {
		cmd.PrintErrf("%s (rank 0 has the report)\n", r.Headline())
		return exitCode(code)
	}
	saved := true
	if first {
		saved = f.Save(cmd, r.Forms())
	}
	printed := f.Print(cmd, r)
	if !saved || !printed {
		code = max(code, 1)
	}
	return exitCode(code)
}

// interimSaver returns the function that saves a report during a burn-in. If that fails, the burn-in goes on.
func (f *checkFlags) interimSaver(cmd *cobra.Command) func(*report.Report) {
	return func(r *report.Report) { f.Save(cmd, f.completed(cmd, *r).Forms()) }
}

// completed returns a report with what the flags add to it, or take from it.
func (f *checkFlags) completed(cmd *cobra.Command, r report.Report) *report.Report {
	r.Ended = time.Now().UTC().Truncate(time.Second)
	r.Flags = f.recorded()
	r.Findings = slices.Clone(r.Findings)
	adviseExclusion(r.Findings, cmd.Flags())
	if names := f.Redactor(); names != nil {
		return r.Redact(names)
	}
	return &r
}

// checkFlags are the flags of allsum check.
type checkFlags struct {
	*cli.Place
	*cli.Out
	shared []string // the flags that ranks get from the launcher that starts them
}

func addCheckFlags(flags *pflag.FlagSet) *checkFlags {
	flags.SortFlags = false
	f := new(checkFlags)
	flags.String("backend", "", "`auto` (the default: NCCL if any host has a GPU), cpu or nccl")
	flags.String("nccl-lib", "", "NCCL's `file`, instead of searching for it")
	flags.String("interface", "", "network `interfaces` to use, in NCCL_SOCKET_IFNAME's syntax")
	flags.String("timeout-seconds", "", "`seconds` for the whole check, or each round of --duration (default 120, or 300 with GPUs)")
	flags.String("tensor-elements", "", "`number` of elements in the long calls (default 1048576)")
	flags.String("require-world-size", "", "fail unless the job has exactly this `number` of ranks")
	flags.String("require-hosts", "", "fail unless the job has at least this `number` of hosts")
	flags.String("require-gpus", "", "fail unless the job uses at least this `number` of GPUs")
	flags.String("require-transport", "", "fail unless the data took these `transports`: "+strings.Join(check.Transports, ", "))
	// The empty back quotes keep the help from showing `--links string`, which would not parse.
	flags.String("links", "", "``also measure the links: every pair of up to 32 hosts, or with --links=all of 512; else a sample")
	flags.Lookup("links").NoOptDefVal = "true"
	flags.String("min-gbit", "", "measure the links, and fail if one between hosts is under this `rate` in Gbit/s: N, or as in tcp=20,rdma=300,nccl=300")
	flags.Bool("gpu-health", false, "also put each GPU under full load for 12 s, verify its memory and arithmetic, and compare its speed")
	flags.String("duration", "", "burn in: repeat the check for this `time`, such as 30m or 8h, and report what failed when")
	flags.Bool("strict", false, "fail on warnings too")
	flags.BoolP("verbose", "v", false, "log every step to stderr")
	flags.VisitAll(func(flag *pflag.Flag) { f.shared = append(f.shared, flag.Name) })
	f.Out = cli.AddOut(flags, ".json, .html, .xml (JUnit) or .prom")
	cli.AddEnv(flags, "x")
	f.Place = cli.AddPlace(flags)
	return f
}

// recorded returns the flags that a report keeps, so that a comparison can tell what was tested again.
func (f *checkFlags) recorded() map[string]string {
	values := map[string]string{}
	if s := cli.Variable("ALLSUM_INTERFACE"); s.Given() {
		values["interface"] = s.Value
	}
	for _, name := range f.shared {
		if s := f.Flag(name); s.Given() && (name == "interface" || name == "min-gbit" || name == "duration" || strings.HasPrefix(name, "require-")) {
			values[name] = s.Value
		}
	}
	return values
}

var backends = map[string]string{"auto": check.Auto, "cpu": check.CPU, "gloo": check.CPU, "nccl": check.NCCL, "rccl": check.NCCL}

// readBackend reads --backend, which bench has too.
func readBackend(r *cli.Reader) string {
	s := r.Flag("backend")
	name := backends[strings.ToLower(s.Value)]
	if s.Given() && name == "" {
		r.Reject(s, "want auto, cpu or nccl")
	}
	return cmp.Or(name, check.Auto)
}

// links reads --links and --min-gbit.
func (f *checkFlags) links() (l check.Links) {
	var err error
	switch s := f.Flag("links"); {
	case strings.EqualFold(s.Value, "all"):
		l = check.Links{Measure: true, All: true}
	case s.Given():
		if l.Measure, err = strconv.ParseBool(s.Value); err != nil {
			f.Reject(s, "want --links or --links=all")
		}
	}
	if s := f.Flag("min-gbit"); s.Given() {
		l.Measure = true
		if l.MinGbit, err = check.ParseFloors(s.Value); err != nil {
			f.Reject(s, "%v", err)
		}
	}
	return l
}

func (f *checkFlags) duration() time.Duration {
	const most = 1000 * time.Hour
	s := f.Flag("duration")
	d, err := time.ParseDuration(strings.TrimSpace(s.Value))
	if s.Given() && (err != nil || d <= 0 || d > most) {
		f.Reject(s, "want a time with its unit, such as 90s, 30m or 8h, up to 1000h")
	}
	return d
}

// The default time limits. NCCL can take a minute to start, and its test gets under half of the time.
const (
	cpuTimeout = 120 * time.Second
	gpuTimeout = 300 * time.Second
)

func defaultTimeout(backend string) time.Duration {
	hasGPU, _ := gpu.Hardware()
	if backend == check.NCCL || backend == check.Auto && hasGPU {
		return gpuTimeout
	}
	return cpuTimeout
}

// options reads the flags that say what to check. Any error is a UsageError.
func (f *checkFlags) options() (check.Options, error) {
	count := func(name string) int { return f.Number(f.Flag(name), 1, math.MaxInt32, 0) }
	backend, elements := f.Flag("backend"), f.Flag("tensor-elements")
	opts := check.Options{
		Backend:   readBackend(&f.Reader),
		Elements:  f.Number(elements, 1, 1<<40, 1<<20),
		Library:   f.Flag("nccl-lib").Value,
		Strict:    f.Boolean(f.Flag("strict")),
		Verbose:   f.Boolean(f.Flag("verbose")),
		Links:     f.links(),
		GPUHealth: f.Boolean(f.Flag("gpu-health")),
		Duration:  f.duration(),
		Require:   check.Requirements{WorldSize: count("require-world-size"), Hosts: count("require-hosts"), GPUs: count("require-gpus")},
	}
	opts.Timeout = cmp.Or(f.Timeout(), defaultTimeout(opts.Backend))
	if err := check.FitsMemory(1, opts.Elements, procinfo.Memory()); err != nil {
		f.Reject(elements, "%v", err)
	}
	if opts.Backend == check.CPU && opts.Require.GPUs > 0 {
		f.Reject(f.Flag("require-gpus"), "does not go with %v", backend)
	}
	if opts.Backend == check.CPU && opts.GPUHealth {
		f.Reject(f.Flag("gpu-health"), "does not go with %v", backend)
	}
	if s := f.Flag("require-transport"); s.Given() {
		for name := range strings.SplitSeq(strings.ToLower(s.Value), ",") {
			name = strings.TrimSpace(name)
			if !slices.Contains(check.Transports, name) {
				f.Reject(s, "want any of %s", strings.Join(check.Transports, ", "))
			}
			opts.Require.Transports = append(opts.Require.Transports, name)
		}
	}
	return opts, cmp.Or(f.Err, f.CheckNames(new(report.Report).Forms()))
}
