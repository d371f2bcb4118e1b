package shm

import (
	"errors"
	"sync/atomic"
	"unsafe"

	"github.com/allsum-go/allsum/internal/fence"
)

// A letter is one cache line: the flag, the tag, and a small body or the place
// of a larger one. The sender writes it, and stamp last.
type letter struct {
	stamp uint32 // the letter's number between this pair, from 1; publishes the rest
	size  uint32 // of the body, plus lent
	tag   uint64
	// A body that fits is here. Otherwise word 0 is its offset in the sender's
	// ring, or words 0 to 2 are a Loan.
	body [inline / 8]uint64
}

const (
	inline = 48
	lent   = 1 << 31
)

func (l *letter) bytes() *[inline]byte { return (*[inline]byte)(unsafe.Pointer(&l.body)) }

// at returns the place of a mailbox's n-th letter. Triangular numbers visit every
// place, in an order that no prefetcher follows: a reader's core that fetched the
// next line early would make the writer's fetch it back.
func at(box []letter, n uint32) *letter {
	mask := uint32(len(box) - 1)
	n &= mask
	return &box[n*(n+1)/2&mask]
}

// A Loan is a body that the receiver reads where it lies, in a block of the heap.
type Loan struct {
	Base      uint64 // of the block
	BlockSize int
	Off       int
}

// next returns the letter to write next, or nil while the mailbox is full.
func (e *Peer) next() *letter {
	if depth := uint64(len(e.out)); e.posted-e.readSeen == depth && !e.hasRead(e.posted-depth+1) {
		return nil
	}
	return at(e.out, uint32(e.posted))
}

// hasRead reports whether the peer is done with the letter of that number.
func (e *Peer) hasRead(number uint64) bool {
	if e.readSeen < number {
		unread := uint32(e.posted) - atomic.LoadUint32(&e.outDesk.read) // the shared counter wraps
		e.readSeen = e.posted - uint64(unread)
	}
	return e.readSeen >= number || e.holdsUp()
}

func (e *Peer) seal(l *letter, tag uint64, size uint32) {
	l.size, l.tag = size, tag
	e.posted++
	fence.Release(&l.stamp, uint32(e.posted))
	prefetchToWrite(at(e.out, uint32(e.posted)))
	e.wake()
}

// Post sends a copy of body, and reports whether there was room. With again,
// the body is that of this port's last Post, whose copy then serves both.
func (e *Peer) Post(tag uint64, body []byte, again bool) bool {
	l := e.next()
	if l == nil {
		return false
	}
	if len(body) <= inline {
		copy(l.bytes()[:], body)
	} else {
		box := &e.port.outbox
		if !box.canClaim() || !again && !box.put(body) {
			return false
		}
		l.body[0] = box.claim(e, e.posted+1)
	}
	e.seal(l, tag, uint32(len(body)))
	return true
}

// Lend sends size bytes without a copy, and reports whether there was room.
// They must stay as they are until Repaid.
func (e *Peer) Lend(tag uint64, loan Loan, size int) bool {
	l := e.next()
	if l == nil {
		return false
	}
	l.body[0], l.body[1], l.body[2] = loan.Base, uint64(loan.BlockSize), uint64(loan.Off)
	e.seal(l, tag, uint32(size)|lent)
	e.lastLoan = e.posted
	return true
}

// Repaid reports whether the peer is done with the last loan, and so with all.
func (e *Peer) Repaid() bool { return e.hasRead(e.lastLoan) }

// Ready reports whether a letter has come.
func (e *Peer) Ready() bool {
	return atomic.LoadUint32(&at(e.in, e.taken).stamp) == e.taken+1 || e.holdsUp()
}

// Spin waits for a letter for about a microsecond.
func (e *Peer) Spin() {
	stamp, want := &at(e.in, e.taken).stamp, e.taken+1
	for range 2000 {
		if atomic.LoadUint32(stamp) == want {
			return
		}
	}
}

// LookAhead starts to fetch later letters, for when the peer may have run ahead.
func (e *Peer) LookAhead() { prefetchToRead(at(e.in, e.taken+2)) }

// Peek returns the letter that is Ready. Its body is valid until Release.
func (e *Peer) Peek() (tag uint64, body []byte, err error) {
	l := at(e.in, e.taken)
	size := uint64(l.size &^ lent)
	from, off := e.ring, l.body[0]
	switch e.borrowed = l.size&lent != 0; {
	case e.borrowed:
		if from, err = e.port.loans.borrow(e.port.heap, l.body[0], int(l.body[1])); err != nil {
			return 0, nil, err
		}
		off = l.body[2]
	case size <= inline:
		return l.tag, l.bytes()[:size], nil
	}
	if off > uint64(len(from)) || size > uint64(len(from))-off {
		return 0, nil, errors.New("a message in shared memory is damaged")
	}
	return l.tag, from[off : off+size], nil
}

// Failed reports whether the peer has taken back all that it lent.
func (e *Peer) Failed() bool { return atomic.LoadUint32(&e.door.failed) != 0 }

// Release lets go of the letter in hand. It reports false if the body was a
// loan that the peer, having failed, may have changed while it was read.
func (e *Peer) Release() bool {
	e.taken++
	intact := true
	if e.borrowed {
		atomic.StoreUint32(&e.inDesk.read, e.taken-1) // no news, but orders the load after those of the body
		intact = atomic.LoadUint32(&e.door.failed) == 0
	}
	fence.Release(&e.inDesk.read, e.taken)
	e.wake()
	return intact
}
