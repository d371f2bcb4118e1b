package gpu

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/allsum-go/allsum/internal/backend/gpu/ipc"
	"github.com/allsum-go/allsum/internal/coll"
)

// SharedTransport is the name that Transports gives to CUDA IPC.
const SharedTransport = "cuda-ipc"

// An ipcBackend runs the calls of a group whose ranks are all on one GPU, without NCCL.
// The CPU backend orders and compares the calls, and has this, its coll.Mover, move the
// data of collectives: rank 0 maps everyone's buffers, and does the work of all.
type ipcBackend struct {
	ipcWorker
	leader   ipc.Leader
	messages *ipcMessages
	used     atomic.Bool // there has been a call on the GPU
}

func (b *ipcBackend) Run(w coll.Watchdog, calls []coll.Call) error {
	if slices.ContainsFunc(calls, func(c coll.Call) bool { return c.OnGPU && isCollective(&c) }) {
		b.used.Store(true)
		if err := b.awaitKernels(w); err != nil {
			return err
		}
	}
	return b.host.Run(w, calls)
}

func (b *ipcBackend) Locate(c *coll.Call) coll.Locations {
	return coll.Locations{Dst: b.locate(&c.Dst), Src: b.locate(&c.Src)}
}

func (b *ipcBackend) Collective(w coll.Watchdog, c *coll.Call, locations []coll.Locations, counts []int) error {
	return b.launchAndWait(w, func() (bool, error) { return b.leader.Launch(c, locations, counts) })
}

func (b *ipcBackend) Transports() []string {
	if !b.used.Load() {
		return b.host.Transports()
	}
	return append(b.host.Transports(), SharedTransport)
}

func (b *ipcBackend) Close(w coll.Watchdog) error {
	if err := b.host.Close(w); err != nil {
		return err
	}
	return errors.Join(b.messages.close(), b.detach())
}

func (b *ipcBackend) Abort() {
	b.host.Abort()
	b.messages.abort()
	b.abortGPU()
}
