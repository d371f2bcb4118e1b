package engine

import (
	"bytes"
	"context"
	"slices"

	"github.com/allsum-go/allsum/internal/backend/cpu"
	"github.com/allsum-go/allsum/internal/coll"
)

// A gpuConnector returns the backend that goes in front of the CPU's, in a job with GPUs.
type gpuConnector func(coll.Watchdog, coll.Device, coll.GroupInfo) (coll.Backend, error)

// connectGroup is the gpuConnector of a Group.
func connectGroup(w coll.Watchdog, device coll.Device, group coll.GroupInfo) (coll.Backend, error) {
	return device.Connect(w, group)
}

// connect sets up the backends, and returns once all ranks have. Its own calls are
// recorded as part of a phase, such as "join". The region is where the
// communicator's shared memory begins in the host's heap.
func (c *communicator) connect(ctx context.Context, phase string, region uint64, connectGPU gpuConnector) error {
	c.recorder.SetPhase(phase, false)
	defer c.recorder.SetPhase("", false)
	host, err := cpu.New(cpu.Config{
		Rank:           c.rank,
		Group:          c.id,
		Members:        c.members,
		Hosts:          c.hosts,
		Sharing:        c.heaps,
		Heap:           c.job.heap,
		Region:         region,
		Mesh:           c.job.mesh,
		Oversubscribed: c.oversubscribed(),
		Goroutines:     slices.ContainsFunc(c.members, c.job.isPeerInThisProcess),
	})
	if err != nil {
		return c.fail(ctx, err)
	}
	c.backend = host
	if c.job.device != nil {
		if err := c.connectGPU(ctx, host, connectGPU); err != nil {
			return err
		}
	}
	return c.runNow(ctx, Barrier())
}

func (c *communicator) connectGPU(ctx context.Context, host *cpu.Backend, connect gpuConnector) error {
	j := c.job
	group := coll.GroupInfo{
		Rank:      c.rank,
		Size:      len(c.members),
		Hosts:     c.hosts,
		Interface: j.Interface,
		Loopback:  j.oneHost(),
		Logger:    j.Logger,
		Host:      host,
		AllGather: func(mine []byte) (all [][]byte, err error) {
			err = c.runNow(ctx, AllGatherBytes(&all, mine))
			return all, err
		},
		Verdict: j.verdict,
		Fail:    c.report,
	}
	if len(c.localPeers()) == len(c.members) {
		group.SetMover = host.SetMover
	}
	limited, cancel := j.withTimeout(ctx)
	defer cancel()
	backend, err := connect(&watchdog{c, limited}, j.device, group)
	if err != nil {
		return c.fail(limited, err)
	}
	c.backend = backend
	return nil
}

// localPeers returns the ranks that share memory with this one, itself included.
func (c *communicator) localPeers() []int {
	var peers []int
	for rank, heap := range c.heaps {
		if heap == c.heaps[c.rank] {
			peers = append(peers, rank)
		}
	}
	return peers
}

// oversubscribed reports whether the ranks are all on one host, and outnumber the
// cores that they may run on.
func (c *communicator) oversubscribed() bool {
	if slices.Max(c.hosts) > 0 {
		return false
	}
	masks := make([][]byte, len(c.members))
	for i, rank := range c.members {
		masks[i] = c.job.ranks[rank].Cores
	}
	cores := cpu.CountCores(slices.CompactFunc(masks, bytes.Equal))
	return cores > 0 && cores < len(c.members)
}
