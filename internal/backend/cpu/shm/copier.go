package shm

import (
	"time"
	"unsafe"

	"github.com/allsum-go/allsum/internal/elem"
)

// A copier puts bodies into the ring, through the caches or past them.
//
// Through them is about twice as fast if the reader's core shares a cache with
// this one. If it does not, each line must first be taken back from that core,
// and then past them is twice as fast. In a virtual machine that changes from
// second to second, and nothing tells; so the copier times both ways.
type copier struct {
	epoch  time.Time
	copies uint
	cost   [2]float64 // nanoseconds for a byte: through the caches, and past them
}

const (
	leastTimed = 16 << 10
	timeEvery  = 4  // of the copies, the way in use is timed so often
	tryEvery   = 64 // and the other is tried so often
	// Going past the caches also costs the reader, which the sender cannot time.
	handicap = 1.4
)

func (c *copier) copy(dst, src []byte) {
	if len(src) < leastTimed {
		copy(dst, src)
		return
	}
	c.copies++
	past := c.cost[1] > 0 && c.cost[0] > handicap*c.cost[1]
	if c.copies%timeEvery != 0 {
		elem.Copy(unsafe.Pointer(&dst[0]), unsafe.Pointer(&src[0]), len(src), past)
		return
	}
	past = past != (c.copies%tryEvery == 0)
	began := time.Since(c.epoch)
	elem.Copy(unsafe.Pointer(&dst[0]), unsafe.Pointer(&src[0]), len(src), past)
	sample, cost := float64(time.Since(c.epoch)-began)/float64(len(src)), &c.cost[0]
	if past {
		cost = &c.cost[1]
	}
	// An interruption can only make a copy slower, so a cost falls at once and rises by steps.
	if *cost == 0 || sample < 1.25**cost {
		*cost = sample
	} else {
		*cost *= 1.25
	}
}
