// Package rendezvous forms a job through a store, and needs nothing else: so a
// job that cannot form can still tell each rank why.
//
// Rank 0 chairs. It announces a fresh id for this attempt, under which each
// rank files a card. When all have, or that cannot happen, it leaves a reply
// under each card's random id. A reply is therefore never one of an earlier
// attempt, though a launcher's store may keep those.
//
// The store is open to anyone, so all entries are sealed with the job's token.
package rendezvous

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/wire/auth"
	"github.com/allsum-go/allsum/internal/wire/mesh"
	"github.com/allsum-go/allsum/store"
)

// version is that of everything that ranks say to each other.
// How attempts are announced, sealed and replied to, and a claim's ID, Version, Rank and Size,
// must stay as they are: that is how ranks of two versions come to say so.
const version = 3

// A Config describes one rank's part in a roll call.
type Config struct {
	Rank, Size int
	Addr       string // of the store
	Listen     string // where rank 0 serves it; empty if a launcher does
	JobID      string
	Token      auth.Key
	Logger     *slog.Logger
	// Describe describes this rank for an attempt, given its key and the address from
	// which it reaches the store. It is asked again if that attempt turns out to be stale.
	Describe func(ctx context.Context, key auth.Key, local netip.Addr) RankInfo
	// Memory returns what the last card's Host stands for, if that says Shm.
	Memory func() Memory
}

// A Job is a roll call that succeeded.
type Job struct {
	Key   auth.Key   // of this attempt
	Ranks []RankInfo // by rank
	Store netip.Addr // where this rank reached the store
	// StoreAddr is the store's host and port, as the configuration gave them.
	StoreAddr string

	attempt attempt
	server  *store.Server
	kept    bool // the caller of KeepStore closes the server
	chair   *chair
}

// KeyPrefix returns a prefix for store keys of the caller's own. It is the same on
// all ranks, and differs from that of any other attempt.
func (j *Job) KeyPrefix() string { return keyPrefix + "caller/" + j.attempt.id + "/" }

// KeepStore makes rank 0 go on serving the store after Close, until release is
// called. It must be called before Close. It does nothing on a rank that serves no store.
func (j *Job) KeepStore() (release func()) {
	j.kept = true
	return func() {
		if j.server != nil {
			j.server.Close()
		}
	}
}

// Close has rank 0 wait briefly until all ranks have heard the outcome, and
// stop the store.
func (j *Job) Close() {
	if j.chair != nil {
		j.chair.close()
		if j.server == nil {
			j.chair.unpost(j.StoreAddr)
		}
	}
	if j.server != nil && !j.kept {
		j.server.Close()
	}
}

// rivalPatience is how long a rank 0 that finds its port taken listens there
// for another rank 0 of its job.
const rivalPatience = 2 * time.Second

// Join takes part until the job has formed or ctx ends.
func Join(ctx context.Context, cfg Config) (*Job, *fault.Fault) {
	job := &Job{StoreAddr: cfg.Addr}
	a := &attendee{Config: cfg, keys: jobKeys(cfg.JobID), id: rand.Text(), job: job, began: time.Now()}
	clients := 0
	if cfg.Rank == 0 && cfg.Listen != "" {
		clients = cfg.Size
	}
	if err := mesh.CheckDescriptors(cfg.Size, clients); err != nil {
		a.trouble = &fault.Fault{Reason: fault.Failed, Culprits: []int{cfg.Rank}, Call: "join", Text: fmt.Sprintf("rank %d failed: %v", cfg.Rank, err)}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, troublePatience)
		defer cancel()
	}
	if cfg.Rank == 0 {
		addr := cfg.Addr
		if cfg.Listen != "" {
			ln, err := listen(ctx, cfg.Listen)
			if err != nil {
				return nil, a.own(a.portTaken(ctx, err))
			}
			if a.trouble != nil {
				ln = withSideDoor(ln)
			}
			job.server, addr = store.Serve(ln), dialable(ln.Addr())
		}
		job.chair = openChair(addr, a.keys, cfg.Token, cfg.Size, a.trouble)
		if a.trouble != nil { // it leaves its last descriptors to those who must be told
			sleep(ctx, conflictTime)
			job.Close()
			return nil, a.trouble
		}
	}
	if f := a.attend(ctx); f != nil {
		job.Close()
		return nil, a.own(f)
	}
	return job, nil
}

// troublePatience is how long a rank that cannot take part tries to tell the others.
const troublePatience = 3 * time.Second

// own puts this rank's trouble, if it has any, before what may only follow from it.
func (a *attendee) own(f *fault.Fault) *fault.Fault {
	if a.trouble == nil || f.Reason == fault.Failed {
		return f
	}
	a.trouble.Alone = true
	return a.trouble
}

// portTaken explains why rank 0 cannot serve the store, which may be that it has a rival.
func (a *attendee) portTaken(ctx context.Context, cause error) *fault.Fault {
	if errors.Is(cause, syscall.EADDRINUSE) {
		ctx, cancel := context.WithTimeout(ctx, rivalPatience)
		defer cancel()
		if rival := a.attend(ctx); rival != nil && rival.Reason == fault.DuplicateRank {
			return rival
		}
	}
	return cannotServe(a.Listen, cause)
}

// sleep reports whether the whole time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
