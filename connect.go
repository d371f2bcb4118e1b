package allsum

import (
	"bytes"
	"context"
	"slices"

	"github.com/allsum-go/allsum/internal/backend/cpu"
	"github.com/allsum-go/allsum/internal/coll"
)

// newGroup enters a group in the roster. Nil members means all ranks.
func (j *job) newGroup(id uint64, members []int) *Group {
	g := &Group{job: j, id: id, members: members, ledger: j.roster.NewRecorder(id, members), closed: make(chan struct{})}
	if members == nil {
		g.members = make([]int, j.Size)
		for rank := range g.members {
			g.members[rank] = rank
		}
	}
	g.rank = slices.Index(g.members, j.Rank)
	g.hosts, g.sharing = numbering(g.members, j.hostOf), numbering(g.members, j.heapOf)
	for _, host := range g.hosts[:g.rank] {
		if host == g.hosts[g.rank] {
			g.localRank++
		}
	}
	g.watch.Group = g
	g.queue.changed.L = &g.queue.mu
	return g
}

// mates returns the ranks that share memory with this one, itself among them.
func (g *Group) mates() []int {
	mates := make([]int, 0, len(g.sharing))
	for rank, with := range g.sharing {
		if with == g.sharing[g.rank] {
			mates = append(mates, rank)
		}
	}
	return mates
}

// crowded reports whether the ranks are all on one host, and outnumber its cores.
func (g *Group) crowded() bool {
	var sets [][]byte
	for _, rank := range g.members {
		if set := g.job.cards[rank].Cores; len(sets) == 0 || !bytes.Equal(set, sets[len(sets)-1]) {
			sets = append(sets, set)
		}
	}
	cores := cpu.CountCores(sets)
	return slices.Max(g.hosts) == 0 && cores > 0 && cores < g.Size()
}

// connect sets up the backends, and returns once all ranks have. The calls that
// it makes go on record under the given name. Stream may be nil.
func (g *Group) connect(ctx context.Context, name string, region uint64, stream coll.StreamConnector) error {
	j := g.job
	g.ledger.SetPhase(name, false)
	defer g.ledger.SetPhase("", false)
	me := j.cards[j.Rank]
	host, err := cpu.New(cpu.Config{
		Rank: g.rank, Group: g.id, Members: g.members, Hosts: g.hosts, Sharing: g.sharing, Heap: j.heap, Region: region, Mesh: j.mesh,
		Oversubscribed: g.crowded(),
		Goroutines: slices.ContainsFunc(g.members, func(rank int) bool {
			return rank != j.Rank && j.cards[rank].Host == me.Host && j.cards[rank].PID == me.PID
		}),
	})
	if err != nil {
		return g.fail(ctx, err)
	}
	g.backend = host
	var streamer coll.StreamBackend
	if j.device != nil {
		if streamer, err = g.connectDevice(ctx, host, stream); err != nil {
			return err
		}
	}
	if err = g.do(ctx, []Call{Barrier()}); err == nil && streamer != nil {
		g.backlog = newBacklog(g, streamer)
	}
	return err
}

// connectDevice puts the GPU's backend in front of the host's.
func (g *Group) connectDevice(ctx context.Context, host *cpu.Backend, stream coll.StreamConnector) (streamer coll.StreamBackend, err error) {
	j := g.job
	team := coll.GroupInfo{
		Rank: g.rank, Size: g.Size(), Hosts: g.hosts, Interface: j.Interface, Loopback: j.oneHost(), Logger: j.Logger, Host: host,
		AllGather: func(mine []byte) (all [][]byte, err error) {
			err = g.do(ctx, []Call{AllGatherBytes(&all, mine)})
			return all, err
		},
		Verdict: func() error {
			if f := j.roster.Verdict(); f != nil {
				return f
			}
			return nil
		},
		Fail: g.complain,
	}
	if len(g.mates()) == g.Size() {
		team.SetMover = host.SetMover
	}
	limited, cancel := j.limit(ctx)
	defer cancel()
	var both coll.Backend
	if stream == nil {
		both, err = j.device.Connect(&watch{g, limited}, team)
	} else {
		streamer, err = stream(&watch{g, limited}, j.device, team)
		both = streamer
	}
	if err != nil {
		return nil, g.fail(limited, err)
	}
	g.backend = both
	return streamer, nil
}
