package gpu

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/backend/gpu/ipc"
	"github.com/allsum-go/allsum/internal/backend/gpu/kernels"
	"github.com/allsum-go/allsum/internal/coll"
)

// mayUseIPC reports whether a team is to try the path of ranks that share a GPU.
// All its ranks get the same answer.
func mayUseIPC(group *coll.GroupInfo, ranks []rankInfo) bool {
	apart := func(c rankInfo) bool { return c.GPU != ranks[0].GPU || c.OnlyNCCL }
	return group.SetMover != nil && group.Size > 1 && group.Size <= kernels.MaxRanks && !slices.ContainsFunc(ranks, apart)
}

// A ipcSample is a block that a rank offers, for the others to prove that they can read it.
type ipcSample struct {
	Exporter string
	Location coll.Location
	Content  []byte
	Error    string // why this rank cannot go on
}

// connectIPC returns nil, on all ranks, if any finds that they cannot share memory.
func (d *Device) connectIPC(w coll.Watchdog, group *coll.GroupInfo, ranks []rankInfo) (*ipcBackend, error) {
	s := &ipcBackend{host: group.Host, rank: group.Rank, peers: make([]ipcPeer, group.Size)}
	if err := s.attach(d, nil); err != nil {
		return nil, err
	}
	trouble, err := s.testAccess(w, group, ranks)
	if err != nil || trouble != "" {
		if s.abortGPU(); err == nil && group.Rank == 0 {
			group.Logger.Warn("the ranks share a GPU but cannot share its memory, so they use NCCL, which is slow for them", "why", trouble)
		}
		return nil, err
	}
	group.SetMover(s)
	group.Logger.Debug("the ranks share a GPU and its memory", "gpu", d.GPU.Info().BusID)
	return s, nil
}

// testAccess has rank 0 read every rank's memory, and every rank read that of rank 0.
func (s *ipcBackend) testAccess(w coll.Watchdog, group *coll.GroupInfo, ranks []rankInfo) (trouble string, err error) {
	mine := ipcSample{Content: []byte(rand.Text())}
	addr, err := s.prepare(&mine)
	defer func() { _ = s.dev.Free(addr) }() // a broken device shows at its next use
	if err != nil {
		mine.Error = err.Error()
	}
	all, err := exchange(group, mine)
	if trouble = firstSampleError(all); err != nil || trouble != "" {
		return trouble, err
	}
	for r := range all {
		s.peers[r] = ipcPeer{exporter: all[r].Exporter, local: ranks[r].Process == processID()}
	}
	if s.rank != 0 {
		all = all[:1]
	}
	if err := s.launchAndWait(w, func() (bool, error) { return false, s.readSamples(all) }); err != nil {
		mine.Error = err.Error()
	}
	all, err = exchange(group, mine)
	return firstSampleError(all), err
}

func firstSampleError(all []ipcSample) string {
	for r, s := range all {
		if s.Error != "" {
			return fmt.Sprintf("rank %d: %s", r, s.Error)
		}
	}
	return ""
}

// prepare gets this rank ready, and offers a sample, whose address it returns.
func (s *ipcBackend) prepare(mine *ipcSample) (addr uintptr, err error) {
	d := s.dev
	if err := d.startIPC(); err != nil {
		return 0, err
	}
	if s.rank == 0 {
		s.leader = ipc.Leader{Batch: kernels.Batch{GPU: d.GPU, Stream: s.stream}, Address: s.address}
		if s.leader.Movers, err = d.loadMovers(); err != nil {
			return 0, fmt.Errorf("loading the kernels: %w", err)
		}
	}
	if addr, err = d.Alloc(len(mine.Content)); err != nil {
		return addr, err
	}
	mine.Exporter, mine.Location.Block = d.exporter.Load().Name, d.exporter.Load().Export(addr, len(mine.Content))
	return addr, d.Upload(addr, mine.Content)
}

func (s *ipcBackend) readSamples(samples []ipcSample) error {
	for r, theirs := range samples {
		got := make([]byte, len(theirs.Content))
		addr, err := s.address(r, theirs.Location, len(got))
		if err == nil {
			err = errors.Join(s.dev.GPU.Download(got, addr, s.stream), s.dev.GPU.Sync(s.stream))
		}
		if err == nil && !bytes.Equal(got, theirs.Content) {
			err = errors.New("it reads as something else")
		}
		if err != nil {
			return fmt.Errorf("the memory of rank %d: %s", r, strings.TrimPrefix(err.Error(), coll.ErrPeerLost.Error()+": "))
		}
	}
	return nil
}

func (d *Device) startIPC() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.exporter.Load() != nil {
		return nil
	}
	lender, err := ipc.NewExporter(func(addr uintptr) (h driver.Handle, err error) {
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
		return d.freeLock.tryExclusive(func() { _ = d.runBound(func() error { f(); return nil }) })
	})
	d.exporter.Store(lender)
	return nil
}

func (d *Device) loadMovers() (kernels.Movers, error) {
	d.builtinMu.Lock()
	defer d.builtinMu.Unlock()
	if d.movers != nil {
		return d.movers, nil
	}
	err := d.runIfOpen(func() (err error) {
		d.movers, err = kernels.LoadMovers(d.GPU)
		return err
	})
	return d.movers, err
}
