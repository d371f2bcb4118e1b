package gpu

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/allsum-go/allsum/internal/backend/gpu/ipc"
	"github.com/allsum-go/allsum/internal/coll"
)

// SharedTransport is the name that Transports gives to CUDA IPC.
const SharedTransport = "cuda-ipc"

// An ipcBackend runs the calls of a group whose ranks are all on one GPU, without NCCL.
// The CPU backend orders and compares the calls, and has this, its coll.Mover, move the
// data: rank 0 maps everyone's buffers and does the collectives, and the receiver of a
// message copies it.
type ipcBackend struct {
	worker
	peers    []ipcPeer // by rank
	leader   ipc.Leader
	watchdog coll.Watchdog // of the call in progress
	used     atomic.Bool   // there has been a call on the GPU
}

type ipcPeer struct {
	exporter ipc.Endpoint
	local    bool        // it is in this process
	remote   *ipc.Remote // nil until needed
}

func (b *ipcBackend) Run(w coll.Watchdog, calls []coll.Call) error {
	if slices.ContainsFunc(calls, onGPU) {
		b.used.Store(true)
		if err := b.finishLocalWork(w, calls); err != nil {
			return err
		}
	}
	return b.host.Run(w, calls)
}

// finishLocalWork waits for this rank's kernels, which no other process can wait for,
// and copies the messages that this rank sends to itself.
func (b *ipcBackend) finishLocalWork(w coll.Watchdog, calls []coll.Call) error {
	b.plan.reset()
	b.plan.addP2P(calls)
	if b.launches == b.dev.launches.Load() && len(b.plan.copies) == 0 {
		return nil
	}
	return b.launchAndWait(w, func() (bool, error) {
		err := b.orderAfterKernels()
		if err == nil {
			err = b.launchCopies(b.plan.copies)
		}
		return true, err
	})
}

// launchAndWait calls launch, and waits for what it puts on the stream. No memory is
// unmapped meanwhile. After an error, that holds until Abort has seen the stream end.
func (b *ipcBackend) launchAndWait(w coll.Watchdog, launch func() (launched bool, err error)) error {
	b.watchdog = w
	b.blockFrees()
	var launched bool
	err := b.dev.runBound(func() (err error) {
		launched, err = launch()
		return err
	})
	if err == nil && launched {
		err = b.awaitStream(w)
	}
	if err == nil {
		b.allowFrees()
	}
	return err
}

func (b *ipcBackend) Locate(c *coll.Call) coll.Locations {
	return coll.Locations{Dst: b.locate(&c.Dst), Src: b.locate(&c.Src)}
}

func (b *ipcBackend) locate(buf *coll.Buf) coll.Location {
	if buf.Len == 0 {
		return coll.Location{}
	}
	block := b.dev.exporter.Load().Export(buf.Block.Addr, buf.Block.Size)
	return coll.Location{Block: block, Offset: uint64(buf.Off)}
}

func (b *ipcBackend) Collective(w coll.Watchdog, c *coll.Call, locations []coll.Locations, counts []int) error {
	return b.launchAndWait(w, func() (bool, error) { return b.leader.Launch(c, locations, counts) })
}

func (b *ipcBackend) Receive(w coll.Watchdog, c *coll.Call, sent coll.Locations) error {
	if c.Count == 0 {
		return nil
	}
	return b.launchAndWait(w, func() (bool, error) {
		src, err := b.address(c.Root, sent.Src, c.Dst.Size())
		if err != nil {
			return false, err
		}
		return true, b.dev.GPU.Copy(c.Dst.Addr(), src, c.Dst.Size(), b.stream)
	})
}

// address returns where size bytes of a rank's memory are in this process.
func (b *ipcBackend) address(rank int, at coll.Location, size int) (addr uintptr, err error) {
	p := &b.peers[rank]
	if p.remote == nil {
		p.remote, err = b.dev.importer.Connect(p.exporter, p.local)
	}
	if err == nil {
		addr, err = p.remote.Address(b.watchdog, at, size)
	}
	if err != nil {
		return 0, &coll.PeerError{Peer: rank, Err: err}
	}
	return addr, nil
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
	return b.detach()
}

func (b *ipcBackend) Abort() {
	b.host.Abort()
	b.abortGPU()
}

// abortGPU waits for this rank's kernel. That depends on no peer, so it ends unless the
// GPU hangs.
func (b *ipcBackend) abortGPU() {
	if b.detached {
		return
	}
	b.detachAfterFailure(func(streamDone chan<- struct{}) {
		if b.task != nil {
			<-b.task
		}
		_ = b.dev.runBound(func() error { return b.sleepUntilDone(time.Now(), func() bool { return false }) })
		close(streamDone)
	})
}
