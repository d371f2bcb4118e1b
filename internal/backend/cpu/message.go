package cpu

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/allsum-go/allsum/internal/backend/cpu/schedule"
	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// This file moves the messages of a schedule, on whichever link leads to the
// peer. Each has a tag and a length, which are checked before its bytes are used.

// lendFrom is the size from which reading in place beats a copy, given that the
// sender must then wait for the reader.
const lendFrom = 2 << 10

// blame names the peer in an error that may be the peer's fault.
func blame(peer int, err error) error {
	if err == nil {
		return nil
	}
	return blameSlow(peer, err)
}

func blameSlow(peer int, err error) error {
	if errors.Is(err, coll.ErrPeerLost) || errors.Is(err, coll.ErrMismatch) {
		return &coll.PeerError{Peer: peer, Err: err}
	}
	return err
}

// post tries to send a message, and reports whether all of it has left.
func (b *Backend) post(s *schedule.Send, c *cursor) (bool, error) {
	tag, body, to := b.call.Digest^s.Salt, b.bytes(s.Span, c.slot), b.peer(s.To)
	if s.Len > 0 && s.Span == c.slot.spilled {
		body = c.slot.spill[:s.Len]
	}
	b.staged = b.staged && s.Again
	if to.shm == nil {
		return b.write(s.To, tag, body, c)
	}
	if loan, ok := b.loan(s); ok {
		if !to.shm.Lend(tag, loan, s.Len) {
			return false, nil
		}
		if !to.owes {
			to.owes, b.borrowers = true, append(b.borrowers, s.To)
		}
		return true, nil
	}
	if !to.shm.Post(tag, body, b.staged) {
		return false, nil
	}
	b.staged = true
	return true, nil
}

// loan says where a peer can read a message in place, if it can.
func (b *Backend) loan(s *schedule.Send) (shm.Loan, bool) {
	if s.Len < lendFrom || !s.Lend {
		return shm.Loan{}, false
	}
	buf := &b.call.Src
	if s.Area == schedule.Dst {
		buf = &b.call.Dst
	}
	if !b.lends(buf) {
		return shm.Loan{}, false
	}
	return shm.Loan{Base: buf.Block.Base, BlockSize: buf.Block.Size, Off: buf.Off + s.Off}, true
}

// lends reports whether the ranks on this host can read a buffer in place.
func (b *Backend) lends(buf *coll.Buf) bool {
	return buf.Block != nil && b.port != nil && buf.Block.Heap == b.Heap.ID()
}

// repaid reports whether no peer is still reading this call's buffers.
func (b *Backend) repaid() bool {
	for n := len(b.borrowers); n > 0; n-- {
		p := b.peer(b.borrowers[n-1])
		if !p.shm.Repaid() {
			return false
		}
		p.owes, b.borrowers = false, b.borrowers[:n-1]
	}
	if b.port != nil {
		b.port.Tidy()
	}
	return true
}

// verify compares a message that came with the one expected.
func (b *Backend) verify(op *schedule.Op, tag, length uint64) error {
	if tag == b.call.Digest^op.Salt && length == uint64(op.Len) {
		return nil
	}
	// With the right tag, what is left is the salt: the sender's count.
	if sent := tag ^ b.call.Digest; b.call.Kind == coll.AllToAllV && sent < 1<<40 {
		return fmt.Errorf("%w: it sends %d elements where %d are expected", coll.ErrMismatch, sent, op.Salt)
	}
	return fmt.Errorf("%w: its message is damaged, or of another call", coll.ErrMismatch)
}

// letter returns the body of the message that op expects, if it has come.
func (b *Backend) letter(from *shm.Peer, op *schedule.Op) (body unsafe.Pointer, ok bool, err error) {
	if !from.Ready() {
		return nil, false, nil
	}
	tag, bytes, err := from.Peek()
	if err == nil {
		err = b.verify(op, tag, uint64(len(bytes)))
	}
	return unsafe.Pointer(unsafe.SliceData(bytes)), err == nil, err
}

var errRecalled = fmt.Errorf("%w: it failed while its data was being read", coll.ErrPeerLost)

// recv tries to receive a message, and reports whether all of it has come.
func (b *Backend) recv(op *schedule.Op, c *cursor) (bool, error) {
	from := b.peer(op.From).shm
	if from == nil {
		return b.read(op, b.bytes(op.Span, c.slot), c)
	}
	body, ok, err := b.letter(from, op)
	if !ok {
		return false, err
	}
	if b.call.Kind.Rooted() {
		from.LookAhead()
	}
	elem.Copy(b.at(op.Span, c.slot), body, op.Len, b.stream)
	if !from.Release() {
		return false, errRecalled
	}
	return true, nil
}

// take tries to make a message an input, and reports whether all of it has come.
func (b *Backend) take(op *schedule.Op, c *cursor) (bool, error) {
	if from := b.peer(op.From).shm; from != nil {
		body, ok, err := b.letter(from, op)
		if ok {
			b.setInput(op.Input, body)
			b.held = append(b.held, op.From)
		}
		return ok, err
	}
	if b.landed+op.Len > len(b.landing) { // earlier inputs keep the old one alive
		b.landing = shm.AlignedBytes((b.landed+op.Len)*5/4 + 64)
	}
	dst := b.landing[b.landed:][:op.Len]
	ok, err := b.read(op, dst, c)
	if ok {
		b.setInput(op.Input, unsafe.Pointer(unsafe.SliceData(dst)))
		b.landed += (op.Len + 63) &^ 63
	}
	return ok, err
}

func (b *Backend) releaseInputs() error {
	held := b.held
	b.held, b.landed = held[:0], 0
	clear(b.inputs)
	for _, rank := range held {
		if !b.peer(rank).shm.Release() {
			return blame(rank, errRecalled)
		}
	}
	return nil
}
