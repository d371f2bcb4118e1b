package engine

import (
	"bytes"
	"context"
	"slices"

	"github.com/allsum-go/allsum/internal/backend/cpu"
	"github.com/allsum-go/allsum/internal/coll"
)

// A gpuConnector returns the backend that goes in front of the CPU's, in a job with GPUs.
// That of a Group is coll.Device.Connect.
type gpuConnector func(coll.Device, coll.Watchdog, coll.GroupInfo) (coll.Backend, error)

// connect sets up the backends, and returns once all ranks have. Its own calls are
// recorded as part of a phase, such as "join". The region is where the
// communicator's shared memory begins in the host's heap.
func (c *communicator) connect(ctx context.Context, phase string, region uint64, connectGPU gpuConnector) error {
	c.recorder.SetPhase(phase, false)
	defer c.recorder.SetPhase("", false)
	host, err := cpu.New(cpu.Config{
		Rank: c.rank, Group: c.id, Members: c.members, Hosts: c.hosts,
		Sharing: c.heaps, Heap: c.job.heap, Region: region, Mesh: c.job.mesh,
		Oversubscribed: c.oversubscribed(),
		Goroutines:     slices.ContainsFunc(c.members, c.job.isPeerInThisProcess),
		Job:            messageJob{c},
		MayExit:        c.job.options.MayExit,
	})
	if err != nil {
		return c.fail(ctx, err)
	}
	c.backend = host
	c.messages = host.Messages
	c.recorder.SetMessages(host.Messages)
	if c.job.device != nil {
		if err := c.connectGPU(ctx, host, connectGPU); err != nil {
			return err
		}
	}
	return c.runNow(ctx, NewCall(coll.Barrier, coll.Ref{}, coll.Ref{}, 0, 0))
}

func (c *communicator) connectGPU(ctx context.Context, host *cpu.Backend, connect gpuConnector) error {
	j := c.job
	group := coll.GroupInfo{
		Rank: c.rank, Size: len(c.members), Hosts: c.hosts, Interface: j.Interface, Loopback: j.oneHost(),
		Logger: j.Logger, Host: host, Verdict: j.verdict, Fail: c.report,
		AllGather: func(mine []byte) (all [][]byte, err error) {
			err = c.runNow(ctx, AllGatherBytes(&all, mine))
			return all, err
		},
	}
	if len(c.peersIn(c.heaps)) == len(c.members) {
		group.SetMovers = host.SetMovers
	}
	limited, cancel := j.withTimeout(ctx)
	defer cancel()
	backend, err := connect(j.device, &watchdog{comm: c, ctx: limited}, group)
	if err != nil {
		return c.fail(limited, err)
	}
	c.backend = backend
	return nil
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
