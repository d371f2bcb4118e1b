package engine

import (
	"context"
	"fmt"
	"hash/fnv"
	"net/netip"
	"os"

	"github.com/allsum-go/allsum/internal/backend/cpu"
	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/job/monitor"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
	"github.com/allsum-go/allsum/internal/lists"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// Join waits for all ranks of a job, and returns their group, connected.
func Join(ctx context.Context, cfg Config, opts Options) (*Group, error) {
	if err := cfg.complete(); err != nil {
		return nil, fmt.Errorf("%w: %w", coll.ErrConfig, err)
	}
	localAddrs, err := mesh.LocalAddrs(cfg.Interface)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", coll.ErrConfig, err)
	}
	device := cfg.Device.ref()
	j := &job{Config: cfg, device: device.Device, torchPeers: device.Torch}
	var g *Group
	if j.torchPeers {
		g, err = j.joinTorch(ctx)
	} else {
		g, err = j.join(ctx, localAddrs, opts)
	}
	if err != nil {
		j.close()
		return nil, err
	}
	return g, nil
}

func (j *job) join(ctx context.Context, localAddrs []netip.Addr, opts Options) (*Group, error) {
	var network monitor.Network
	var met *rendezvous.Job
	switch {
	case opts.InProcess != nil:
		met, network = j.meetInProcess(opts.InProcess)
	case j.Size == 1:
		met = &rendezvous.Job{Ranks: []rendezvous.RankInfo{j.rankInfo()}}
	default:
		var err error
		if met, err = j.meetAtStore(ctx, localAddrs); err != nil {
			return nil, err
		}
		network = j.mesh
	}
	j.ranks = met.Ranks
	if opts.OnRendezvous != nil {
		opts.OnRendezvous(met)
	}
	j.startMonitor(ctx, network)
	return j.connectAll(ctx)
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
	j.monitor = monitor.Start(ctx, monitor.Config{
		Rank:        j.Rank,
		Hosts:       hostNames,
		Network:     network,
		TimeoutOnly: j.torchPeers,
		Timeout:     j.Timeout,
		Silence:     j.Silence,
		Logger:      j.Logger,
	})
	j.onClose(j.monitor.Close)
	if j.mesh != nil {
		j.mesh.OnObserve(j.monitor.SnapshotJSON)
	}
}

// connectAll returns the group of all ranks.
func (j *job) connectAll(ctx context.Context) (*Group, error) {
	g := newGroup()
	g.init(j, joinedID, nil)
	g.localRank = j.LocalRank
	if g.localRanksClash() {
		g.localRank = g.earlierRanksOnHost()
	}
	var region uint64
	if n := len(g.localPeers()); n > 1 {
		var err error
		if region, err = j.heap.Common(shm.RegionSize(n)); err != nil {
			return nil, g.fail(ctx, err)
		}
	}
	if err := g.connect(ctx, "join", region, connectGroup); err != nil {
		return nil, err
	}
	return g, nil
}

// localRanksClash reports whether two ranks on this host gave the same LocalRank, as
// happens when they are started by hand without one.
func (g *Group) localRanksClash() bool {
	var given []int
	for rank, host := range g.hosts {
		if host == g.hosts[g.rank] {
			given = append(given, g.job.ranks[rank].LocalRank)
		}
	}
	return len(lists.Distinct(given)) < len(given)
}
