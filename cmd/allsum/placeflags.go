package main

import (
	"cmp"
	"os"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/jobenv"
	"github.com/allsum-go/allsum/internal/rollcall"
)

// launchedVariable is set for ranks that the command started for itself. It
// holds what they report as their way of starting.
const launchedVariable = "ALLSUM_LAUNCHED_BY"

// placeFlags tell a command that can be a rank, or start ranks, which to do.
type placeFlags struct{ *launchFlags }

func addPlaceFlags(flags *pflag.FlagSet) *placeFlags {
	flags.String("rank", "", "be the rank with this `number`, started by hand")
	flags.String("world-size", "", "with --rank, the `number` of ranks (default 2)")
	return &placeFlags{addLaunchFlags(flags)}
}

// place returns this process's Config as a rank, and what started it. If that
// is empty, the process is to start ranks. Any error is a usageError.
//
// Flags reach the Config by way of the variables, so that they mean the same.
func (f *placeFlags) place() (cfg allsum.Config, startedBy string, err error) {
	rank, size := f.flag("rank"), f.flag("world-size")
	switch {
	case rank.given():
		n := f.number(size, 1, rollcall.MaxSize, 2)
		i := f.number(rank, 0, rollcall.MaxSize-1, 0)
		if i >= n {
			f.reject(rank, "with %v, ranks go from 0 to %d", cmp.Or(size, setting{"--world-size", "2"}), n-1)
		}
		setenv("WORLD_SIZE", strconv.Itoa(n))
		setenv("RANK", strconv.Itoa(i))
		setenv("LOCAL_WORLD_SIZE", "")
		f.unused("with --rank", f.starting...)
		startedBy = "hand, with --rank"
	case size.given():
		f.reject(size, "needs --rank; to start that many ranks here, use --nproc-per-node")
	case f.asked(): // a surrounding job's variables are not about the new one
		return f.ownJob()
	}
	host, port := f.master(f.flag("master-addr"), f.flag("master-port"))
	if f.err != nil {
		return cfg, "", f.err
	}
	if host != "" {
		setenv("MASTER_ADDR", host)
	}
	if port != 0 && strconv.Itoa(port) != os.Getenv("MASTER_PORT") {
		setenv("MASTER_PORT", strconv.Itoa(port))
		setenv("TORCHELASTIC_USE_AGENT_STORE", "False") // a launcher's store is on another port
	}
	job, err := jobenv.Read(os.Getenv)
	if err != nil {
		return cfg, "", usageError{err}
	}
	if job.Launcher == "" {
		return f.ownJob()
	}
	if cfg, err = allsum.FromEnv(); err != nil {
		return cfg, "", usageError{err}
	}
	cfg.Interface = cmp.Or(f.flag("interface").value, cfg.Interface)
	return cfg, cmp.Or(startedBy, os.Getenv(launchedVariable), job.Launcher), nil
}

// ownJob checks the variables that the ranks about to be started will read.
func (f *placeFlags) ownJob() (cfg allsum.Config, startedBy string, err error) {
	if _, err := jobenv.ReadSettings(os.Getenv); err != nil {
		return cfg, "", usageError{err}
	}
	return cfg, "", f.err
}

func setenv(name, value string) {
	_ = os.Setenv(name, value) // it fails only on a NUL, which no argument can hold
}
