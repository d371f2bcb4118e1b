package ipc

import (
	"github.com/allsum-go/allsum/internal/backend/gpu/kernels"
	"github.com/allsum-go/allsum/internal/coll"
)

// A Leader carries out a group's collectives for all its ranks. Processes take
// turns on a GPU, so one kernel in one process beats a kernel in each.
type Leader struct {
	kernels.Batch
	// Address returns where size bytes of a rank's are in this process.
	Address func(rank int, p coll.Location, size int) (uintptr, error)

	call       *coll.Call
	locations  []coll.Locations
	err        error
	dsts, srcs []uintptr
	filled     []int
}

// Launch puts a collective on the stream, and reports whether that took any work.
// For AllToAllV, counts has all ranks' SrcCounts, end to end.
func (l *Leader) Launch(c *coll.Call, locations []coll.Locations, counts []int) (launched bool, err error) {
	l.call, l.locations, l.err = c, locations, nil
	size, at := len(locations), 0
	switch c.Kind {
	case coll.AllReduce:
		l.reduce(0, size, 0)
	case coll.Reduce:
		l.reduce(c.Root, c.Root+1, 0)
	case coll.Broadcast:
		l.copy(0, size, 0, c.Root, 0, c.Count)
	case coll.AllToAll, coll.AllToAllV:
		l.allToAll(counts)
	default:
		for r := range size {
			n := c.Count
			if c.Counts != nil {
				n = c.Counts[r]
			}
			switch c.Kind {
			case coll.ReduceScatter:
				l.reduce(r, r+1, at)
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
	if launched, err = l.Flush(); l.err != nil {
		err = l.err
	}
	return launched, err
}

func (l *Leader) allToAll(counts []int) {
	size := len(l.locations)
	l.filled = append(l.filled[:0], make([]int, size)...)
	for from := range size {
		at := 0
		for to := range size {
			n := l.call.Count
			if counts != nil {
				n = counts[from*size+to]
			}
			l.copy(to, to+1, l.filled[to], from, at, n)
			at, l.filled[to] = at+n, l.filled[to]+n
		}
	}
}

// address returns the address of n elements of a buffer, from element at on.
func (l *Leader) address(rank int, p coll.Location, at, n int) (addr uintptr) {
	if l.err == nil {
		p.Offset += uint64(at * l.call.Type.Size())
		addr, l.err = l.Address(rank, p, n*l.call.Type.Size())
	}
	return addr
}

// reduce combines all ranks' src, from an element on, into the dst of the ranks [first, end).
func (l *Leader) reduce(first, end, at int) {
	c := l.call
	if c.Count == 0 {
		return
	}
	l.dsts, l.srcs = l.dsts[:0], l.srcs[:0]
	for r, offer := range l.locations {
		if l.srcs = append(l.srcs, l.address(r, offer.Src, at, c.Count)); r >= first && r < end {
			l.dsts = append(l.dsts, l.address(r, offer.Dst, 0, c.Count))
		}
	}
	if l.err == nil {
		l.Reduce(l.dsts, l.srcs, c.Count, c.Type, c.Op)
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
