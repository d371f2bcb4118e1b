package cli

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/selflaunch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/pmix"
	"github.com/allsum-go/allsum/internal/engine"
	"github.com/allsum-go/allsum/internal/job/env"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// Place holds the flags that tell a command to be a rank, or to start ranks.
type Place struct{ *Launch }

// AddPlace defines the flags.
func AddPlace(flags *pflag.FlagSet) *Place {
	flags.String("rank", "", "be the rank with this `number`, started by hand")
	flags.String("world-size", "", "with --rank, the `number` of ranks (default 2)")
	if flags.Lookup("env") == nil {
		AddEnv(flags, "")
	}
	return &Place{AddLaunch(flags)}
}

// Config returns this process's Config as a rank, and what started it. If that
// is empty, the process is to start ranks. Any error is a UsageError.
//
// Flags reach the Config by way of the variables, so that they mean the same.
func (f *Place) Config() (cfg allsum.Config, startedBy string, err error) {
	rank, size := f.Flag("rank"), f.Flag("world-size")
	switch {
	case rank.Given():
		n := f.Number(size, 1, rendezvous.MaxSize, 2)
		i := f.Number(rank, 0, rendezvous.MaxSize-1, 0)
		if i >= n {
			f.Reject(rank, "with %v, ranks go from 0 to %d", cmp.Or(size, Setting{"--world-size", "2"}), n-1)
		}
		setenv("WORLD_SIZE", strconv.Itoa(n))
		setenv("RANK", strconv.Itoa(i))
		setenv("LOCAL_WORLD_SIZE", "")
		f.unused("with --rank", f.starting...)
		startedBy = "hand, with --rank"
	case size.Given():
		f.Reject(size, "needs --rank; to start that many ranks here, use --nproc-per-node")
	case slices.ContainsFunc(f.starting, f.Flags.Changed): // a surrounding job's variables are not about the new one
		return f.ownJob()
	case inKubeflowPod(), inInteractiveStep():
		return f.ownJob()
	}
	host, port := f.Master()
	if f.Err != nil {
		return cfg, "", f.Err
	}
	if host != "" {
		setenv("MASTER_ADDR", host)
	}
	if port != 0 && strconv.Itoa(port) != os.Getenv("MASTER_PORT") {
		setenv("MASTER_PORT", strconv.Itoa(port))
		setenv("TORCHELASTIC_USE_AGENT_STORE", "False") // a launcher's store is on another port
	}
	job, err := env.Read(os.Getenv)
	if err != nil {
		return cfg, "", UsageError{err}
	}
	if job.Launcher == "" {
		return f.ownJob()
	}
	fromEnv, err := engine.ConfigFromEnv(os.Getenv, pmix.Opener())
	if err != nil {
		return cfg, "", UsageError{err}
	}
	cfg = allsum.Config(fromEnv)
	f.unused("in a rank that allsum did not start: set the variable where you start it", "env")
	cfg.Interface = cmp.Or(f.Flag("interface").Value, cfg.Interface)
	return cfg, cmp.Or(startedBy, selflaunch.StartedBy(), job.Launcher), nil
}

// inKubeflowPod reports whether RANK and WORLD_SIZE are those that a PyTorchJob
// gives a whole pod. A launcher in the pod would have set LOCAL_RANK.
func inKubeflowPod() bool {
	return Variable("RANK").Given() && Variable("PET_NNODES").Given() && !Variable("LOCAL_RANK").Given()
}

// TasksAreNodes makes each task of srun or mpirun a node of the job that is to be
// started. It reports whether this process is such a task.
func (f *Place) TasksAreNodes() bool {
	job, err := env.Read(os.Getenv)
	if err != nil || job.Task.Command == "" {
		return false
	}
	f.tasks = Setting{job.Task.Command, strconv.Itoa(job.Size)}
	return true
}

// ownJob checks the variables that the ranks about to be started will read.
func (f *Place) ownJob() (cfg allsum.Config, startedBy string, err error) {
	if _, err := env.ReadSettings(os.Getenv); err != nil {
		return cfg, "", UsageError{err}
	}
	return cfg, "", f.Err
}

// Job describes ranks that run this binary with args, and with those of the
// shared flags that were given. Any error is a UsageError.
func (f *Place) Job(fallback launch.Procs, shared []string, args ...string) (launch.Job, error) {
	for _, name := range shared {
		if s := f.Flag(name); s.Given() {
			args = append(args, s.Source+"="+s.Value)
		}
	}
	layout, err := f.Layout(fallback)
	if err == nil && len(layout.Hosts) == 0 && layout.Nodes <= 1 { // of several nodes, the ranks refuse it, so that all learn of it
		if _, err = mesh.LocalAddrs(cmp.Or(f.Flag("interface").Value, os.Getenv("ALLSUM_INTERFACE"))); err != nil {
			err = UsageError{err}
		}
	}
	job := selflaunch.Job(layout, f.StartedBy(), args)
	job.Env = append(f.Env(), job.Env...)
	return job, cmp.Or(err, f.Err)
}

// CountedBy names further flags that say how many ranks to start.
func (f *Place) CountedBy(names ...string) { f.starting = append(f.starting, names...) }

// StartedBy names the flags and variables for which the command starts ranks.
func (f *Place) StartedBy() string {
	var given []string
	for _, name := range f.starting {
		if s := f.Get(name); s.Given() {
			given = append(given, s.Source)
		}
	}
	if f.tasks.Given() {
		return "allsum itself under " + f.tasks.Source + ", for " + strings.Join(given, " ")
	}
	if len(given) == 0 && inInteractiveStep() {
		return "allsum itself, in the shell of srun --pty"
	}
	if len(given) == 0 {
		return "allsum itself, as no launcher's variables are set"
	}
	return "allsum itself, for " + strings.Join(given, " ")
}

func setenv(name, value string) {
	_ = os.Setenv(name, value) // it fails only on a NUL, which no argument can hold
}
