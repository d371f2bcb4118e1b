package main

import (
	"cmp"
	"os"
	"strings"
	"time"

	"github.com/allsum-go/allsum/internal/launch"
	"github.com/allsum-go/allsum/internal/mesh"
)

// After one rank has ended in failure, the others have the same verdict within
// rankGrace, unless they are still waiting to join. Once told to stop, they need
// rankStop to agree on that.
const rankGrace, rankStop = 2 * time.Second, 4 * time.Second

// defaultProcs is the ranks of a node for which the user gave no number.
func defaultProcs(gpus bool) launch.Procs {
	return launch.Procs{GPUs: gpus, CPUs: true, MaxCPUs: 8, Min: 2}
}

// rankJob describes ranks that run this binary with args, and with those of the
// shared flags that were given. Any error is a usageError.
func (f *placeFlags) rankJob(fallback launch.Procs, shared []string, args ...string) (launch.Job, error) {
	job := launch.Job{Args: args, Env: []string{launchedVariable + "=" + f.startedBy()}, Grace: rankGrace, StopTimeout: rankStop}
	for _, name := range shared {
		if s := f.flag(name); s.given() {
			job.Args = append(job.Args, s.source+"="+s.value)
		}
	}
	var err error
	if job.Layout, err = f.layout(fallback); err != nil || len(job.Hosts) > 0 {
		return job, err
	}
	if _, err := mesh.LocalAddrs(cmp.Or(f.flag("interface").value, os.Getenv("ALLSUM_INTERFACE"))); err != nil {
		return job, usageError{err}
	}
	return job, nil
}

// startedBy names the flags and variables for which the command starts ranks.
func (f *placeFlags) startedBy() string {
	var given []string
	for _, name := range f.starting {
		if s := f.get(name); s.given() {
			given = append(given, s.source)
		}
	}
	if len(given) == 0 {
		return "allsum itself, as no launcher's variables are set"
	}
	return "allsum itself, for " + strings.Join(given, " ")
}
