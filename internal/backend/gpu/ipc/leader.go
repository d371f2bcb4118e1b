package ipc

import (
	"cmp"

	"github.com/allsum-go/allsum/internal/backend/gpu/kernels"
	"github.com/allsum-go/allsum/internal/coll"
)

// A Leader carries out a group's collectives for all its ranks. Processes take
// turns on a GPU, so one kernel in one process beats a kernel in each.
type Leader struct {
	kernels.Batch
	// Address returns where size bytes of a rank's memory are in this process.
	Address func(rank int, loc coll.Location, size int) (uintptr, error)

	// These hold during one Launch.
	call       *coll.Call
	locations  []coll.Locations
	err        error
	dsts, srcs []uintptr
	received   []int // the elements that each rank has got so far, in an all-to-all
}

// Launch puts a collective on the stream, and reports whether that took any work.
// For AllToAllV, counts has all ranks' SrcCounts, end to end.
func (l *Leader) Launch(c *coll.Call, locations []coll.Locations, counts []int) (launched bool, err error) {
	l.call = c
	l.locations = locations
	l.err = nil
	size := len(locations)
	switch c.Kind {
	case coll.AllReduce:
		l.reduce(0, size, 0, c.Count)
	case coll.Reduce:
		l.reduce(c.Root, c.Root+1, 0, c.Count)
	case coll.Broadcast:
		l.copy(0, size, 0, c.Root, 0, c.Count)
	case coll.AllToAll, coll.AllToAllV:
		l.allToAll(counts)
	default: // the kinds with a part for each rank
		at := 0
		for r := range size {
			n := c.Count
			if c.Counts != nil {
				n = c.Counts[r]
			}
			switch c.Kind {
			case coll.ReduceScatter, coll.ReduceScatterV:
				l.reduce(r, r+1, at, n)
			case coll.AllGather, coll.AllGatherV:
				l.copy(0, size, at, r, 0, n)
			case coll.Gather, coll.GatherV:
				l.copy(c.Root, c.Root+1, at, r, 0, n)
			case coll.Scatter, coll.ScatterV:
				l.copy(r, r+1, 0, c.Root, at, n)
			}
			at += n
		}
	}
	l.call = nil
	launched, err = l.Flush()
	return launched, cmp.Or(l.err, err)
}

func (l *Leader) allToAll(counts []int) {
	size := len(l.locations)
	l.received = append(l.received[:0], make([]int, size)...)
	for from := range size {
		at := 0
		for to := range size {
			n := l.call.Count
			if counts != nil {
				n = counts[from*size+to]
			}
			l.copy(to, to+1, l.received[to], from, at, n)
			at += n
			l.received[to] += n
		}
	}
}

// address returns the address of n elements of a buffer, from element at on.
// After an error, which it leaves in l.err, it does nothing.
func (l *Leader) address(rank int, loc coll.Location, at, n int) (addr uintptr) {
	if l.err == nil {
		loc.Offset += uint64(at * l.call.Type.Size())
		addr, l.err = l.Address(rank, loc, n*l.call.Type.Size())
	}
	return addr
}

// reduce combines n elements of all ranks' src, from element at on, into the dst of the ranks [first, end).
func (l *Leader) reduce(first, end, at, n int) {
	if n == 0 {
		return
	}
	l.dsts = l.dsts[:0]
	l.srcs = l.srcs[:0]
	for r, buffers := range l.locations {
		l.srcs = append(l.srcs, l.address(r, buffers.Src, at, n))
		if r >= first && r < end {
			l.dsts = append(l.dsts, l.address(r, buffers.Dst, 0, n))
		}
	}
	if l.err == nil {
		l.Reduce(l.dsts, l.srcs, n, l.call.Type, l.call.Op)
	}
}

// copy gives n elements of one rank's src to the dst of the ranks [first, end).
func (l *Leader) copy(first, end, dstAt, from, srcAt, n int) {
	if n == 0 {
		return
	}
	src := l.address(from, l.locations[from].Src, srcAt, n)
	l.dsts = l.dsts[:0]
	for r := first; r < end; r++ {
		if dst := l.address(r, l.locations[r].Dst, dstAt, n); dst != src {
			l.dsts = append(l.dsts, dst)
		}
	}
	if l.err == nil {
		l.Copy(l.dsts, src, n*l.call.Type.Size())
	}
}
