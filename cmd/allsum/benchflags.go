package main

import (
	"cmp"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/allsum-go/allsum/internal/bench"
	"github.com/allsum-go/allsum/internal/launch"
	"github.com/allsum-go/allsum/internal/rollcall"
)

// benchFlags are the flags of allsum bench.
type benchFlags struct {
	*placeFlags
	*outFlags
	shared []string // the flags that ranks get from the launcher that starts them

	// Options reads these, which are not for package bench.
	threads, gpus int
	counted       bool // those two say how many ranks to start
	timeout       time.Duration
	table         bench.Table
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
	f.outFlags = addOutFlags(flags, ".json, .csv, .html, .xml (JUnit) or .prom")
	for _, u := range unsupported {
		flags.StringP(u.name, u.short, "", "")
		flags.Lookup(u.name).Hidden = true
	}
	f.placeFlags = addPlaceFlags(flags)
	return f
}

// named is like flag, but gives the short form too, which is the one that people know.
func (f *benchFlags) named(name string) setting {
	s := f.flag(name)
	if short := f.flags.Lookup(name).Shorthand; s.given() && short != "" {
		s.source += " (-" + short + ")"
	}
	return s
}

// integer reads a flag as C does, where 0x begins hexadecimal and 0 octal.
func (f *benchFlags) integer(name string, least, most, fallback int) int {
	s := f.named(name)
	if n, err := strconv.ParseInt(strings.TrimSpace(s.value), 0, 64); err == nil && n >= int64(least) && n <= int64(most) {
		return int(n)
	}
	return f.number(s, least, most, fallback)
}

// parsed returns fallback if s is not given, or is rejected.
func parsed[T any](r *settings, s setting, parse func(string) (T, error), fallback T) T {
	if !s.given() {
		return fallback
	}
	value, err := parse(s.value)
	if err != nil {
		r.reject(s, "%v", err)
		return fallback
	}
	return value
}

func (f *benchFlags) fraction(s setting, most, fallback float64) float64 {
	if !s.given() {
		return fallback
	}
	n, err := strconv.ParseFloat(strings.TrimSpace(s.value), 64)
	if err != nil || !(n >= 0 && n <= most) {
		f.reject(s, "want a number from 0 to %g", most)
	}
	return n
}

// options reads the arguments, the flags and nccl-tests' variables. Any error is a usageError.
func (f *benchFlags) options(args []string) (opts bench.Options, err error) {
	if len(args) == 0 {
		return opts, usageErrorf("name a collective: %s", strings.Join(bench.Programs(), ", "))
	}
	if len(args) > 1 {
		return opts, usageErrorf("%q is no flag, and this command takes one collective", args[1])
	}
	if opts.Program, f.counted = bench.Lookup(args[0]); opts.Program == "" {
		return opts, usageErrorf("%q is none of %s", args[0], strings.Join(bench.Programs(), ", "))
	}
	for _, u := range unsupported {
		if s := f.named(u.name); s.given() && (s.value != u.off || u.off == "") {
			f.reject(s, "allsum bench does not support %s", u.what)
		}
	}
	f.readSweep(&opts.Plan)
	f.readTiming(&opts.Plan)
	f.readVariables(&opts)
	f.readOutput()

	opts.Backend, opts.Buffers, opts.Library = f.backend(), f.flag("buffers").value, f.flag("nccl-lib").value
	if s := f.flag("buffers"); s.given() && s.value != bench.Slice && s.value != bench.Array {
		f.reject(s, "want slice or array")
	} else if s.value == bench.Slice && opts.Backend == bench.NCCL {
		f.reject(s, "slices never travel through NCCL")
	}
	if f.err == nil && opts.NeedsNCCL() != "" {
		if opts.Backend == bench.CPU {
			f.reject(f.flag("backend"), "%s need NCCL", opts.NeedsNCCL())
		} else if opts.Buffers == bench.Slice {
			f.reject(f.flag("buffers"), "%s need NCCL, through which slices never travel", opts.NeedsNCCL())
		}
	}
	opts.Sample = f.json || len(f.files) > 0 || f.table.Percentiles
	f.threads, f.gpus = f.integer("nthreads", 1, launch.MaxRanksPerNode, 1), f.integer("ngpus", 1, launch.MaxRanksPerNode, 1)
	if f.threads*f.gpus > launch.MaxRanksPerNode {
		f.reject(f.named("nthreads"), "with %v, that is more than %d ranks on a node", f.named("ngpus"), launch.MaxRanksPerNode)
	}
	f.counted = f.counted || f.flags.Changed("ngpus") || f.flags.Changed("nthreads")
	f.integer("parallel-init", 0, 1, 0)
	f.timeout = time.Duration(f.integer("timeout", 0, math.MaxInt32, 0)) * time.Second
	return opts, f.err
}

func (f *benchFlags) readSweep(p *bench.Plan) {
	size := func(name string, fallback int) int {
		return parsed(&f.settings, f.named(name), bench.ParseSize, fallback)
	}
	p.MinBytes, p.MaxBytes, p.StepBytes = size("minbytes", 32<<20), size("maxbytes", 32<<20), size("stepbytes", 1<<20)
	p.StepFactor = f.integer("stepfactor", 0, math.MaxInt32, 1)
	switch {
	case p.MinBytes > p.MaxBytes:
		f.reject(cmp.Or(f.named("maxbytes"), f.named("minbytes")), "the first size, -b %d, is above the last, -e %d", p.MinBytes, p.MaxBytes)
	case p.MinBytes < p.MaxBytes && p.StepBytes == 0 && p.StepFactor <= 1:
		f.reject(f.named("stepbytes"), "the sweep would never end")
	}
	p.Types = parsed(&f.settings, cmp.Or(f.named("datatype"), setting{"the default", "float"}), bench.ParseTypes, nil)
	p.Ops = parsed(&f.settings, cmp.Or(f.named("op"), setting{"the default", "sum"}), bench.ParseOps, nil)
	if p.Root = bench.EachRoot; f.flag("root").value != "all" {
		p.Root = f.integer("root", bench.EachRoot, rollcall.MaxSize-1, 0)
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
		f.reject(f.named("cudagraph"), "a graph has no iterations to wait for or to time, so it does not go with -z, -I or -K")
	}
	register := f.integer("local-register", 0, 2, 0)
	if p.Register = register > 0; register == 2 {
		f.reject(f.named("local-register"), "allsum bench does not support symmetric windows")
	}
}

func (f *benchFlags) readVariables(opts *bench.Options) {
	const prefix = "NCCL_TESTS_"
	opts.Device = f.number(variable(prefix+"DEVICE"), 0, launch.MaxRanksPerNode, -1)
	opts.MinBW = f.fraction(variable(prefix+"MIN_BW"), 1e9, -1)
	split := variable(prefix + "SPLIT")
	parse := bench.ParseSplit
	if mask := variable(prefix + "SPLIT_MASK"); mask.given() {
		split, parse = mask, bench.ParseMask
	}
	opts.Split = parsed(&f.settings, split, parse, bench.Split{})
	if opts.Program != "alltoallv" {
		return
	}
	opts.Spread = f.fraction(variable(prefix+"ALLTOALLV_SPREAD"), 1, 1)
	for _, name := range []string{"MATRIX_FILE", "MATRIX_SCALE", "PRINT_SUMMARY"} {
		if s := variable(prefix + "ALLTOALLV_" + name); s.given() && s.value != "0" {
			f.reject(s, "allsum bench does not support it")
		}
	}
}

func (f *benchFlags) readOutput() {
	f.table.Timestamps = f.integer("report-timestamps", 0, 1, 0) == 1
	if s := f.named("output-file"); s.given() && !strings.HasSuffix(s.value, ".json") {
		f.reject(s, "want a name that ends in .json")
	}
	f.err = cmp.Or(f.err, f.checkNames(new(bench.Report).Forms()))
}
