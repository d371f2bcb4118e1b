package allsum

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/backend/cpu"
	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
	"github.com/allsum-go/allsum/internal/inproc"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/job/monitor"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
	"github.com/allsum-go/allsum/internal/wire/auth"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// Join waits for all ranks of a job, and returns their group, connected. The
// context matters only until then.
//
// An error wraps [ErrConfig], or is an [*Error] that says who is missing,
// doubled or in disagreement.
func Join(ctx context.Context, cfg Config) (*Group, error) {
	if err := cfg.complete(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrConfig, err)
	}
	local, err := mesh.LocalAddrs(cfg.Interface)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrConfig, err)
	}
	j := &job{Config: cfg, device: cfg.Device.open().Device, torch: cfg.Device.open().Torch}
	g, err := j.join(ctx, local)
	if err != nil {
		j.close()
		return nil, err
	}
	return g, nil
}

func (j *job) join(ctx context.Context, local []netip.Addr) (*Group, error) {
	if j.torch {
		return j.joinTorch(ctx)
	}
	var network monitor.Network
	if hub := inproc.From(ctx); hub != nil {
		network = j.meetInProcess(hub)
	} else if j.Size == 1 {
		j.cards = []rendezvous.RankInfo{j.card()}
	} else if err := j.meet(ctx, local); err != nil {
		return nil, err
	} else {
		network = j.mesh
	}
	names := make([]string, j.Size)
	for rank, card := range j.cards {
		names[rank] = card.Name
	}
	j.roster = monitor.Start(ctx, monitor.Config{
		Rank: j.Rank, Hosts: names, Network: network, Timeout: j.Timeout, Silence: j.Silence, Logger: j.Logger,
	})
	j.cleanup = append(j.cleanup, j.roster.Close)
	if j.mesh != nil {
		j.mesh.OnObserve(j.roster.SnapshotJSON)
	}

	g := j.newGroup(0, nil)
	if !g.localRanksClash() {
		g.localRank = j.LocalRank
	}
	var region uint64
	if n := len(g.mates()); n > 1 {
		var err error
		if region, err = j.heap.Common(shm.RegionSize(n)); err != nil {
			return nil, g.fail(ctx, err)
		}
	}
	if err := g.connect(ctx, "join", region, nil); err != nil {
		return nil, err
	}
	return g, nil
}

// localRanksClash reports whether two ranks on this host gave one LocalRank, as
// ranks do that were started by hand without one.
func (g *Group) localRanksClash() bool {
	given := make([]int, 0, g.Size())
	for rank, host := range g.hosts {
		if host == g.hosts[g.rank] {
			given = append(given, g.job.cards[rank].LocalRank)
		}
	}
	slices.Sort(given)
	return len(slices.Compact(given)) < len(given)
}

// card describes this rank, as far as that needs no other.
func (j *job) card() rendezvous.RankInfo {
	name, _ := os.Hostname() // without one, messages name only ranks
	guess := fnv.New64()
	guess.Write([]byte(name))
	return rendezvous.RankInfo{LocalRank: j.LocalRank, PID: os.Getpid(), HostInfo: &rendezvous.HostInfo{Name: name, Host: guess.Sum64(), Cores: cpu.Cores(), GPU: j.device != nil}}
}

func (j *job) meetInProcess(hub *inproc.Hub) monitor.Network {
	j.heap, j.cards = hub.Heap, make([]rendezvous.RankInfo, j.Size)
	for rank := range j.cards {
		j.cards[rank] = rendezvous.RankInfo{LocalRank: rank, HostInfo: &rendezvous.HostInfo{Host: hub.Heap.ID(), Shm: true}}
	}
	seat := hub.Seat(j.Rank)
	j.cleanup = append(j.cleanup, seat.Close)
	return seat
}

// meet finds the other ranks through the store.
func (j *job) meet(ctx context.Context, local []netip.Addr) error {
	var err error
	if j.mesh, err = mesh.Listen(j.oneHost(), mesh.Ports{First: j.FirstPort, Last: j.LastPort}); err != nil {
		return &Error{Rank: j.Rank, Culprits: []int{j.Rank}, Call: "join", Err: err}
	}
	stopOffering := func() {}
	dropHeap := func() {
		if stopOffering(); j.heap != nil {
			j.heap.Close()
		}
		j.heap, stopOffering = nil, func() {}
	}
	j.cleanup = append(j.cleanup, j.mesh.Close, dropHeap)

	describe := func(ctx context.Context, key auth.Key, toStore netip.Addr) rendezvous.RankInfo {
		dropHeap() // of a stale attempt
		card := j.card()
		if card.Port = j.mesh.Port(); !j.oneHost() {
			card.Addrs = mesh.OrderAddrs(local, toStore)
		}
		ctx, cancel := context.WithTimeout(ctx, j.heapPatience())
		defer cancel()
		heap, stop, err := shm.HostHeap(ctx, key)
		if err == nil {
			j.heap, stopOffering = heap, stop
			card.Host, card.Shm = heap.ID(), j.Transport != "tcp"
		} else if !errors.Is(err, errors.ErrUnsupported) {
			j.Logger.Warn("no shared memory, so this rank uses TCP", "err", err)
		}
		return card
	}
	limited, cancel := j.limit(ctx)
	defer cancel()
	roll, f := rendezvous.Join(limited, rendezvous.Config{
		Rank: j.Rank, Size: j.Size, Addr: j.Addr, Listen: j.storeListen(), JobID: j.JobID, Token: auth.FromToken(j.Token),
		Logger: j.Logger, Describe: describe, Memory: func() rendezvous.Memory { return j.heap },
	})
	if f != nil {
		f.Deadline = errors.Is(ctx.Err(), context.DeadlineExceeded)
		if f.Reason == fault.Canceled && ctx.Err() != nil {
			f.Cause = context.Cause(ctx)
		}
		return verdictError(j.Rank, f)
	}
	stopOffering()
	stopOffering = func() {}
	j.cards, j.cleanup = roll.Ranks, append(j.cleanup, roll.Close)
	j.mesh.Serve(roll.Key, j.Rank, j.Size, func(rank int) []netip.AddrPort { return j.addresses(rank, roll.Store) })
	rendezvous.Show(ctx, roll)
	j.Logger.Debug("all ranks have joined", "size", j.Size, "store", j.Addr)
	return nil
}

// heapPatience bounds the wait for the rank that hands out this host's shared
// memory. If that one is frozen, the others must not be taken for missing.
func (j *job) heapPatience() time.Duration {
	return min(cmp.Or(j.Silence, time.Hour), cmp.Or(j.Timeout/2, time.Hour))
}

// limit bounds a phase that no call's timeout covers.
func (j *job) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	if j.Timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, j.Timeout, ErrTimeout)
}

// addresses lists where a rank may be reached from here, the likeliest first.
func (j *job) addresses(rank int, store netip.Addr) []netip.AddrPort {
	card := &j.cards[rank]
	addrs := card.Addrs
	switch {
	case card.Host == j.cards[j.Rank].Host || len(addrs) == 0:
		addrs = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}
	case slices.Contains(addrs, store): // its host reaches the store by loopback, and so cannot know
		addrs = mesh.OrderAddrs(addrs, store)
	}
	var all []netip.AddrPort
	for _, addr := range addrs {
		all = append(all, netip.AddrPortFrom(addr, card.Port))
	}
	return all
}
