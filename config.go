package allsum

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/allsum-go/allsum/internal/engine"
)

// A Config tells a rank how to find the others. [FromEnv] fills one in.
type Config struct {
	// Rank is this process's number, from 0 to below Size.
	Rank, Size int
	// LocalRank is its number among the ranks on its host, by which a program
	// chooses a GPU. LocalSize is how many those are, or 0 if that is unknown.
	LocalRank, LocalSize int

	// Addr is the host:port of the store through which the ranks meet. Rank 0
	// serves it, unless ExternalStore says that a launcher does. A group of one
	// needs none.
	//
	// A job is known to be on one host if LocalSize equals Size, or if LocalSize
	// is 0 and Addr is a loopback address. Its ranks listen on loopback alone.
	Addr          string
	ExternalStore bool
	// Discovery lets Join find rank 0 under srun and mpiexec, whose variables do not
	// tell its host. Addr is then only a first guess. FromEnv sets Discovery, and it
	// has no effect once Rank, Size or Addr are changed.
	Discovery *Discovery
	// Store, if set, is a store that all ranks already have. They meet there, and
	// nobody serves another: Addr, ExternalStore and Discovery have no effect.
	Store Store
	// JobID keeps apart jobs that use one store. It may be empty.
	JobID string
	// Token is a secret that all ranks share, best a long random text. Nobody
	// without it can join the job, connect to a rank, or ask for its status. It
	// encrypts nothing, and if it is empty, anyone who reaches the store is trusted.
	Token string

	// Interface chooses the network interfaces at which other hosts reach this
	// one, in NCCL_SOCKET_IFNAME's syntax: "eth0", "=ib0,ib1" or "^docker". If it
	// is empty, peers try the one that reaches the store at Addr first.
	Interface string
	// FirstPort and LastPort bound the port on which this rank listens, for the sake
	// of a firewall. Each rank on a host takes one. If both are 0, any will do.
	FirstPort, LastPort uint16
	// Transport is "tcp" to use no shared memory. Otherwise it is "" or "auto".
	Transport string
	// Device is the GPU for this rank's Arrays. All ranks have one, or none.
	Device *Device

	// Timeout limits Join and each call. Zero means 5 minutes, and a negative
	// value no limit.
	Timeout time.Duration
	// Silence is how long a rank can be frozen or unreachable before it is lost,
	// in a call or not. Zero means 20 seconds, and a negative value no limit.
	Silence time.Duration

	// CallSites records the file and line of each Do, Start, Post, Split and Subgroup, for
	// errors and for allsum status. That adds a look at the stack to each.
	CallSites bool

	// Logger is told which ranks keep this one waiting, at level Warn, and details
	// at level Debug. If it is nil, nothing is logged.
	Logger *slog.Logger
}

// A Store is a key-value store that all ranks of a job share, such as a client of
// package store, one of PyTorch's stores, etcd, Redis or a map. See [Config].
//
// Only [Join] uses it, from several goroutines at once. Its first error fails the Join.
// So does a call that blocks beyond Config.Timeout, which is then left running.
//
// The keys begin with "allsum/". Join deletes none, but empties nearly all, and is not
// misled by those of an earlier job. Jobs that join at the same time need different JobIDs.
type Store = interface {
	// Set stores a value, which may be empty.
	Set(ctx context.Context, key string, value []byte) error
	// Append adds to the end of a value, in one atomic step. It creates a missing
	// key, even if tail is empty.
	Append(ctx context.Context, key string, tail []byte) error
	// Get returns a key's current value. It is asked only for keys that exist.
	Get(ctx context.Context, key string) ([]byte, error)
}

// A Discovery holds what a launcher has told about where rank 0 is. See [Config].
type Discovery = engine.Discovery

// A Device is a GPU. Package gpu opens one.
type Device = engine.Device

// FromEnv reads a Config from the environment. Nothing else in the package does.
//
// It understands RANK, WORLD_SIZE, LOCAL_RANK, MASTER_ADDR and MASTER_PORT, as
// torchrun and allsum run set them, and the variables of Slurm, Open MPI and
// MPICH. With none of those it describes a group of one. It also reads
// ALLSUM_INTERFACE, ALLSUM_PORTS (such as 29600-29699), ALLSUM_TRANSPORT,
// ALLSUM_JOB_ID, ALLSUM_TOKEN, ALLSUM_CALL_SITES (1 or 0), ALLSUM_TIMEOUT and
// ALLSUM_SILENCE; the last two are seconds, or a duration such as "2m".
//
// A bad value is an error that quotes it and wraps [ErrConfig].
func FromEnv() (Config, error) {
	cfg, err := engine.ConfigFromEnv(os.Getenv, nil)
	return Config(cfg), err
}
