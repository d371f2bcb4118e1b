package cpu

import (
	"fmt"
	"unsafe"

	"github.com/allsum-go/allsum/internal/backend/cpu/schedule"
	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
	"github.com/allsum-go/allsum/internal/wire"
)

// This file moves the messages of a schedule, through shared memory or TCP. Each has a
// digest and a length, which are checked before its bytes are used. No function here waits.

// minZeroCopy is the size from which reading in place is faster than a copy, although
// the sender must then wait for the receiver.
const minZeroCopy = 2 << 10

var errSenderFailed = fmt.Errorf("%w: it failed while its data was being read", coll.ErrPeerLost)

// withPeer names the peer in an error that may be the peer's fault. It is small enough to be inlined.
func withPeer(peer int, err error) error {
	if err == nil {
		return nil
	}
	return coll.WithPeer(peer, err)
}

// trySend works on a send, and reports whether all of the message has left.
func (b *Backend) trySend(s *schedule.Send, c *cursor) (bool, error) {
	body := b.bytes(s.Span, c.segment)
	if s.Len > 0 && s.Span == c.segment.buffered {
		body = c.segment.sendBuf[:s.Len]
	}
	if b.peer(s.To).shm != nil {
		return b.sendLocal(s, body), nil
	}
	b.inRing = b.inRing && s.SameSpan
	return b.writeSockets(s.To, b.call.Digest^s.Count, body, c)
}

// sendLocal sends a message through shared memory, and reports whether there was room.
func (b *Backend) sendLocal(s *schedule.Send, body []byte) bool {
	digest := b.call.Digest ^ s.Count
	to := b.peers[s.To]
	b.inRing = b.inRing && s.SameSpan
	if s.Len >= minZeroCopy && s.ZeroCopy {
		buf := &b.call.Src
		if s.Area == schedule.Dst {
			buf = &b.call.Dst
		}
		if b.inSharedHeap(buf) && (b.nonTemporal || b.Oversubscribed || !b.shm.CopyIsFaster(s.Len)) {
			ref := shm.BlockRef{Base: buf.Block.Base, BlockSize: buf.Block.Size, Off: buf.Off + s.Off}
			sent := to.shm.SendZeroCopy(digest, ref, s.Len)
			if sent && !to.unconsumed {
				to.unconsumed = true
				b.unconsumed = append(b.unconsumed, to)
			}
			return sent
		}
	}
	if !to.shm.Send(digest, body, b.inRing) {
		return false
	}
	b.inRing = true
	return true
}

// inSharedHeap reports whether the local peers can read a buffer in place.
func (b *Backend) inSharedHeap(buf *coll.Buf) bool {
	return buf.Block != nil && b.shm != nil && buf.Block.Heap == b.Heap.ID()
}

// tryFinish ends a call whose schedules are done. It reports false while a peer
// has yet to consume a zero-copy send, and so may be reading the call's buffers.
func (b *Backend) tryFinish() bool {
	for n := len(b.unconsumed); n > 0; n-- {
		p := b.unconsumed[n-1]
		if !p.shm.Consumed() {
			return false
		}
		p.unconsumed = false
		b.unconsumed = b.unconsumed[:n-1]
	}
	return true
}

func (b *Backend) checkHeader(op *schedule.Op, digest, length uint64) error {
	if digest == b.call.Digest^op.Count {
		if length == uint64(op.Len) {
			return nil
		}
		return fmt.Errorf("%w: in the same call, it sends a message of %d bytes where %d are expected", coll.ErrMismatch, length, op.Len)
	}
	// If the message is of this call, the XOR leaves the sender's count. Otherwise it leaves 64 random bits.
	if count := digest ^ b.call.Digest; b.call.Kind == coll.AllToAllV && count < 1<<40 {
		return fmt.Errorf("%w: it sends %d elements where %d are expected", coll.ErrMismatch, count, op.Count)
	}
	return fmt.Errorf("%w: %w", coll.ErrMismatch, wire.ErrWrongDigest)
}

// peek returns the body of the message that op expects from a local peer, if it has come.
func (b *Backend) peek(from *shm.Peer, op *schedule.Op) (body unsafe.Pointer, ok bool, err error) {
	if !from.Ready() {
		return nil, false, nil
	}
	digest, bytes, err := from.Peek()
	if err == nil {
		err = b.checkHeader(op, digest, uint64(len(bytes)))
	}
	return unsafe.Pointer(unsafe.SliceData(bytes)), err == nil, err
}

// tryRecv works on a Recv, and reports whether all of the message has come.
func (b *Backend) tryRecv(op *schedule.Op, c *cursor) (bool, error) {
	from := b.peer(op.From).shm
	if from == nil {
		return b.readSockets(op, b.bytes(op.Span, c.segment), c)
	}
	body, ok, err := b.peek(from, op)
	if !ok {
		return false, err
	}
	if intact := b.copyMessage(from, b.pointer(op.Span, c.segment), body, op.Len); !intact {
		return false, errSenderFailed
	}
	return true, nil
}

// copyMessage copies the body of a local peer's message, and releases it. The result is that of Release.
func (b *Backend) copyMessage(from *shm.Peer, dst, body unsafe.Pointer, size int) (intact bool) {
	if b.call.Kind.Rooted() { // only in such calls can a sender run ahead
		from.Prefetch()
	}
	elem.Copy(dst, body, size, b.nonTemporal)
	return from.Release()
}

// tryRecvInput works on a RecvInput, and reports whether all of the message has come.
// A message in shared memory is not copied: the reduction reads it there.
func (b *Backend) tryRecvInput(op *schedule.Op, c *cursor) (bool, error) {
	if from := b.peer(op.From).shm; from != nil {
		body, ok, err := b.peek(from, op)
		if ok {
			b.setInput(op.Input, body)
			b.inputsFrom = append(b.inputsFrom, op.From)
		}
		return ok, err
	}
	if b.recvBufUsed+op.Len > len(b.recvBuf) { // earlier inputs keep the old buffer alive
		b.recvBuf = shm.AlignedBytes((b.recvBufUsed+op.Len)*5/4 + 64)
	}
	dst := b.recvBuf[b.recvBufUsed:][:op.Len]
	ok, err := b.readSockets(op, dst, c)
	if ok {
		b.setInput(op.Input, unsafe.Pointer(unsafe.SliceData(dst)))
		b.recvBufUsed += (op.Len + 63) &^ 63
	}
	return ok, err
}

func (b *Backend) releaseInputs() error {
	ranks := b.inputsFrom
	b.inputsFrom = ranks[:0]
	b.recvBufUsed = 0
	clear(b.inputs)
	for _, rank := range ranks {
		if intact := b.peer(rank).shm.Release(); !intact {
			return withPeer(rank, errSenderFailed)
		}
	}
	return nil
}
