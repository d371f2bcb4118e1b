package engine

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/job/discovery"
	"github.com/allsum-go/allsum/internal/job/env"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
)

// A Config has the fields of allsum.Config, which documents them, so that the one
// converts to the other.
type Config struct {
	Rank, Size           int
	LocalRank, LocalSize int
	Addr                 string
	ExternalStore        bool
	Discovery            *Discovery
	Store                rendezvous.Store
	JobID                string
	Token                string
	Interface            string
	FirstPort, LastPort  uint16
	Transport            string
	Device               *Device
	Timeout              time.Duration
	Silence              time.Duration
	CallSites            bool
	Logger               *slog.Logger
}

// Options are what allsum's own packages can ask of [Join], besides a Config.
type Options struct {
	// InProcess, if set, is the job to join, in place of the one at Config.Addr.
	InProcess *InProcessJob
	// OnRendezvous, if set, is called once all ranks have met at the store, and
	// before any connects to another. It must not block. A job of one rank has no
	// store, so only its Ranks are filled in.
	OnRendezvous func(*rendezvous.Job)
	// MayExit lets a rank's process end without Close after its last call. That then fails
	// only the calls that need the rank. All ranks must give the same value.
	MayExit bool
	// LazyStart lets a started call wait for up to a millisecond before it begins. If Await comes
	// first, it runs the call itself, which saves two switches between threads.
	LazyStart bool
	// Arrivals keeps the time at which each collective began, for observers.
	Arrivals bool
	// Preferred is the address that other hosts try first, if Config.Store hides the way to the store.
	Preferred netip.Addr
}

// A Discovery is a [discovery.Finder], as a user holds it.
type Discovery struct{ finder *discovery.Finder }

// ConfigFromEnv is allsum.FromEnv. If openPMIx is nil, a job of Open MPI on several
// hosts needs MASTER_ADDR.
func ConfigFromEnv(getenv func(string) string, openPMIx discovery.Opener) (Config, error) {
	job, jobErr := env.Read(getenv)
	s, settingsErr := env.ReadSettings(getenv)
	finder, finderErr := discovery.New(job, openPMIx)
	if err := cmp.Or(jobErr, settingsErr, finderErr); err != nil {
		return Config{}, fmt.Errorf("%w: %w", coll.ErrConfig, err)
	}
	cfg := Config{
		Rank: job.Rank, Size: job.Size, LocalRank: job.LocalRank, LocalSize: job.LocalSize,
		Addr: job.Addr, ExternalStore: job.ExternalStore, JobID: job.ID, Token: s.Token,
		Interface: s.Interface, FirstPort: s.FirstPort, LastPort: s.LastPort, Transport: s.Transport,
		Timeout: s.Timeout, Silence: s.Silence, CallSites: s.CallSites,
	}
	if finder != nil {
		cfg.Discovery = &Discovery{finder}
	}
	return cfg, nil
}

// finder returns what finds rank 0, or nil if Addr is to be taken as it is.
func (c *Config) finder() *discovery.Finder {
	if c.Discovery == nil || !c.Discovery.finder.IsFor(c.Rank, c.Size, c.Addr) {
		return nil
	}
	return c.Discovery.finder
}

// A Device is a GPU, as a user holds it.
type Device coll.Opaque[*coll.DeviceRef]

// ref returns what is inside, or the zero value for nil and for the zero Device.
func (d *Device) ref() coll.DeviceRef {
	if d != nil {
		if ref := coll.Opaque[*coll.DeviceRef](*d).Value(); ref != nil {
			return *ref
		}
	}
	return coll.DeviceRef{}
}

const (
	defaultTimeout = 5 * time.Minute
	defaultSilence = 20 * time.Second
	maxJobID       = 1024 // bytes
)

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
	case c.Device != nil && c.Device.ref().Device == nil:
		return errors.New("the device is not from gpu.Open")
	case c.Store != nil && c.Device.ref().Torch:
		return errors.New("a rank among PyTorch's finds them at Addr, and cannot use a Store")
	}
	if c.Store != nil {
		c.Addr, c.Discovery = "", nil
	} else if c.Size > 1 {
		addr, err := env.Addr(c.Addr, "")
		if err != nil {
			return fmt.Errorf("the store's address: %w", err)
		}
		c.Addr = addr
	}
	c.Timeout = max(cmp.Or(c.Timeout, defaultTimeout), 0)
	c.Silence = max(cmp.Or(c.Silence, defaultSilence), 0)
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	return nil
}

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

// storeListenAddr returns where rank 0 serves the store, or "" if it does not.
func (c *Config) storeListenAddr() string {
	if c.ExternalStore || c.Store != nil {
		return ""
	}
	if addr, loopback := c.loopbackStore(); loopback && c.oneHost() {
		return addr
	}
	_, port, _ := net.SplitHostPort(c.Addr)
	return ":" + port
}
