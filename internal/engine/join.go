package engine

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
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/job/monitor"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
	"github.com/allsum-go/allsum/internal/wire/auth"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// Join waits for all ranks of a job, and returns their group, connected.
func Join(ctx context.Context, cfg Config, opts Options) (*Group, error) {
	if err := cfg.complete(); err != nil {
		return nil, fmt.Errorf("%w: %w", coll.ErrConfig, err)
	}
	if _, err := mesh.LocalAddrs(cfg.Interface); err != nil {
		return nil, fmt.Errorf("%w: %w", coll.ErrConfig, err)
	}
	device := cfg.Device.ref()
	j := &job{Config: cfg, device: device.Device, torchPeers: device.Torch, options: opts}
	g, err := j.join(ctx)
	if err != nil {
		j.close()
	}
	return g, err
}

func (j *job) join(ctx context.Context) (*Group, error) {
	opts := j.options
	var network monitor.Network
	var met *rendezvous.Job
	switch {
	case j.torchPeers:
		return j.joinTorch(ctx)
	case opts.InProcess != nil:
		met, network = j.meetInProcess(opts.InProcess)
	case j.Size == 1:
		met = &rendezvous.Job{Ranks: []rendezvous.RankInfo{j.rankInfo()}}
	default:
		var err error
		if met, err = j.meetAtStore(ctx); err != nil {
			return nil, err
		}
		if j.Store != nil {
			defer met.Close() // the caller's store is not used after Join
		}
		network = j.mesh
	}
	j.ranks = met.Ranks
	if opts.OnRendezvous != nil {
		opts.OnRendezvous(met)
	}
	j.startMonitor(ctx, network)
	g := j.newJoinedGroup()
	err := g.connectJoined(ctx, "join")
	if err == nil {
		return g, nil
	}
	if j.mesh != nil {
		err = j.blameAddresses(err, met.Store)
	}
	return nil, err
}

// rankInfo describes this rank, as far as that needs no other. Until shared memory
// shows which ranks are on this host, the host's name stands in.
func (j *job) rankInfo() rendezvous.RankInfo {
	name, _ := os.Hostname() // without one, messages name only ranks
	hash := fnv.New64()
	hash.Write([]byte(name))
	host := &rendezvous.HostInfo{Name: name, Host: hash.Sum64(), Cores: cpu.Cores(), GPU: j.device != nil}
	return rendezvous.RankInfo{HostInfo: host, LocalRank: j.LocalRank, PID: os.Getpid()}
}

func (j *job) startMonitor(ctx context.Context, network monitor.Network) {
	hostNames := make([]string, j.Size)
	for rank, info := range j.ranks {
		hostNames[rank] = info.Name
	}
	cfg := monitor.Config{
		Rank: j.Rank, Hosts: hostNames, Network: network, TimeoutOnly: j.torchPeers,
		MayExit: j.options.MayExit, Arrivals: j.options.Arrivals, Timeout: j.Timeout, Silence: j.Silence, Logger: j.Logger,
	}
	if j.mesh != nil {
		cfg.Translation = j.mesh.Translation
		cfg.Stalls = j.mesh.Stalls
	}
	if j.heap != nil {
		cfg.OnVote = j.noteVote
		cfg.NeverVoted = j.neverVoted
	}
	j.monitor = monitor.Start(ctx, cfg)
	j.onClose(j.monitor.Close)
	if j.mesh != nil {
		j.mesh.OnObserve(j.monitor.SnapshotJSON)
	}
}

// newJoinedGroup returns the group of all ranks, not yet connected.
func (j *job) newJoinedGroup() *Group {
	g := j.newGroup()
	g.init(j, joinedID, nil)
	g.localRank = j.LocalRank
	// Ranks that are started by hand without a LocalRank all give the same one.
	onHost := g.peersIn(g.hosts)
	given := make([]int, len(onHost))
	for i, rank := range onHost {
		given[i] = j.ranks[rank].LocalRank
	}
	slices.Sort(given)
	if len(slices.Compact(given)) < len(onHost) {
		g.localRank = slices.Index(onHost, g.rank)
	}
	return g
}

func (g *Group) connectJoined(ctx context.Context, phase string) error {
	var region uint64
	if n := len(g.peersIn(g.heaps)); n > 1 {
		var err error
		if region, err = g.job.heap.Common(g.job.generation, shm.RegionSize(n)); err != nil {
			return g.fail(ctx, err)
		}
	}
	return g.connect(ctx, phase, region, coll.Device.Connect)
}

// listen opens this rank's port.
func (j *job) listen() (err error) {
	j.mesh, err = mesh.Listen(j.oneHost(), mesh.Ports{First: j.FirstPort, Last: j.LastPort})
	if err == nil {
		j.onClose(j.mesh.Close)
	}
	return err
}

// serve begins to accept the connections of the ranks that have met.
func (j *job) serve(met *rendezvous.Job) {
	j.met = met
	j.mesh.Serve(met.Key, j.Rank, j.Size, func(rank int) []netip.AddrPort { return peerAddrs(met, j.Rank, rank) })
}

// meetAtStore opens this rank's port, finds the host's shared memory, and takes part
// in the rendezvous.
func (j *job) meetAtStore(ctx context.Context) (*rendezvous.Job, error) {
	limited, cancel := j.withTimeout(ctx)
	defer cancel()
	finder := j.finder()
	if finder != nil {
		addr, f := finder.Find(limited, j.Interface)
		if f != nil {
			return nil, j.joinError(ctx, f)
		}
		j.Addr = addr
	}

	if err := j.listen(); err != nil {
		return nil, j.localError("join", err)
	}
	j.onClose(j.closeHeap)

	describe := func(ctx context.Context, key auth.Key, toStore netip.Addr) rendezvous.RankInfo {
		info := j.rankInfo()
		info.Port = j.mesh.Port()
		if !j.oneHost() {
			info.Addrs = mesh.Offer(j.Interface, cmp.Or(toStore, j.options.Preferred))
		}
		err := j.openHeap(ctx, key)
		if err == nil {
			info.Host = j.heap.ID()
			info.Shm = j.Transport != "tcp"
		} else if !errors.Is(err, errors.ErrUnsupported) {
			j.Logger.Warn("no shared memory, so this rank uses TCP", "err", err)
		}
		return info
	}
	join := rendezvous.Join
	if finder != nil {
		join = finder.Join
	}
	met, f := join(limited, rendezvous.Config{
		Rank: j.Rank, Size: j.Size, Addr: j.Addr, Listen: j.storeListenAddr(), Store: j.Store, JobID: j.JobID,
		Token: auth.FromToken(j.Token), Logger: j.Logger, Describe: describe,
		Memory: func() rendezvous.Memory { return j.heap },
	})
	if f != nil {
		return nil, j.joinError(ctx, f)
	}
	j.onClose(met.Close)
	if j.heap != nil {
		j.stopSharing()
	}
	j.serve(met)
	j.Logger.Debug("all ranks have joined", "size", j.Size, "store", j.Addr)
	return met, nil
}

// joinError adds to a failed rendezvous what the caller's own context had to do with it.
func (j *job) joinError(ctx context.Context, f *fault.Fault) error {
	f.Deadline = errors.Is(ctx.Err(), context.DeadlineExceeded)
	if f.Reason == fault.Canceled && ctx.Err() != nil {
		f.Cause = context.Cause(ctx)
	}
	if _, loopback := j.loopbackStore(); loopback && j.LocalSize == 0 && f.Reason == fault.MissingRank && !f.Alone {
		f.Text += fmt.Sprintf("; the store is at %s, on loopback, which ranks on other hosts cannot reach", j.Addr)
	}
	return j.verdictError(f)
}

// openHeap finds this host's shared memory, in place of that of any earlier attempt.
func (j *job) openHeap(ctx context.Context, key auth.Key) (err error) {
	j.closeHeap()
	// If the rank that hands out the memory is frozen, the others must still join in
	// time, or they would be reported as missing too.
	ctx, cancel := context.WithTimeout(ctx, min(cmp.Or(j.Silence, time.Hour), cmp.Or(j.Timeout/2, time.Hour)))
	defer cancel()
	j.heap, j.stopSharing, err = shm.HostHeap(ctx, key)
	return err
}

func (j *job) closeHeap() {
	if j.heap != nil && !j.heapHandedOver {
		j.stopSharing()
		j.heap.Close()
		j.heap = nil
	}
}

// peerAddrs lists where one rank may reach another, the likeliest address first.
func peerAddrs(met *rendezvous.Job, from, to int) []netip.AddrPort {
	peer := &met.Ranks[to]
	addrs := peer.Addrs
	switch {
	case peer.Host == met.Ranks[from].Host || len(addrs) == 0:
		addrs = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}
	case slices.Contains(addrs, met.Store):
		// The peer is on the store's host. It reached the store by loopback, and so
		// could not know which of its addresses the other hosts use.
		addrs = mesh.OrderAddrs(addrs, met.Store)
	}
	var all []netip.AddrPort
	for _, addr := range addrs {
		all = append(all, netip.AddrPortFrom(addr, peer.Port))
	}
	return all
}
