package engine

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
	"github.com/allsum-go/allsum/internal/wire/auth"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// meetAtStore opens this rank's port, finds the host's shared memory, and takes part
// in the rendezvous.
func (j *job) meetAtStore(ctx context.Context, localAddrs []netip.Addr) (*rendezvous.Job, error) {
	var err error
	j.mesh, err = mesh.Listen(j.oneHost(), mesh.Ports{First: j.FirstPort, Last: j.LastPort})
	if err != nil {
		return nil, j.localError("join", err)
	}
	j.onClose(j.mesh.Close)
	heap := new(hostHeap)
	j.onClose(heap.close)

	describe := func(ctx context.Context, key auth.Key, toStore netip.Addr) rendezvous.RankInfo {
		info := j.rankInfo()
		info.Port = j.mesh.Port()
		if !j.oneHost() {
			info.Addrs = mesh.OrderAddrs(localAddrs, toStore)
		}
		err := heap.open(ctx, key, j.heapTimeout())
		if err == nil {
			info.Host = heap.ID()
			info.Shm = j.Transport != "tcp"
		} else if !errors.Is(err, errors.ErrUnsupported) {
			j.Logger.Warn("no shared memory, so this rank uses TCP", "err", err)
		}
		return info
	}
	limited, cancel := j.withTimeout(ctx)
	defer cancel()
	met, f := rendezvous.Join(limited, rendezvous.Config{
		Rank:     j.Rank,
		Size:     j.Size,
		Addr:     j.Addr,
		Listen:   j.storeListenAddr(),
		JobID:    j.JobID,
		Token:    auth.FromToken(j.Token),
		Logger:   j.Logger,
		Describe: describe,
		Memory:   func() rendezvous.Memory { return heap.Heap },
	})
	if f != nil {
		return nil, j.joinError(ctx, f)
	}
	j.onClose(met.Close)
	heap.stopSharing()
	j.heap = heap.Heap
	j.mesh.Serve(met.Key, j.Rank, j.Size, func(rank int) []netip.AddrPort { return peerAddrs(met, j.Rank, rank) })
	j.Logger.Debug("all ranks have joined", "size", j.Size, "store", j.Addr)
	return met, nil
}

// joinError adds to a failed rendezvous what the caller's own context had to do with it.
func (j *job) joinError(ctx context.Context, f *fault.Fault) error {
	f.Deadline = errors.Is(ctx.Err(), context.DeadlineExceeded)
	if f.Reason == fault.Canceled && ctx.Err() != nil {
		f.Cause = context.Cause(ctx)
	}
	return j.verdictError(f)
}

// heapTimeout bounds the wait for the rank that hands out this host's shared memory.
// If that rank is frozen, the others must still join in time, or they would be
// reported as missing too.
func (j *job) heapTimeout() time.Duration {
	return min(cmp.Or(j.Silence, time.Hour), cmp.Or(j.Timeout/2, time.Hour))
}

// A hostHeap is the shared memory that this rank found for an attempt to join.
type hostHeap struct {
	shm.Heap        // nil if there is none
	stop     func() // ends the handing out of it to other ranks
}

// open replaces the heap of any earlier attempt.
func (h *hostHeap) open(ctx context.Context, key auth.Key, timeout time.Duration) error {
	h.close()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	heap, stop, err := shm.HostHeap(ctx, key)
	if err == nil {
		*h = hostHeap{heap, stop}
	}
	return err
}

func (h *hostHeap) stopSharing() {
	if h.stop != nil {
		h.stop()
		h.stop = nil
	}
}

func (h *hostHeap) close() {
	h.stopSharing()
	if h.Heap != nil {
		h.Heap.Close()
		h.Heap = nil
	}
}

// peerAddrs lists where one rank may reach another, the likeliest address first.
func peerAddrs(met *rendezvous.Job, from, to int) []netip.AddrPort {
	peer := &met.Ranks[to]
	addrs := peer.Addrs
	switch {
	case peer.Host == met.Ranks[from].Host || len(addrs) == 0:
		addrs = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}
	case slices.Contains(addrs, met.Store):
		// The peer is on the store's host. It reached the store by loopback, and so
		// could not know which of its addresses the other hosts use.
		addrs = mesh.OrderAddrs(addrs, met.Store)
	}
	var all []netip.AddrPort
	for _, addr := range addrs {
		all = append(all, netip.AddrPortFrom(addr, peer.Port))
	}
	return all
}
