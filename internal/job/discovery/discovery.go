// Package discovery finds rank 0 for the tasks of srun and of MPI launchers, whose
// variables do not tell where it is.
package discovery

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/allsum-go/allsum/internal/job/env"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
)

// A Finder finds rank 0 for one task.
type Finder struct {
	job  env.Job
	open Opener // under PMI and PMIx

	// found is where rank 0 serves the store, once that is known. A process may join
	// several times, but a launcher's PMI serves it only once.
	found atomic.Pointer[string]
}

// New returns nil unless the job has several tasks. If openPMIx is nil and the job
// needs it, the error says what to do instead.
func New(job env.Job, openPMIx Opener) (*Finder, error) {
	if job.Task.Command == "" || job.Size == 1 {
		return nil, nil
	}
	f := &Finder{job: job}
	switch job.Task.Search {
	case env.PMI:
		f.open = func(ctx context.Context) (Exchange, error) { return openPMI(ctx, job.Task.PMIFD) }
	case env.PMIx:
		if openPMIx == nil {
			return nil, f.cannotAsk(errors.New("this program cannot load libpmix"))
		}
		f.open = openPMIx
	}
	return f, nil
}

// IsFor reports whether these are the values of the job that f was made for. f may be nil.
func (f *Finder) IsFor(rank, size int, addr string) bool {
	return f != nil && rank == f.job.Rank && size == f.job.Size && addr == f.job.Addr
}

// Find returns the master address. Under an MPI launcher, rank 0 offers the addresses of
// the interfaces that pass the filter, and must open the master port soon after. Under Slurm,
// the address is that of the task whose NodeRank is 0, and [Finder.Join] leads on to rank 0.
func (f *Finder) Find(ctx context.Context, filter string) (string, *fault.Fault) {
	if addr := f.found.Load(); addr != nil {
		return *addr, nil
	}
	switch f.job.Task.Search {
	case env.FirstNode:
		return resolveNode(ctx, f.job.Addr), nil
	case env.PMI, env.PMIx:
		addr, failure := f.askLauncher(ctx, filter)
		if failure == nil {
			f.found.Store(&addr)
		}
		return addr, failure
	}
	return f.job.Addr, nil
}

// Join is [rendezvous.Join] at the address that Find has returned.
func (f *Finder) Join(ctx context.Context, cfg rendezvous.Config) (*rendezvous.Job, *fault.Fault) {
	join := rendezvous.Join
	isRank0, isFirstTask := f.job.Rank == 0, f.job.Task.NodeRank == 0
	if isRank0 != isFirstTask && cfg.Listen != "" && f.found.Load() == nil {
		join = rendezvous.JoinWithRedirect
	}
	job, failure := join(ctx, cfg)
	if failure != nil {
		return nil, f.advise(failure)
	}
	addr := job.StoreAddr
	f.found.Store(&addr)
	return job, nil
}
