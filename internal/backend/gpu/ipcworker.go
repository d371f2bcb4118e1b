package gpu

import (
	"time"

	"github.com/allsum-go/allsum/internal/backend/gpu/ipc"
	"github.com/allsum-go/allsum/internal/coll"
)

// An ipcWorker is a worker that reaches the memory of the other ranks on its GPU.
type ipcWorker struct {
	worker
	peers    []ipcPeer     // by rank
	watchdog coll.Watchdog // of the call in progress
}

type ipcPeer struct {
	exporter ipc.Endpoint
	local    bool        // it is in this process
	remote   *ipc.Remote // nil until needed
}

// awaitKernels waits for this rank's kernels, which no other process can wait for.
func (b *ipcWorker) awaitKernels(w coll.Watchdog) error {
	if b.launches == b.dev.launches.Load() {
		return nil
	}
	return b.launchAndWait(w, func() (bool, error) { return true, b.orderAfterKernels() })
}

// launchAndWait calls launch, and waits for what it puts on the stream. No memory is
// unmapped meanwhile. After an error, that holds until Abort has seen the stream end.
func (b *ipcWorker) launchAndWait(w coll.Watchdog, launch func() (launched bool, err error)) error {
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

func (b *ipcWorker) locate(buf *coll.Buf) coll.Location {
	if buf.Len == 0 {
		return coll.Location{}
	}
	block := b.dev.exporter.Load().Export(buf.Block.Addr, buf.Block.Size)
	return coll.Location{Block: block, Offset: uint64(buf.Off)}
}

// address returns where size bytes of a rank's memory are in this process.
func (b *ipcWorker) address(rank int, at coll.Location, size int) (addr uintptr, err error) {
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

// abortGPU waits for this rank's kernel. That depends on no peer, so it ends unless the
// GPU hangs.
func (b *ipcWorker) abortGPU() {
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
