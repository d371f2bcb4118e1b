// Package rendezvous forms a job: it lets the ranks find each other through a
// key-value store. It needs nothing but that store, so a job that cannot form can
// still tell each rank why.
//
// Rank 0 is the coordinator. It announces a fresh id for this attempt, and each
// rank appends a join request to a log under that id. When all ranks have done so,
// or the job cannot form, the coordinator writes a reply under each request's
// random id. So no rank can take the reply of an earlier attempt for its own,
// although a launcher's store may keep those.
//
// Anyone can write to the store, so all entries are signed with the job's token.
//
// Ranks of two versions must be able to tell each other that they differ. So these
// never change: the announcement, the signatures, the names of the store's keys,
// the replies, and the JSON names ID, Version, Rank and Size of a join request.
// TestFormatOfTheFirstRelease holds them.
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

// MaxSize is the most ranks whose join requests fit in one value of the store.
const MaxSize = 16384

const (
	// duplicateTimeout is how long a rank 0 that finds its port taken asks there
	// whether the holder is another rank 0 of the same job.
	duplicateTimeout = 2 * time.Second
	// failureTimeout is how long a rank that cannot join tries to tell the others why.
	failureTimeout = 3 * time.Second
)

// A Config describes one rank's part in a rendezvous.
type Config struct {
	Rank, Size int
	Addr       string // the store's host and port
	Listen     string // where rank 0 serves the store; empty if a launcher serves it
	Store      Store  // the caller's own; with it, Addr and Listen are empty
	JobID      string
	Token      auth.Key
	Logger     *slog.Logger
	// Describe returns this rank's info, given an attempt's key and the local address
	// from which the rank reaches the store, if that is known. It is called again if that
	// attempt turns out to be stale.
	Describe func(ctx context.Context, key auth.Key, local netip.Addr) RankInfo
	// Memory returns the host's shared memory. It is called only if the latest result
	// of Describe has Shm set.
	Memory func() Memory
}

func (c *Config) servesStore() bool { return c.Rank == 0 && c.Listen != "" }

// A Job is the result of a rendezvous that succeeded.
type Job struct {
	Key       auth.Key   // of this attempt
	Ranks     []RankInfo // by rank
	Store     netip.Addr // the IP address at which this rank reached the store; zero with Config.Store
	StoreAddr string     // the store's host and port, as in Config.Addr

	attempt     attempt
	server      *store.Server // nil unless this rank serves the store
	keepServer  bool          // the caller of KeepStore closes the server
	coordinator *coordinator  // nil unless this is rank 0
}

// KeyPrefix returns a prefix for store keys of the caller's own. It is the same on
// all ranks, and differs from that of any other attempt.
func (j *Job) KeyPrefix() string { return keyPrefix + "caller/" + j.attempt.id + "/" }

// KeepStore makes rank 0 go on serving the store after Close, until release is
// called. It must be called before Close. It does nothing on a rank that serves no store.
func (j *Job) KeepStore() (release func()) {
	j.keepServer = true
	return func() {
		if j.server != nil {
			j.server.Close()
		}
	}
}

// Close ends this rank's part. Rank 0 waits briefly until all ranks have read their
// replies, and then stops the store if it serves it. Close can be repeated.
func (j *Job) Close() {
	if j.coordinator != nil {
		j.coordinator.close()
		if j.server == nil && j.StoreAddr != "" {
			j.coordinator.deleteJobRecord(j.StoreAddr)
		}
	}
	if j.server != nil && !j.keepServer {
		j.server.Close()
	}
}

// Join takes part in the rendezvous until the job has formed, or cannot, or ctx ends.
func Join(ctx context.Context, cfg Config) (*Job, *fault.Fault) {
	job := &Job{StoreAddr: cfg.Addr}
	p := &participant{
		Config: cfg, keys: jobKeys(cfg.JobID), id: rand.Text(), job: job,
		began: time.Now(), failure: checkDescriptors(cfg),
	}
	if p.failure != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, failureTimeout)
		defer cancel()
	}
	if cfg.Store != nil {
		p.callerStore = newCallerStore(ctx, cfg.Store, p.pollTime())
		stop := context.AfterFunc(ctx, p.callerStore.hurry)
		defer stop()
	}
	coordinatorAddr := cfg.Addr
	if cfg.servesStore() {
		ln, err := listen(ctx, cfg.Listen)
		if err != nil {
			return nil, p.preferOwnFailure(p.explainListenError(ctx, err))
		}
		if p.failure != nil {
			ln = withPrivatePort(ln)
		}
		job.server = store.Serve(ln)
		coordinatorAddr = dialable(ln.Addr())
	}
	if cfg.Rank == 0 {
		job.coordinator = startCoordinator(p, coordinatorAddr)
		if p.failure != nil {
			// Rank 0 sends no request itself: the other ranks need its last descriptors
			// to read their replies.
			sleep(ctx, conflictTime)
			job.Close()
			return nil, p.failure
		}
	}
	if f := p.run(ctx); f != nil {
		job.Close()
		return nil, p.preferOwnFailure(f)
	}
	return job, nil
}

// checkDescriptors returns a fault if this process may not open enough files to join.
func checkDescriptors(cfg Config) *fault.Fault {
	storeClients := 0
	if cfg.servesStore() {
		storeClients = cfg.Size
	}
	err := mesh.CheckDescriptors(cfg.Size, storeClients)
	if err == nil {
		return nil
	}
	return &fault.Fault{Reason: fault.Failed, Culprits: []int{cfg.Rank}, Call: "join", Text: fmt.Sprintf("rank %d failed: %v", cfg.Rank, err)}
}

// preferOwnFailure returns this rank's own failure, if it has one, in place of a
// fault that may only be a consequence of it.
func (p *participant) preferOwnFailure(f *fault.Fault) *fault.Fault {
	if p.failure == nil || f.Reason == fault.Failed {
		return f
	}
	p.failure.Alone = true
	return p.failure
}

// explainListenError says why rank 0 cannot serve the store. If the port is taken,
// its holder may be a second rank 0 of this job.
func (p *participant) explainListenError(ctx context.Context, cause error) *fault.Fault {
	if errors.Is(cause, syscall.EADDRINUSE) {
		ctx, cancel := context.WithTimeout(ctx, duplicateTimeout)
		defer cancel()
		if f := p.run(ctx); f != nil && f.Reason == fault.DuplicateRank {
			return f
		}
	}
	return cannotServe(p.Listen, cause)
}

// sleep reports whether the whole time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
