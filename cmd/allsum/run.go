package main

import (
	"cmp"
	"math"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/cmd/allsum/internal/cli"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/procgroup"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/selflaunch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch"
)

func newRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] PROGRAM [ARGS...]",
		Short: "Start the ranks of any program, as torchrun does",
		Long: `Start the ranks of any program, with torchrun's flags and variables.

A PROGRAM that ends in .py runs under Python, and any other directly. The first
failure ends the ranks on all nodes.

Ranks that use torch.distributed are watched, with no change to the script. If
they hang, differ in a call, crash or keep waiting for a slow rank, it names the
rank at fault, with its Python lines.

With --nnodes MIN:MAX or --spares, and --max-restarts, the job outlives a node.

Flags take - or _. torchrun's take their defaults from variables such as
PET_NPROC_PER_NODE.

Exit codes: 0 all ranks succeeded, 1 the nodes did not meet, one was lost, the
job hung or its output could not be written, 64 a bad flag or variable,
126 PROGRAM cannot be run, 127 it is missing.
Otherwise the code is that of the first rank to fail, or 128 + n for signal n.`,
		Example: `  allsum run --nproc-per-node 8 train.py --epochs 3
  allsum run --nproc-per-node 8 --hang-seconds 300 --out job.html train.py
  allsum run --nnodes 2 --node-rank 1 --master-addr a --nproc-per-node gpu ./train
  allsum run --hosts 'a,b[1-4]' --nproc-per-node gpu ./train
  allsum run --hosts 'node[1-9]' --spares 1 --max-restarts 5 --preflight --nproc-per-node gpu train.py`,
		DisableFlagsInUseLine: true,
	}
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().SortFlags = false
	flags := addRunFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		job, err := flags.job(args)
		if err != nil {
			return err
		}
		if err := flags.out.CheckFiles(); err != nil && job.MayBeFirst(cmd.Context()) {
			return err
		}
		console := &launch.Console{Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr()}
		notice := func(text string) { console.Message("allsum run: " + text + "\n") }
		warn(cmd, flags.Warnings)
		began := time.Now()
		outcome := launch.Run(cmd.Context(), job, launch.Hooks{
			Stdin: os.Stdin, Output: console.Write, Notice: notice, Summary: notice, StdoutApart: stdoutIsApart(),
		})
		if !flags.save(cmd, job, outcome, began) {
			return exitCode(max(outcome.ExitCode(), 1))
		}
		return exitCode(outcome.ExitCode())
	}
	return cmd
}

// stdoutIsApart reports whether stdout leads elsewhere than stderr. In one file, their lines must keep their order.
func stdoutIsApart() bool {
	stdout, errOut := os.Stdout.Stat()
	stderr, errErr := os.Stderr.Stat()
	return errOut == nil && errErr == nil && !os.SameFile(stdout, stderr)
}

// save writes the files of --out, if this is node 0's launcher. It reports whether nothing was lost.
func (f *runFlags) save(cmd *cobra.Command, job launch.Job, outcome launch.Outcome, began time.Time) bool {
	if len(f.out.Files) == 0 || !selflaunch.IsFirst(cmd.Context(), job, outcome) {
		return true
	}
	r := outcome.Report()
	r.Seconds = time.Since(began).Round(time.Millisecond).Seconds()
	r.Ended = time.Now().UTC().Truncate(time.Second)
	return f.out.Save(cmd, r.Forms())
}

// refusedFlags are torchrun's flags that allsum does not have, each with what to use instead.
var refusedFlags = []struct{ name, instead string }{
	{"logs-specs", "see --log-dir, --redirects and --tee"},
	{"event-log-handler", "allsum has no event log"},
	{"duplicate-stdout-filters", "use --tee, and search the log"},
	{"duplicate-stderr-filters", "use --tee, and search the log"},
	{"print-completion", "see 'allsum completion'"},
}

// runFlags are the flags of allsum run.
type runFlags struct {
	*cli.Launch
	out cli.Out
}

func addRunFlags(flags *pflag.FlagSet) *runFlags {
	f := &runFlags{Launch: cli.AddLaunch(flags)}
	f.Elastic = true
	flags.String("max-restarts", "", "`number` of times that all ranks start again after one fails, or a node is lost (default 0)")
	flags.String("spares", "", "`number` of further nodes, which wait to take the place of one that is lost or at fault")
	flags.String("preflight", "", "``check the nodes before the start and after each failure, and leave out those at fault; --preflight=full adds --gpu-health")
	flags.Lookup("preflight").NoOptDefVal = "true"
	flags.String("exclude", "", "never use these hosts: a `list` like a,b[1-4]")
	flags.String("numa-binding", "", "bind each rank to CPUs near its GPU: `node`, socket, exclusive or core-complex")
	flags.String("stall-seconds", "", "`seconds` that PyTorch's ranks may wait, before allsum names the rank at fault (default 60)")
	flags.String("hang-seconds", "", "`seconds` that they may wait, before the job fails (default: no limit)")
	flags.Bool("no-watch", false, "do not watch PyTorch's ranks, and leave PYTHONPATH as it is")
	flags.StringArrayVar(&f.out.Files, "out", nil, "save the job's report in this `file`: .json, .html, .xml (JUnit) or .prom; can be repeated")
	flags.BoolP("module", "m", false, "PROGRAM is a Python module")
	flags.Bool("no-python", false, "run PROGRAM directly, even if it ends in .py")
	flags.Bool("run-path", false, "run PROGRAM under Python, whatever it ends in")
	cli.AddEnv(flags, "x")
	flags.String("role", "", "the ranks' ROLE_NAME, a `name` (default \"default\")")
	flags.Bool("virtual-local-rank", false, "show each rank one GPU, and set LOCAL_RANK=0")
	flags.Bool("share-gpus", false, "the same, with more ranks than GPUs: for testing a script that wants a GPU for each")
	flags.String("log-dir", "", "`directory` for log files (default: a temporary one)")
	flags.StringP("redirects", "r", "", "`streams` that go to log files only: 1 stdout, 2 stderr, 3 both, or 0:1,1:2 by local rank")
	flags.StringP("tee", "t", "", "`streams` that go to log files and, with a prefix, to the console")
	flags.String("local-ranks-filter", "", "show only these local `ranks`, such as 0,1")
	flags.String("log-line-prefix-template", "", "`text` before every line, with ${rank}, ${local_rank}, ${role_name}, ${hostname}")
	flags.String("signals-to-handle", "", "`signals` that are forwarded and end the job (default SIGTERM,SIGINT,SIGHUP,SIGQUIT)")
	flags.String("shutdown-timeout", "", "`seconds` from the first signal to SIGKILL (default 30)")

	hidden := func(name string) {
		flags.String(name, "", "")
		flags.Lookup(name).Hidden = true
	}
	hidden("monitor-interval")
	hidden("start-method")
	for _, refused := range refusedFlags {
		hidden(refused.name)
	}
	return f
}

// job reads the flags, their variables and the arguments. Any error is a UsageError.
func (f *runFlags) job(args []string) (launch.Job, error) {
	for _, refused := range refusedFlags {
		if s := f.Get(refused.name); s.Given() && s.Value != "null" {
			f.Reject(s, "not supported: %s", refused.instead)
		}
	}
	// These two are checked, but have no effect: an exit is seen at once, and ranks are
	// always new programs.
	f.Seconds(f.Get("monitor-interval"))
	if s := f.Get("start-method"); s.Given() && !slices.Contains([]string{"spawn", "fork", "forkserver"}, s.Value) {
		f.Reject(s, "want spawn, fork or forkserver")
	}
	job := launch.Job{
		Env:              f.Env(),
		Role:             f.Get("role").Value,
		VirtualLocalRank: f.Boolean(f.Get("virtual-local-rank")),
		ShareGPUs:        f.Boolean(f.Flag("share-gpus")),
		MaxRestarts:      f.Number(f.Get("max-restarts"), 0, math.MaxInt32, 0),
		Preflight:        f.preflight(),
		Exclude:          f.Excluded(),
		NUMABinding:      f.numaBinding(),
		Logs:             f.logs(),
		Watch:            f.watch(),
		StopTimeout:      f.Seconds(f.Get("shutdown-timeout", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT")),
		Signals:          f.signals(),
	}
	var err error
	if job.Layout, err = f.Layout(launch.Procs{N: 1}); err != nil {
		return job, err
	}
	if s := f.Flag("spares"); s.Given() && job.MaxRestarts == 0 && job.MinNodes > 0 {
		f.Warnings = append(f.Warnings, "without --max-restarts, a spare steps in only before the start")
	}
	if len(args) == 0 || args[0] == "" {
		return job, cli.UsageErrorf("no PROGRAM to run")
	}
	job.Program, job.Args = args[0], args[1:]
	job.Python = f.python(job.Program)
	if len(job.Hosts) > 0 && job.Python == launch.NoPython && isThisBinary(job.Program) {
		job.Program = "" // a host may have only the copy that the launcher sends
	}
	return job, cmp.Or(f.Err, f.out.CheckNames(new(report.Job).Forms()))
}

func (f *runFlags) preflight() launch.Preflight {
	s := f.Flag("preflight")
	if strings.EqualFold(s.Value, "full") {
		return launch.FullPreflight
	}
	on, err := strconv.ParseBool(cmp.Or(s.Value, "false"))
	if err != nil {
		f.Reject(s, "want --preflight or --preflight=full")
	}
	if !on {
		return launch.NoPreflight
	}
	return launch.LinksPreflight
}

func (f *runFlags) numaBinding() procgroup.NUMABinding {
	s := f.Get("numa-binding")
	if !s.Given() || s.Value == "null" {
		return ""
	}
	binding, err := procgroup.ParseNUMABinding(s.Value)
	if err != nil {
		f.Reject(s, "%v", err)
	}
	if other := f.Flag("bind-to"); other.Given() {
		f.Reject(s, "does not go with %s", other.Source)
	}
	return binding
}

func (f *runFlags) watch() watch.Options {
	stall, hang := f.Flag("stall-seconds"), f.Flag("hang-seconds")
	limit := func(s cli.Setting) time.Duration {
		d := f.Seconds(s)
		if s.Given() && d < time.Second {
			f.Reject(s, "want at least 1 second")
		}
		return d
	}
	if !f.Boolean(f.Flag("no-watch")) {
		return watch.Options{Stall: cmp.Or(limit(stall), time.Minute), Hang: limit(hang)}
	}
	if s := cmp.Or(stall, hang); s.Given() {
		f.Reject(s, "does not go with --no-watch")
	}
	return watch.Options{}
}

func (f *runFlags) python(program string) launch.Python {
	module, direct := f.Get("module"), f.Boolean(f.Get("no-python"))
	switch {
	case f.Boolean(f.Get("run-path")):
		return launch.PythonScript
	case f.Boolean(module):
		if direct {
			f.Reject(module, "does not go with --no-python")
		}
		return launch.PythonModule
	case !direct && strings.HasSuffix(program, ".py"):
		return launch.PythonScript
	}
	return launch.NoPython
}

func isThisBinary(program string) bool {
	self, _ := os.Executable()
	path, _ := exec.LookPath(program)
	a, errA := os.Stat(self)
	b, errB := os.Stat(path)
	return errA == nil && errB == nil && os.SameFile(a, b)
}

func (f *runFlags) logs() launch.Logs {
	streams := func(s cli.Setting) launch.Streams {
		parsed, err := launch.ParseStreams(cmp.Or(s.Value, "0"))
		if err != nil {
			f.Reject(s, "%v", err)
		}
		return parsed
	}
	logs := launch.Logs{
		Dir:       f.Get("log-dir").Value,
		Redirects: streams(f.Get("redirects")),
		Tee:       streams(f.Get("tee")),
		Prefix:    f.Get("log-line-prefix-template", "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE").Value,
	}
	if filter := f.Get("local-ranks-filter"); filter.Value != "" {
		for item := range strings.SplitSeq(filter.Value, ",") {
			logs.Shown = append(logs.Shown, f.Number(cli.Setting{Source: filter.Source, Value: item}, 0, launch.MaxRanksPerNode-1, 0))
		}
	}
	return logs
}

func (f *runFlags) signals() []syscall.Signal {
	s := f.Get("signals-to-handle")
	if !s.Given() {
		return nil
	}
	// The others cannot be caught, or are in use between the job's processes.
	usable := []syscall.Signal{
		syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGXCPU,
	}
	var signals []syscall.Signal
	for name := range strings.SplitSeq(s.Value, ",") {
		sig := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(name)), "SIG"))
		if !slices.Contains(usable, sig) {
			f.Reject(s, "%q is not one of SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM and SIGXCPU", name)
		}
		signals = append(signals, sig)
	}
	return signals
}
