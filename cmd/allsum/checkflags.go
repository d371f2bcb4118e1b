package main

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/allsum-go/allsum/internal/check"
	"github.com/allsum-go/allsum/internal/cpu/shm"
	"github.com/allsum-go/allsum/internal/report"
)

// checkFlags are the flags of allsum check.
type checkFlags struct {
	*placeFlags
	*outFlags
	shared []string // the flags that ranks get from the launcher that starts them
}

func addCheckFlags(flags *pflag.FlagSet) *checkFlags {
	flags.SortFlags = false
	f := new(checkFlags)
	flags.String("backend", "", "`auto` (the default: NCCL if any host has a GPU), cpu or nccl")
	flags.String("nccl-lib", "", "NCCL's `file`, instead of searching for it")
	flags.String("interface", "", "network `interfaces` to use, in NCCL_SOCKET_IFNAME's syntax")
	flags.String("timeout-seconds", "", "`seconds` for the whole check (default 120)")
	flags.String("tensor-elements", "", "`number` of elements in the long calls (default 1048576)")
	flags.String("require-world-size", "", "fail unless the job has exactly this `number` of ranks")
	flags.String("require-hosts", "", "fail unless the job has at least this `number` of hosts")
	flags.String("require-gpus", "", "fail unless the job uses at least this `number` of GPUs")
	flags.String("require-transport", "", "fail unless the data took these `transports`: "+strings.Join(check.Transports, ", "))
	flags.String("links", "", "also measure the links: above 32 hosts a sample, or with --links=`all` every pair")
	flags.Lookup("links").NoOptDefVal = "true"
	flags.String("min-gbit", "", "measure the links, and fail if one between hosts is under this `rate` in Gbit/s")
	flags.Bool("strict", false, "fail on warnings too")
	flags.BoolP("verbose", "v", false, "log every step to stderr")
	flags.VisitAll(func(flag *pflag.Flag) { f.shared = append(f.shared, flag.Name) })
	f.outFlags = addOutFlags(flags, ".json, .html, .xml (JUnit) or .prom")
	f.placeFlags = addPlaceFlags(flags)
	return f
}

var backends = map[string]string{"auto": check.Auto, "cpu": check.CPU, "gloo": check.CPU, "nccl": check.NCCL, "rccl": check.NCCL}

// backend reads --backend.
func (r *settings) backend() string {
	s := r.flag("backend")
	name := backends[strings.ToLower(s.value)]
	if s.given() && name == "" {
		r.reject(s, "want auto, cpu or nccl")
	}
	return cmp.Or(name, check.Auto)
}

// links reads --links and --min-gbit.
func (f *checkFlags) links() (l check.Links) {
	s, floor := f.flag("links"), f.flag("min-gbit")
	if l.All = strings.EqualFold(s.value, "all"); s.given() && !l.All {
		var err error
		if l.Measure, err = strconv.ParseBool(s.value); err != nil {
			f.reject(s, "want --links or --links=all")
		}
	}
	if floor.given() {
		var err error
		if l.MinGbit, err = strconv.ParseFloat(floor.value, 64); err != nil || !(l.MinGbit > 0) || math.IsInf(l.MinGbit, 0) {
			f.reject(floor, "want a number of Gbit/s above 0")
		}
	}
	l.Measure = l.Measure || l.All || floor.given()
	return l
}

// bytesPerElement is how much memory a rank needs for each of --tensor-elements:
// two buffers of float32, what they should hold, and the same in an Array.
const bytesPerElement = 32

// options reads the flags that say what to check. Any error is a usageError.
func (f *checkFlags) options() (check.Options, error) {
	count := func(name string) int { return f.number(f.flag(name), 1, math.MaxInt32, 0) }
	backend, timeout, elements := f.flag("backend"), f.flag("timeout-seconds"), f.flag("tensor-elements")
	opts := check.Options{
		Backend:  f.backend(),
		Elements: f.number(elements, 1, 1<<40, 1<<20),
		Timeout:  cmp.Or(f.seconds(timeout), 120*time.Second),
		Library:  f.flag("nccl-lib").value,
		Strict:   f.boolean(f.flag("strict")),
		Verbose:  f.boolean(f.flag("verbose")),
		Links:    f.links(),
		Require:  check.Requirements{WorldSize: count("require-world-size"), Hosts: count("require-hosts"), GPUs: count("require-gpus")},
	}
	if opts.Timeout < time.Millisecond {
		f.reject(timeout, "want a number of seconds above 0")
	}
	if need := uint64(opts.Elements) * bytesPerElement; need > shm.Installed() {
		f.reject(elements, "each rank would need %d MiB, and this host has %d", need>>20, shm.Installed()>>20)
	}
	if opts.Backend == check.CPU && opts.Require.GPUs > 0 {
		f.reject(f.flag("require-gpus"), "does not go with %v", backend)
	}
	if s := f.flag("require-transport"); s.given() {
		for name := range strings.SplitSeq(strings.ToLower(s.value), ",") {
			if name = strings.TrimSpace(name); !slices.Contains(check.Transports, name) {
				f.reject(s, "want any of %s", strings.Join(check.Transports, ", "))
			}
			opts.Require.Transports = append(opts.Require.Transports, name)
		}
	}
	return opts, cmp.Or(f.err, f.checkNames(new(report.Report).Forms()))
}
