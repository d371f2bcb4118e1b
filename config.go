package allsum

import (
	"cmp"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/allsum-go/allsum/internal/job/env"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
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
	// JobID keeps apart jobs that use one store. It may be empty.
	JobID string
	// Token is a secret that all ranks share, best a long random text. Nobody
	// without it can join the job, connect to a rank, or ask for its status. It
	// encrypts nothing, and if it is empty, anyone who reaches the store is trusted.
	Token string

	// Interface chooses the network interfaces at which other hosts reach this
	// one, in NCCL_SOCKET_IFNAME's syntax: "eth0", "=ib0,ib1" or "^docker". If it
	// is empty, peers try the one that reaches the store first.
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

	// CallSites records the file and line of each Do, Start and Split, for errors
	// and for allsum status. That adds a look at the stack to each.
	CallSites bool

	// Logger hears for whom a rank is kept waiting, at level Warn, and details at
	// level Debug. If it is nil, nothing is logged.
	Logger *slog.Logger
}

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
	job, jobErr := env.Read(os.Getenv)
	s, err := env.ReadSettings(os.Getenv)
	if err := cmp.Or(jobErr, err); err != nil {
		return Config{}, fmt.Errorf("%w: %w", ErrConfig, err)
	}
	return Config{
		Rank: job.Rank, Size: job.Size, LocalRank: job.LocalRank, LocalSize: job.LocalSize,
		Addr: job.Addr, ExternalStore: job.ExternalStore, JobID: job.ID, Token: s.Token,
		Interface: s.Interface, FirstPort: s.FirstPort, LastPort: s.LastPort, Transport: s.Transport,
		Timeout: s.Timeout, Silence: s.Silence, CallSites: s.CallSites,
	}, nil
}

// complete checks a Config and fills in its defaults. Afterwards a Timeout or
// Silence of zero means no limit.
func (c *Config) complete() error {
	switch {
	case c.Size < 1 || c.Size > rendezvous.MaxSize:
		return fmt.Errorf("a world size of %d is not from 1 to %d", c.Size, rendezvous.MaxSize)
	case c.Rank < 0 || c.Rank >= c.Size:
		return fmt.Errorf("there is no rank %d in a world of %d", c.Rank, c.Size)
	case c.LocalRank < 0 || c.LocalSize < 0 || c.LocalSize > c.Size:
		return fmt.Errorf("local rank %d of %d does not fit a world of %d", c.LocalRank, c.LocalSize, c.Size)
	case !env.ValidTransport(c.Transport):
		return fmt.Errorf("transport %q is neither auto nor tcp", c.Transport)
	case c.FirstPort > c.LastPort || c.FirstPort == 0 && c.LastPort != 0:
		return fmt.Errorf("%d-%d is no range of ports", c.FirstPort, c.LastPort)
	case len(c.JobID) > maxJobID:
		return fmt.Errorf("job id %.40q... is longer than %d bytes", c.JobID, maxJobID)
	case c.Device != nil && c.Device.open().Device == nil:
		return fmt.Errorf("the device is not from gpu.Open")
	}
	if c.Size > 1 {
		addr, err := env.Addr(c.Addr, "")
		if err != nil {
			return fmt.Errorf("the store's address: %w", err)
		}
		c.Addr = addr
	}
	c.Timeout = max(cmp.Or(c.Timeout, 5*time.Minute), 0)
	c.Silence = max(cmp.Or(c.Silence, 20*time.Second), 0)
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	return nil
}

const maxJobID = 1024

// oneHost reports whether the job is known to be on one host.
func (c *Config) oneHost() bool {
	_, loopback := c.loopbackStore()
	return c.Size == 1 || c.LocalSize == c.Size || c.LocalSize == 0 && loopback
}

// loopbackStore returns the store's address in numbers, if it is on loopback.
func (c *Config) loopbackStore() (string, bool) {
	host, port, _ := net.SplitHostPort(c.Addr)
	if host == "localhost" {
		host = "127.0.0.1"
	}
	ip, err := netip.ParseAddr(host)
	return net.JoinHostPort(host, port), err == nil && ip.IsLoopback()
}

// storeListen returns where rank 0 serves the store, or "" if it does not.
func (c *Config) storeListen() string {
	if c.ExternalStore {
		return ""
	}
	if addr, loopback := c.loopbackStore(); loopback && c.oneHost() {
		return addr
	}
	_, port, _ := net.SplitHostPort(c.Addr)
	return ":" + port
}
