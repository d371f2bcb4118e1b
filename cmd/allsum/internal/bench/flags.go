package bench

import (
	"cmp"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/cli"
	"github.com/allsum-go/allsum/cmd/allsum/internal/cli/terminal"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/selflaunch"
	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
)

// Flags are the flags of nccl-tests, and those that allsum bench adds to them.
type Flags struct {
	*cli.Place
	*cli.Out
	forRanks []string // the flags that a launcher passes on to the ranks that it starts

	// Options sets these.
	Timeout  time.Duration
	NCCLFile cli.Setting // -J
	table    Table
	counted  bool // -t times -g is the number of ranks to start on each node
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

// AddFlags defines the flags.
func AddFlags(flags *pflag.FlagSet) *Flags {
	flags.SortFlags = false
	f := new(Flags)
	flags.StringP("minbytes", "b", "", "first `size`, in bytes or with K, M or G (default 32M)")
	flags.StringP("maxbytes", "e", "", "last `size` (default 32M)")
	flags.StringP("stepbytes", "i", "", "`size` added at each step (default 1M)")
	flags.StringP("stepfactor", "f", "", "`factor` at each step; above 1 it replaces -i")
	flags.StringP("iters", "n", "", "`number` of timed iterations (default 20)")
	flags.StringP("agg-iters", "m", "", "`number` of operations issued together in each (default 1)")
	flags.StringP("warmup-iters", "w", "", "`number` of operations at each doubling of the size, before the sweep (default 1)")
	flags.StringP("run-cycles", "N", "", "`number` of sweeps; 0 is for ever (default 1)")
	flags.StringP("check", "c", "", "`number` of verified runs at each size (default 1)")
	flags.StringP("op", "o", "", "`operator`: "+joinNames(elem.Ops, elem.Op.String)+"; or all, for those of NCCL (default sum)")
	flags.StringP("datatype", "d", "", "`type`: "+joinNames(elem.AllTypes, typeName)+"; or all, for those of NCCL but fp8 (default float)")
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
	flags.VisitAll(func(flag *pflag.Flag) { f.forRanks = append(f.forRanks, flag.Name) })

	flags.StringP("ngpus", "g", "", "start this `number` of ranks on each node, or for each task of mpirun or srun")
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

// named is like Flag, but an error about the flag also quotes its short form, which is the one that people know.
func (f *Flags) named(name string) cli.Setting {
	s := f.Flag(name)
	if short := f.Flags.Lookup(name).Shorthand; s.Given() && short != "" {
		s.Source += " (-" + short + ")"
	}
	return s
}

// integer reads a flag as C does, where 0x begins hexadecimal and 0 octal.
func (f *Flags) integer(name string, least, most, fallback int) int {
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

// float reads a number from 0 to most.
func (f *Flags) float(s cli.Setting, most, fallback float64) float64 {
	if !s.Given() {
		return fallback
	}
	n, err := strconv.ParseFloat(strings.TrimSpace(s.Value), 64)
	if err != nil || !(n >= 0 && n <= most) {
		f.Reject(s, "want a number from 0 to %g", most)
	}
	return n
}

// Options interprets the arguments, the flags and the variables. readBackend reads
// --backend, which other commands have too. Any error is a UsageError.
func (f *Flags) Options(args []string, readBackend func(*cli.Reader) string) (opts Options, err error) {
	if len(args) == 0 {
		return opts, cli.UsageErrorf("name a collective: %s", strings.Join(Programs(), ", "))
	}
	if len(args) > 1 {
		return opts, cli.UsageErrorf("%q is no flag, and this command takes one collective", args[1])
	}
	var isFile bool
	opts.Program, isFile = Lookup(args[0])
	if opts.Program == "" {
		return opts, cli.UsageErrorf("%q is none of %s", args[0], strings.Join(Programs(), ", "))
	}
	for _, u := range unsupported {
		if s := f.named(u.name); s.Given() && (s.Value != u.off || u.off == "") {
			f.Reject(s, "allsum bench does not support %s", u.what)
		}
	}
	f.readSweep(&opts.Plan)
	if find(opts.Program).kind.Reduces() {
		f.keepFitting(&opts.Plan)
	}
	f.readTiming(&opts.Plan)
	f.readVariables(&opts)
	f.readOutput()

	opts.Backend = readBackend(&f.Reader)
	opts.Buffers = f.Flag("buffers").Value
	opts.Library = f.Flag("nccl-lib").Value
	if s := f.Flag("buffers"); s.Given() && s.Value != Slice && s.Value != Array {
		f.Reject(s, "want slice or array")
	} else if s.Value == Slice && opts.Backend == NCCL {
		f.Reject(s, "slices never travel through NCCL")
	}
	if f.Err == nil && opts.needsNCCL() != "" {
		if opts.Backend == CPU {
			f.Reject(f.Flag("backend"), "%s need NCCL", opts.needsNCCL())
		} else if opts.Buffers == Slice {
			f.Reject(f.Flag("buffers"), "%s need NCCL, through which slices never travel", opts.needsNCCL())
		}
	}
	opts.Sample = f.JSON || len(f.Files) > 0 || f.table.Percentiles
	opts.Threads = f.integer("nthreads", 1, launch.MaxRanksPerNode, 1)
	opts.GPUs = f.integer("ngpus", 1, launch.MaxRanksPerNode, 1)
	if opts.Threads*opts.GPUs > launch.MaxRanksPerNode {
		f.Reject(f.named("nthreads"), "with %v, that is more than %d ranks on a node", f.named("ngpus"), launch.MaxRanksPerNode)
	}
	f.counted = isFile || f.Flags.Changed("ngpus") || f.Flags.Changed("nthreads")
	f.integer("parallel-init", 0, 1, 0) // it has no effect, but must be valid
	f.Timeout = time.Duration(f.integer("timeout", 0, math.MaxInt32, 0)) * time.Second
	return opts, f.Err
}

func (f *Flags) readSweep(p *Plan) {
	size := func(name string, fallback int) int {
		return parsed(&f.Reader, f.named(name), parseSize, fallback)
	}
	p.MinBytes = size("minbytes", 32<<20)
	p.MaxBytes = size("maxbytes", 32<<20)
	p.StepBytes = size("stepbytes", 1<<20)
	p.StepFactor = f.integer("stepfactor", 0, math.MaxInt32, 1)
	switch {
	case p.MinBytes > p.MaxBytes:
		f.Reject(cmp.Or(f.named("maxbytes"), f.named("minbytes")), "the first size, -b %d, is above the last, -e %d", p.MinBytes, p.MaxBytes)
	case p.MinBytes < p.MaxBytes && p.StepBytes == 0 && p.StepFactor <= 1:
		f.Reject(f.named("stepbytes"), "the sweep would never end")
	}
	p.Types = parsed(&f.Reader, f.named("datatype"), parseTypes, []elem.Type{elem.Float32})
	p.Ops = parsed(&f.Reader, f.named("op"), parseOps, []elem.Op{elem.Sum})
	p.Root = EachRoot
	if f.Flag("root").Value != "all" {
		p.Root = f.integer("root", EachRoot, rendezvous.MaxSize-1, 0)
	}
	p.Cycles = f.integer("run-cycles", 0, math.MaxInt32, 1)
	p.Checks = f.integer("check", 0, math.MaxInt32, 1)
	p.Unalign = f.integer("unalign", 0, 1<<20, 0)
}

// keepFitting leaves out what "all" names and the other of -d and -o does not fit.
// If both are "all", everything fits.
func (f *Flags) keepFitting(p *Plan) {
	typ, op := p.Types[0], p.Ops[0]
	switch {
	case len(p.Types) > 1:
		p.Types = slices.DeleteFunc(p.Types, func(t elem.Type) bool { return !op.Fits(t) })
	case op.Fits(typ):
		p.Ops = slices.DeleteFunc(p.Ops, func(o elem.Op) bool { return !o.Fits(typ) })
	default:
		given := f.named("op")
		if !given.Given() {
			given = f.named("datatype")
		}
		f.Reject(given, "%v", op.Unfit(typ))
	}
}

func (f *Flags) readTiming(p *Plan) {
	p.Iters = f.integer("iters", 1, math.MaxInt32, 20)
	p.AggIters = f.integer("agg-iters", 1, 1024, 1)
	p.Warmups = f.integer("warmup-iters", 0, math.MaxInt32, 1)
	p.Blocking = Blocking(f.integer("blocking", 0, int(UntimedBarrier), 0))
	p.Average = Average(f.integer("average", 0, int(AverageMax), int(AverageMean)))
	p.PerIter = f.integer("per-iter-timing", 0, 1, 0) == 1
	p.Skip = f.integer("per-iter-skip", 0, min(p.Iters, maxSamples)-1, 0)
	p.Graphs = f.integer("cudagraph", 0, math.MaxInt32, 0)
	if p.Graphs > 0 && (p.Blocking != BackToBack || p.PerIter || p.Skip > 0) {
		f.Reject(f.named("cudagraph"), "a graph has no iterations to wait for or to time, so it does not go with -z, -I or -K")
	}
	register := f.integer("local-register", 0, 2, 0)
	p.Register = register > 0
	if register == 2 {
		f.Reject(f.named("local-register"), "allsum bench does not support symmetric windows")
	}
}

func (f *Flags) readVariables(opts *Options) {
	opts.Device = f.Number(cli.Variable("NCCL_TESTS_DEVICE"), 0, launch.MaxRanksPerNode, -1)
	opts.MinBW = f.float(cli.Variable("NCCL_TESTS_MIN_BW"), 1e9, -1)
	if mask := cli.Variable("NCCL_TESTS_SPLIT_MASK"); mask.Given() {
		opts.Split = parsed(&f.Reader, mask, parseMask, Split{})
	} else {
		opts.Split = parsed(&f.Reader, cli.Variable("NCCL_TESTS_SPLIT"), parseSplit, Split{})
	}
	if opts.Program != "alltoallv" {
		return
	}
	opts.Spread = f.float(cli.Variable("NCCL_TESTS_ALLTOALLV_SPREAD"), 1, 1)
	for _, name := range []string{
		"NCCL_TESTS_ALLTOALLV_MATRIX_FILE", "NCCL_TESTS_ALLTOALLV_MATRIX_SCALE", "NCCL_TESTS_ALLTOALLV_PRINT_SUMMARY",
	} {
		if s := cli.Variable(name); s.Given() && s.Value != "0" {
			f.Reject(s, "allsum bench does not support it")
		}
	}
}

func (f *Flags) readOutput() {
	f.table.Timestamps = f.integer("report-timestamps", 0, 1, 0) == 1
	f.NCCLFile = f.named("output-file")
	if f.NCCLFile.Given() && !strings.HasSuffix(f.NCCLFile.Value, ".json") {
		f.Reject(f.NCCLFile, "want a name that ends in .json")
	}
	f.Err = cmp.Or(f.Err, f.CheckNames(new(Report).Forms()))
}

// RankConfig is like Config, but also obeys -g and -t. In nccl-tests they put several ranks in one
// process. Here each rank is a process, so they make this process a launcher: startedBy is then empty.
func (f *Flags) RankConfig(opts Options) (cfg allsum.Config, startedBy string, err error) {
	cfg, startedBy, err = f.Config()
	if err != nil || opts.Threads*opts.GPUs == 1 {
		return cfg, startedBy, err
	}
	several := f.named("ngpus")
	if opts.GPUs == 1 {
		several = f.named("nthreads")
	}
	if s := f.Flag("nproc-per-node"); s.Given() {
		f.Reject(several, "does not go with %v", s)
	}
	if startedBy != "" && cfg.Size > 1 && !f.TasksAreNodes() {
		f.Reject(several, "this process is one rank of %d, started by %s: start a process for each GPU, with -g 1", cfg.Size, startedBy)
	}
	return allsum.Config{}, "", f.Err
}

// RankJob describes the ranks to start. Any error is a UsageError.
func (f *Flags) RankJob(opts Options) (launch.Job, error) {
	procs := selflaunch.DefaultProcs(opts.Backend != CPU && opts.Buffers != Slice)
	if f.counted {
		procs = launch.Procs{N: opts.Threads * opts.GPUs}
		f.CountedBy("ngpus", "nthreads")
	}
	f.JoinTimeout = f.Timeout
	job, err := f.Job(procs, f.forRanks, "bench", opts.Program)
	if opts.Sample {
		job.Args = append(job.Args, "--percentiles")
	}
	for i := range job.Hosts { // as under mpirun, each slot stands for -t times -g ranks
		job.Hosts[i].Slots *= opts.Threads * opts.GPUs
		if job.Hosts[i].Slots > launch.MaxRanksPerNode {
			return job, cli.UsageErrorf("-g and a host's slots come to more than %d ranks on a node", launch.MaxRanksPerNode)
		}
	}
	if f.Flags.Changed("ngpus") && !f.Flags.Changed("nproc-per-node") {
		job.Procs = procs // the flag comes before PET_NPROC_PER_NODE
	}
	f.WarnIfBound(job.Layout)
	return job, err
}

// NewDisplay returns the Display that the flags ask for.
func (f *Flags) NewDisplay(plan Plan, stdout, stderr io.Writer) *Display {
	table := f.table
	table.Report = &Report{Plan: plan, Args: os.Args, Began: time.Now()}
	return &Display{
		Table: table, Stdout: stdout, Progress: terminal.NewProgress(stderr),
		JSON: f.JSON, Keep: len(f.Files) > 0 || f.NCCLFile.Given(), Names: f.Redactor(),
	}
}
