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

// mayShare reports whether a team is to try the path of ranks that share a GPU.
// All its ranks get the same answer.
func mayShare(team *coll.GroupInfo, cards []card) bool {
	apart := func(c card) bool { return c.GPU != cards[0].GPU || c.OnlyNCCL }
	return team.SetMover != nil && team.Size > 1 && team.Size <= kernels.MaxRanks && !slices.ContainsFunc(cards, apart)
}

// A sample is a block that a rank offers, for the others to prove that they can read it.
type sample struct {
	Lender  string
	Place   coll.Location
	Content []byte
	Trouble string // why this rank cannot go on
}

// connectShared returns nil, on all ranks, if any finds that they cannot share memory.
func (d *Device) connectShared(w coll.Watchdog, team *coll.GroupInfo, cards []card) (*shared, error) {
	s := &shared{host: team.Host, rank: team.Rank, peers: make([]sharer, team.Size)}
	if err := s.begin(d, nil); err != nil {
		return nil, err
	}
	trouble, err := s.try(w, team, cards)
	if err != nil || trouble != "" {
		if s.abortGPU(); err == nil && team.Rank == 0 {
			team.Logger.Warn("the ranks share a GPU but cannot share its memory, so they use NCCL, which is slow for them", "why", trouble)
		}
		return nil, err
	}
	team.SetMover(s)
	team.Logger.Debug("the ranks share a GPU and its memory", "gpu", d.GPU.Info().BusID)
	return s, nil
}

// try has rank 0 read every rank's memory, and every rank read that of rank 0.
func (s *shared) try(w coll.Watchdog, team *coll.GroupInfo, cards []card) (trouble string, err error) {
	mine := sample{Content: []byte(rand.Text())}
	addr, err := s.prepare(&mine)
	defer func() { _ = s.dev.Free(addr) }() // a broken device shows at its next use
	if err != nil {
		mine.Trouble = err.Error()
	}
	all, err := exchange(team, mine)
	if trouble = firstTrouble(all); err != nil || trouble != "" {
		return trouble, err
	}
	for r := range all {
		s.peers[r] = sharer{lender: all[r].Lender, local: cards[r].Process == processID()}
	}
	if s.rank != 0 {
		all = all[:1]
	}
	if err := s.do(w, func() (bool, error) { return false, s.read(all) }); err != nil {
		mine.Trouble = err.Error()
	}
	all, err = exchange(team, mine)
	return firstTrouble(all), err
}

func firstTrouble(all []sample) string {
	for r, s := range all {
		if s.Trouble != "" {
			return fmt.Sprintf("rank %d: %s", r, s.Trouble)
		}
	}
	return ""
}

// prepare gets this rank ready, and offers a sample, whose address it returns.
func (s *shared) prepare(mine *sample) (addr uintptr, err error) {
	d := s.dev
	if err := d.startLending(); err != nil {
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
	mine.Lender, mine.Place.Block = d.lender.Load().Name, d.lender.Load().Offer(addr, len(mine.Content))
	return addr, d.Upload(addr, mine.Content)
}

func (s *shared) read(samples []sample) error {
	for r, theirs := range samples {
		got := make([]byte, len(theirs.Content))
		addr, err := s.address(r, theirs.Place, len(got))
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

func (d *Device) startLending() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.lender.Load() != nil {
		return nil
	}
	lender, err := ipc.Lend(func(addr uintptr) (h driver.Handle, err error) {
		err = d.bound(func() error {
			h, err = d.GPU.Export(addr)
			return err
		})
		return h, err
	})
	if err != nil {
		return err
	}
	d.borrower = ipc.Borrow(d.GPU, func(f func()) bool {
		return d.gate.alone(func() { _ = d.bound(func() error { f(); return nil }) })
	})
	d.lender.Store(lender)
	return nil
}

func (d *Device) loadMovers() (kernels.Movers, error) {
	d.own.Lock()
	defer d.own.Unlock()
	if d.movers != nil {
		return d.movers, nil
	}
	err := d.use(func() (err error) {
		d.movers, err = kernels.LoadMovers(d.GPU)
		return err
	})
	return d.movers, err
}
