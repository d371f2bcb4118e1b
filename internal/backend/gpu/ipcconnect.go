package gpu

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/backend/gpu/ipc"
	"github.com/allsum-go/allsum/internal/backend/gpu/kernels"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/wire"
)

// mayUseIPC reports whether a group is to try CUDA IPC before NCCL.
// All its ranks get the same answer.
func mayUseIPC(group *coll.GroupInfo, ranks []rankInfo) bool {
	needsNCCL := func(r rankInfo) bool { return r.Instance != ranks[0].Instance || r.OnlyNCCL }
	sizeFits := group.Size > 1 && group.Size <= kernels.MaxRanks
	return group.SetMovers != nil && sizeFits && !slices.ContainsFunc(ranks, needsNCCL)
}

// An ipcSample is a block that a rank exports, for others to test that they can read it.
type ipcSample struct {
	Exporter ipc.Endpoint
	Location coll.Location
	Content  []byte
	Error    string // why this rank cannot use IPC
}

// connectIPC returns nil, on all ranks, if any rank finds that it cannot use IPC.
func (d *Device) connectIPC(w coll.Watchdog, group *coll.GroupInfo, ranks []rankInfo) (*ipcBackend, error) {
	b := &ipcBackend{ipcWorker: ipcWorker{peers: make([]ipcPeer, group.Size)}}
	if err := b.attach(d, group, nil); err != nil {
		return nil, err
	}
	whyNot, err := b.testAccess(w, group, ranks)
	if err != nil || whyNot != "" {
		b.abortGPU()
		if err == nil && group.Rank == 0 {
			group.Logger.Warn("the ranks share a GPU but cannot share its memory, so they use NCCL, which is slow for them", "why", whyNot)
			if d.OnFallback != nil {
				d.OnFallback(whyNot)
			}
		}
		return nil, err
	}
	b.messages = &ipcMessages{backend: b}
	group.SetMovers(b, b.messages)
	group.Logger.Debug("the ranks share a GPU and its memory", "gpu", d.GPU.Info().BusID)
	return b, nil
}

// testAccess has rank 0 read every rank's memory, and every rank read that of rank 0.
// If that fails on any rank, all get the same whyNot. An error is one of the group.
func (b *ipcBackend) testAccess(w coll.Watchdog, group *coll.GroupInfo, ranks []rankInfo) (whyNot string, err error) {
	mine := ipcSample{Content: []byte(rand.Text())}
	addr, err := b.prepare(&mine)
	defer func() { _ = b.dev.Free(addr) }() // a broken device shows at its next use
	if err != nil {
		mine.Error = err.Error()
	}
	samples, err := wire.AllGather(group.AllGather, mine)
	whyNot = firstSampleError(samples)
	if err != nil || whyNot != "" {
		return whyNot, err
	}
	for r := range samples {
		b.peers[r] = ipcPeer{exporter: samples[r].Exporter, local: ranks[r].Process == processID()}
	}
	if b.plan.rank != 0 {
		samples = samples[:1]
	}
	if err := b.launchAndWait(w, func() (bool, error) { return false, b.readSamples(samples) }); err != nil {
		mine.Error = err.Error()
	}
	samples, err = wire.AllGather(group.AllGather, mine)
	return firstSampleError(samples), err
}

func firstSampleError(samples []ipcSample) string {
	for r, s := range samples {
		if s.Error != "" {
			return fmt.Sprintf("rank %d: %s", r, s.Error)
		}
	}
	return ""
}

// prepare gets this rank ready for IPC, and exports its sample, whose address it returns.
func (b *ipcBackend) prepare(mine *ipcSample) (addr uintptr, err error) {
	d := b.dev
	if err := d.startIPC(); err != nil {
		return 0, err
	}
	if b.plan.rank == 0 {
		b.leader = ipc.Leader{Batch: kernels.Batch{GPU: d.GPU, Stream: b.stream}, Address: b.address}
		if b.leader.Movers, err = d.loadMovers(); err != nil {
			return 0, fmt.Errorf("loading the kernels: %w", err)
		}
	}
	if addr, err = d.Alloc(len(mine.Content)); err != nil {
		return addr, err
	}
	exporter := d.exporter.Load()
	mine.Exporter = exporter.Endpoint
	mine.Location.Block = exporter.Export(addr, len(mine.Content))
	return addr, d.Upload(addr, mine.Content)
}

func (b *ipcBackend) readSamples(samples []ipcSample) error {
	for r, sample := range samples {
		got := make([]byte, len(sample.Content))
		addr, err := b.address(r, sample.Location, len(got))
		if err == nil {
			err = errors.Join(b.dev.GPU.Download(got, addr, b.stream), b.dev.GPU.Sync(b.stream))
		}
		if err == nil && !bytes.Equal(got, sample.Content) {
			err = errors.New("it reads as something else")
		}
		if unreachable, ok := errors.AsType[*ipc.UnreachableError](err); ok {
			err = unreachable.Reason // the peer is not lost, since the group goes on with NCCL
		}
		if err != nil {
			return fmt.Errorf("the memory of rank %d: %w", r, err)
		}
	}
	return nil
}

// startIPC gives the device an exporter and an importer, unless it has them.
func (d *Device) startIPC() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.exporter.Load() != nil {
		return nil
	}
	exporter, err := ipc.NewExporter(func(addr uintptr) (h driver.Handle, err error) {
		err = d.runBound(func() error {
			h, err = d.GPU.Export(addr)
			return err
		})
		return h, err
	})
	if err != nil {
		return err
	}
	d.importer = ipc.NewImporter(d.GPU, func(f func()) bool {
		return d.freeLock.tryExclusive(func() { _ = d.doBound(f) }) // a broken context runs no more kernels
	})
	d.exporter.Store(exporter)
	return nil
}

func (d *Device) loadMovers() (kernels.Movers, error) {
	d.builtinMu.Lock()
	defer d.builtinMu.Unlock()
	return fetch(d, func() (_ kernels.Movers, err error) {
		if d.movers == nil {
			d.movers, err = kernels.LoadMovers(d.GPU)
		}
		return d.movers, err
	})
}
