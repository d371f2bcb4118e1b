package cpu

import (
	"encoding/binary"
	"errors"
	"fmt"
	"unsafe"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/cpu/plan"
	"github.com/allsum-go/allsum/internal/cpu/shm"
	"github.com/allsum-go/allsum/internal/cpu/tcp"
	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/mesh"
)

// This file moves the messages of a schedule, on whichever link leads to the
// peer. Each has a tag and a length, which are checked before its bytes are used.

// On a socket, a message starts with its tag and its length.
const headerSize = 16

// wire holds headers on their way. The start of a body is read along with its
// header, which saves small messages a system call.
type wire struct {
	out [headerSize]byte
	in  [headerSize + 8<<10]byte
}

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

// connect starts to make the connections that a schedule needs, all at once.
func (b *Backend) connect(s *plan.Schedule) {
	for i := range s.Sends {
		if to := s.Sends[i].To; b.peers[to].shm == nil {
			b.socket(to)
		}
	}
	for i := range s.Ops {
		if op := &s.Ops[i]; (op.Verb == plan.Recv || op.Verb == plan.Take) && b.peers[op.From].shm == nil {
			b.socket(op.From)
		}
	}
}

func (b *Backend) socket(rank int) *tcp.Socket {
	p := &b.peers[rank]
	if p.socket == nil {
		p.socket = b.net.Open(b.route(rank, mesh.Collective), b.Rank < rank)
	}
	return p.socket
}

// post tries to send a message, and reports whether all of it has left.
func (b *Backend) post(s *plan.Send, c *cursor) (bool, error) {
	tag, body, to := b.call.Tag^s.Salt, b.bytes(s.Span, c.slot), &b.peers[s.To]
	if s.Len > 0 && s.Span == c.slot.spilled {
		body = c.slot.spill[:s.Len]
	}
	b.staged = b.staged && s.Again
	if to.shm == nil {
		return b.write(b.socket(s.To), tag, body, c)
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
func (b *Backend) loan(s *plan.Send) (shm.Loan, bool) {
	if s.Len < lendFrom || !s.Lend {
		return shm.Loan{}, false
	}
	buf := &b.call.Src
	if s.Area == plan.Dst {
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
		p := &b.peers[b.borrowers[n-1]]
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

func (b *Backend) write(socket *tcp.Socket, tag uint64, body []byte, c *cursor) (bool, error) {
	binary.LittleEndian.PutUint64(b.wire.out[:], tag)
	binary.LittleEndian.PutUint64(b.wire.out[8:], uint64(len(body)))
	n, err := socket.Write(b.wire.out[min(c.moved, headerSize):], body[max(c.moved-headerSize, 0):])
	return c.advance(n, headerSize+len(body)), err
}

// advance counts bytes of a message, and reports whether they were the last.
func (c *cursor) advance(n, total int) bool {
	if c.moved += n; c.moved < total {
		return false
	}
	c.moved = 0
	return true
}

// verify compares a message that came with the one expected.
func (b *Backend) verify(op *plan.Op, tag, length uint64) error {
	if tag == b.call.Tag^op.Salt && length == uint64(op.Len) {
		return nil
	}
	// With the right tag, what is left is the salt: the sender's count.
	if sent := tag ^ b.call.Tag; b.call.Kind == coll.AllToAllV && sent < 1<<40 {
		return fmt.Errorf("%w: it sends %d elements where %d are expected", coll.ErrMismatch, sent, op.Salt)
	}
	return fmt.Errorf("%w: its message is damaged, or of another call", coll.ErrMismatch)
}

// letter returns the body of the message that op expects, if it has come.
func (b *Backend) letter(from *shm.Peer, op *plan.Op) (body unsafe.Pointer, ok bool, err error) {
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
func (b *Backend) recv(op *plan.Op, c *cursor) (bool, error) {
	from := b.peers[op.From].shm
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
func (b *Backend) take(op *plan.Op, c *cursor) (bool, error) {
	if from := b.peers[op.From].shm; from != nil {
		body, ok, err := b.letter(from, op)
		if ok {
			b.setInput(op.Input, body)
			b.held = append(b.held, op.From)
		}
		return ok, err
	}
	if b.landed+op.Len > len(b.landing) { // earlier inputs keep the old one alive
		b.landing = shm.Words((b.landed+op.Len)*5/4 + 64)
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
		if !b.peers[rank].shm.Release() {
			return blame(rank, errRecalled)
		}
	}
	return nil
}

func (b *Backend) read(op *plan.Op, dst []byte, c *cursor) (bool, error) {
	socket, total := b.socket(op.From), headerSize+len(dst)
	if c.moved < headerSize {
		first := b.wire.in[:min(total, len(b.wire.in))]
		n, err := socket.Read(first[c.moved:])
		if c.moved+n < headerSize {
			c.moved += n
			return false, err
		}
		if err := b.verify(op, binary.LittleEndian.Uint64(first), binary.LittleEndian.Uint64(first[8:])); err != nil {
			return false, err
		}
		copy(dst, first[headerSize:c.moved+n])
		if c.advance(n, total) {
			return true, nil
		}
	}
	n, err := socket.Read(dst[c.moved-headerSize:])
	return c.advance(n, total), err
}
