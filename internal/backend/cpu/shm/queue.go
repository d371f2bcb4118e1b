package shm

import (
	"errors"
	"sync/atomic"
	"unsafe"

	"github.com/allsum-go/allsum/internal/fence"
)

// A slot holds one message of a collective, in one cache line. Only the sender writes it.
type slot struct {
	// seq numbers the messages of the queue, from 1. The sender stores it last, with
	// fence.Release, so it publishes the other fields and the body, wherever that is.
	seq    uint32
	size   uint32 // of the body, plus zeroCopyFlag
	digest uint64
	// A body that fits is here. Otherwise word 0 is its offset in the sender's
	// bodies, or, with zeroCopyFlag, words 0 to 2 are a BlockRef.
	body [maxInline / 8]uint64
}

const (
	maxInline    = 48
	zeroCopyFlag = 1 << 31
)

func (s *slot) inline() *[maxInline]byte { return (*[maxInline]byte)(unsafe.Pointer(&s.body)) }

// slotAt returns the slot of a queue's n-th message. Triangular numbers visit every
// slot, in an order that no prefetcher follows. If the receiver's core fetched the
// next slot early, the sender's core would have to fetch it back.
func slotAt(queue []slot, n uint32) *slot {
	mask := uint32(len(queue) - 1)
	n &= mask
	return &queue[n*(n+1)/2&mask]
}

// A BlockRef says where the body of a zero-copy send is: in a block of the heap.
type BlockRef struct {
	Base           uint64 // of the block
	BlockSize, Off int
}

// mayBeFull reports whether the queue was full when the peer's counter was last loaded.
func (p *Peer) mayBeFull() bool { return p.sent-p.consumed == uint64(len(p.out)) }

// nextSlot returns the slot to write next, or nil while the queue is full.
func (p *Peer) nextSlot() *slot {
	if p.mayBeFull() && !p.hasConsumed(p.consumed+1) {
		return nil
	}
	return slotAt(p.out, uint32(p.sent))
}

// hasConsumed reports whether the peer is done with the message of that number.
func (p *Peer) hasConsumed(seq uint64) bool {
	if p.consumed < seq {
		pending := uint32(p.sent) - atomic.LoadUint32(&p.outCounters.consumed)
		p.consumed = p.sent - uint64(pending)
		if p.consumed < seq {
			p.markAwaited()
			return false
		}
	}
	return true
}

func (p *Peer) publish(s *slot, digest uint64, size uint32) {
	s.size, s.digest = size, digest
	p.sent++
	fence.Release(&s.seq, uint32(p.sent))
	prefetchToWrite(slotAt(p.out, uint32(p.sent)))
	p.wake()
}

// SendInline is Send for the usual short message: a body that fits in the slot, and a queue
// that is known to have room. For any other it reports false.
func (p *Peer) SendInline(digest uint64, body []byte) bool {
	if len(body) > maxInline || p.mayBeFull() {
		return false
	}
	s := slotAt(p.out, uint32(p.sent))
	if len(body) == 8 { // a counter or a loss, for which a call of copy would cost most
		*(*[8]byte)(s.inline()[:]) = [8]byte(body)
	} else {
		copy(s.inline()[:], body)
	}
	p.publish(s, digest, uint32(len(body)))
	return true
}

// Send sends a copy of body, and reports whether there was room. With sameBody,
// the body is that of the endpoint's last Send, whose copy then serves both.
func (p *Peer) Send(digest uint64, body []byte, sameBody bool) bool {
	s := p.nextSlot()
	if s == nil {
		return false
	}
	if len(body) <= maxInline {
		copy(s.inline()[:], body)
	} else {
		ring := p.local.ringWith(body, sameBody)
		if ring == nil {
			return false
		}
		s.body[0] = ring.addRef(p, p.sent+1)
	}
	p.publish(s, digest, uint32(len(body)))
	return true
}

// ringWith returns a ring whose last body is this one, and which has room for a reference. If none has room, it returns nil.
func (e *Endpoint) ringWith(body []byte, sameBody bool) *ring {
	switch {
	case sameBody && e.lastRing.hasRoomForRef():
	case len(body) <= maxSmallBody && e.smallRing.put(body):
		e.lastRing = &e.smallRing
	case e.largeRing.put(body):
		e.lastRing = &e.largeRing
	default:
		return nil
	}
	return e.lastRing
}

// CopyIsFaster reports whether Send is faster than SendZeroCopy for a long body. That is so if the
// receivers' cores share no cache with this one: they read memory faster than this core's cache. That
// can be measured only by copying, so one call in 32 reports true anyway.
func (e *Endpoint) CopyIsFaster(size int) bool {
	if size < e.largeRing.copier.minTimed {
		return false
	}
	e.longBodies++
	return e.largeRing.copier.prefersNonTemporal() || e.longBodies%32 == 0
}

// SendZeroCopy sends size bytes that the peer reads in place, and reports whether there
// was room. They must stay unchanged until Consumed.
func (p *Peer) SendZeroCopy(digest uint64, ref BlockRef, size int) bool {
	s := p.nextSlot()
	if s == nil {
		return false
	}
	s.body[0], s.body[1], s.body[2] = ref.Base, uint64(ref.BlockSize), uint64(ref.Off)
	p.publish(s, digest, uint32(size)|zeroCopyFlag)
	p.lastZeroCopy = p.sent
	return true
}

// Consumed reports whether the peer is done with all zero-copy sends.
func (p *Peer) Consumed() bool { return p.hasConsumed(p.lastZeroCopy) }

// Ready reports whether a message has come.
func (p *Peer) Ready() bool {
	if atomic.LoadUint32(&slotAt(p.in, p.received).seq) == p.received+1 {
		return true
	}
	p.markAwaited()
	return false
}

// Expect is Ready and Peek for the usual case: a message with this digest and size, which is not a
// zero-copy send. In any other it returns nil. With spin, it waits for about a microsecond.
func (p *Peer) Expect(digest uint64, size int, spin bool) (body unsafe.Pointer) {
	s := slotAt(p.in, p.received)
	for polls := 0; atomic.LoadUint32(&s.seq) != p.received+1; polls++ {
		if !spin || polls == 2000 {
			return nil
		}
	}
	switch {
	case s.digest != digest || int(s.size) != size:
		return nil
	case size <= maxInline:
		return unsafe.Pointer(&s.body)
	}
	if off := s.body[0]; fits(off, uint64(size), uint64(len(p.bodies))) {
		return unsafe.Pointer(&p.bodies[off])
	}
	return nil
}

// Prefetch starts to fetch a later slot. That helps if the peer has run ahead.
func (p *Peer) Prefetch() { prefetchToRead(slotAt(p.in, p.received+2)) }

// Peek returns the message that is Ready. Its body is valid until Release.
func (p *Peer) Peek() (digest uint64, body []byte, err error) {
	s := slotAt(p.in, p.received)
	size := uint64(s.size &^ zeroCopyFlag)
	p.readsInPlace = s.size&zeroCopyFlag != 0
	switch {
	case p.readsInPlace:
		if base, blockSize, off := s.body[0], s.body[1], s.body[2]; fits(off, size, blockSize) {
			body, err = p.local.heap.View(base, int(off), int(size))
			return s.digest, body, err
		}
	case size <= maxInline:
		return s.digest, s.inline()[:size], nil
	default:
		if off := s.body[0]; fits(off, size, uint64(len(p.bodies))) {
			return s.digest, p.bodies[off : off+size], nil
		}
	}
	return 0, nil, errors.New("a message in shared memory is damaged")
}

// Release consumes the message that Peek returned. It reports false if that was a
// zero-copy send of a peer that has failed, and so may have changed or freed it while it was read.
func (p *Peer) Release() (intact bool) {
	p.received++
	intact = true
	if p.readsInPlace {
		// This store changes nothing. It is a barrier between the loads of the body and that of failed.
		atomic.StoreUint32(&p.inCounters.consumed, p.received-1)
		intact = !p.Failed()
		p.readsInPlace = false
	}
	fence.Release(&p.inCounters.consumed, p.received)
	p.wake()
	return intact
}
