package gpu

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/allsum-go/allsum/internal/backend/gpu/ipc"
	"github.com/allsum-go/allsum/internal/coll"
)

// SharedTransport is what Transports calls the path of ranks that share a GPU.
const SharedTransport = "cuda-ipc"

// A ipcBackend runs the calls of a group whose ranks are all on one GPU, without NCCL.
// It is the mover of the host's backend: rank 0 maps everyone's buffers and does
// the collectives, and the receiver of a message copies it.
type ipcBackend struct {
	worker
	host     coll.Backend
	rank     int
	peers    []ipcPeer
	leader   ipc.Leader
	watchdog coll.Watchdog // of the call in progress
	used     atomic.Bool
	ended    bool
}

// A ipcPeer is a rank of such a group.
type ipcPeer struct {
	exporter string
	local    bool        // it is in this process
	remote   *ipc.Remote // nil until needed
}

func (s *ipcBackend) Run(w coll.Watchdog, calls []coll.Call) error {
	if slices.ContainsFunc(calls, onGPU) {
		s.used.Store(true)
		if err := s.finishLocalWork(w, calls); err != nil {
			return err
		}
	}
	return s.host.Run(w, calls)
}

// finishLocalWork waits for this rank's kernels, which no other process can, and delivers
// its messages to itself.
func (s *ipcBackend) finishLocalWork(w coll.Watchdog, calls []coll.Call) error {
	own := func(c coll.Call) bool { return c.OnGPU && c.Kind == coll.Send && c.Root == s.rank }
	if s.launches == s.dev.launches.Load() && !slices.ContainsFunc(calls, own) {
		return nil
	}
	return s.launchAndWait(w, func() (bool, error) {
		err, recv := s.orderAfterKernels(), -1
		for i := 0; err == nil && i < len(calls); i++ {
			if c := &calls[i]; c.Kind == coll.Send && c.Root == s.rank {
				if recv = coll.NextRecv(calls, recv+1, s.rank); c.OnGPU && c.Count > 0 {
					err = s.dev.GPU.Copy(calls[recv].Dst.Addr(), c.Src.Addr(), c.Src.Size(), s.stream)
				}
			}
		}
		return true, err
	})
}

// launchAndWait waits for what launch puts on the stream. Nothing is unmapped meanwhile, nor,
// after an error, until Abort has seen the stream end.
func (s *ipcBackend) launchAndWait(w coll.Watchdog, launch func() (launched bool, err error)) error {
	s.watchdog = w
	s.blockFrees()
	var launched bool
	err := s.dev.runBound(func() (err error) {
		launched, err = launch()
		return err
	})
	if err == nil && launched {
		err = s.awaitStream(w)
	}
	if err == nil {
		s.allowFrees()
	}
	return err
}

func (s *ipcBackend) Locate(c *coll.Call) coll.Locations {
	return coll.Locations{Dst: s.locate(&c.Dst), Src: s.locate(&c.Src)}
}

func (s *ipcBackend) locate(b *coll.Buf) coll.Location {
	if b.Len == 0 {
		return coll.Location{}
	}
	return coll.Location{Block: s.dev.exporter.Load().Export(b.Block.Addr, b.Block.Size), Offset: uint64(b.Off)}
}

func (s *ipcBackend) Collective(w coll.Watchdog, c *coll.Call, locations []coll.Locations, counts []int) error {
	return s.launchAndWait(w, func() (bool, error) { return s.leader.Launch(c, locations, counts) })
}

func (s *ipcBackend) Receive(w coll.Watchdog, c *coll.Call, sent coll.Locations) error {
	if c.Count == 0 {
		return nil
	}
	return s.launchAndWait(w, func() (bool, error) {
		src, err := s.address(c.Root, sent.Src, c.Dst.Size())
		if err != nil {
			return false, err
		}
		return true, s.dev.GPU.Copy(c.Dst.Addr(), src, c.Dst.Size(), s.stream)
	})
}

// address returns where size bytes of a rank's are in this process.
func (s *ipcBackend) address(rank int, place coll.Location, size int) (addr uintptr, err error) {
	p := &s.peers[rank]
	if p.remote == nil {
		p.remote, err = s.dev.importer.Connect(p.exporter, p.local)
	}
	if err == nil {
		addr, err = p.remote.Address(s.watchdog, place, size)
	}
	if err != nil {
		return 0, &coll.PeerError{Peer: rank, Err: err}
	}
	return addr, nil
}

func (s *ipcBackend) Transports() []string {
	if !s.used.Load() {
		return s.host.Transports()
	}
	return append(s.host.Transports(), SharedTransport)
}

func (s *ipcBackend) Close(w coll.Watchdog) error {
	if err := s.host.Close(w); err != nil {
		return err
	}
	s.ended = true
	return s.detach()
}

func (s *ipcBackend) Abort() {
	s.host.Abort()
	s.abortGPU()
}

// abortGPU waits for this rank's kernel, which waits for nobody, unless the GPU hangs.
func (s *ipcBackend) abortGPU() {
	if s.ended {
		return
	}
	s.ended = true
	s.detachAfterFailure(func(quiet chan<- struct{}) {
		if s.task != nil {
			<-s.task
		}
		_ = s.dev.runBound(func() error { return s.sleepUntilDone(time.Now(), func() bool { return false }) })
		close(quiet)
	})
}
