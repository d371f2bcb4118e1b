package shm

import (
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/allsum-go/allsum/internal/elem"
)

// A copier copies bodies into the ring, with ordinary or with non-temporal stores.
//
// Ordinary stores are about twice as fast if the receiver's core shares a cache with
// this one. If it does not, each line must first be taken back from that core, and
// non-temporal stores are twice as fast. In a virtual machine that changes from
// second to second, without notice. So the copier times both ways.
type copier struct {
	sampling
	epoch                 time.Time
	fence                 atomic.Uint32
	copies                uint
	ordinary, nonTemporal float64 // nanoseconds for a byte; 0 until measured
}

const (
	tryEvery = 16 // one timed copy in so many goes the way that seems slower
	// Non-temporal stores also slow the receiver down, which the sender cannot time.
	nonTemporalPenalty = 1.4
)

// A sampling says which copies are timed.
type sampling struct {
	minTimed  int  // shorter copies always use ordinary stores
	timeEvery uint // one copy in so many, a power of two, is timed
}

var (
	largeCopies = sampling{minTimed: 16 << 10, timeEvery: 4}
	smallCopies = sampling{minTimed: 2 << 10, timeEvery: 32} // beside these, reading the clock takes long
)

func newCopier(s sampling) copier { return copier{sampling: s, epoch: time.Now()} }

func (c *copier) prefersNonTemporal() bool {
	return c.nonTemporal > 0 && c.ordinary > nonTemporalPenalty*c.nonTemporal
}

func (c *copier) copy(dst, src []byte) {
	if len(src) < c.minTimed {
		copy(dst, src)
		return
	}
	c.copies++
	nonTemporal := c.prefersNonTemporal()
	if c.copies&(c.timeEvery-1) != 0 {
		elem.Copy(unsafe.Pointer(&dst[0]), unsafe.Pointer(&src[0]), len(src), nonTemporal)
		return
	}
	if c.copies&(c.timeEvery*tryEvery-1) == 0 {
		nonTemporal = !nonTemporal
	}
	began := time.Since(c.epoch)
	elem.Copy(unsafe.Pointer(&dst[0]), unsafe.Pointer(&src[0]), len(src), nonTemporal)
	c.fence.Store(0) // which waits for the stores before it
	sample := float64(time.Since(c.epoch)-began) / float64(len(src))
	cost := &c.ordinary
	if nonTemporal {
		cost = &c.nonTemporal
	}
	// An interruption can only make a copy slower, so a cost falls at once and rises slowly.
	if *cost > 0 {
		sample = min(sample, *cost*1.25)
	}
	*cost = sample
}
