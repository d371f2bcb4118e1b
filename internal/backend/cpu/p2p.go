package cpu

import (
	"encoding/binary"
	"fmt"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// This file has the point-to-point calls, Send and Recv. They use no schedules. Between two
// ranks, the n-th Recv gets the n-th Send. On the pipe, a message is its MessageDigest and
// then its body. The receiver compares the digest, and acknowledges each message that it accepts.

// A pipe is a stream of bytes to a peer and one from it. None of its methods waits.
type pipe interface {
	Write(head, body []byte) (int, error)
	Read(dst []byte) (int, error)
	Ack()
	Acked() (uint32, error)
}

const (
	sendWindow = 256 // the most messages to one peer that are sent but not acknowledged
	digestSize = 8
)

// A p2pLink carries the sends and receives between this rank and one other.
type p2pLink struct {
	pipe
	rank    int
	out, in direction
	acked   uint32 // how many of our messages the peer is known to have accepted
}

// A direction numbers its messages from 0, and moves one at a time, in that order.
type direction struct {
	issued, done uint32
	// The rest is about the message in progress, whose number is done.
	moved     int // bytes, with the digest
	digest    [digestSize]byte
	locations coll.Locations // its body, on a shared GPU
}

// A transfer is a Send or a Recv, with its message's number. If it has no call,
// it only waits until the peer has accepted all messages before that number.
type transfer struct {
	call *coll.Call
	link *p2pLink
	seq  uint32
}

func (t *transfer) isRecv() bool { return t.call != nil && t.call.Kind == coll.Recv }

func (b *Backend) p2pLink(rank int) *p2pLink {
	p := b.peer(rank)
	if p.p2p == nil {
		p.p2p = &p2pLink{rank: rank}
		if p.shm != nil {
			p.p2p.pipe = &p.shm.Pipe
		} else {
			p.p2p.pipe = b.tcp.Pipe(b.route(rank, mesh.PointToPoint))
		}
	}
	return p.p2p
}

// startTransfers adds a transfer for each Send and Recv. It copies a Send to this rank itself at once.
func (b *Backend) startTransfers(calls []coll.Call) {
	selfRecv := 0
	for i := range calls {
		c := &calls[i]
		switch {
		case !c.Kind.PointToPoint():
		case c.Root != b.Rank && c.Kind == coll.Recv:
			l := b.p2pLink(c.Root)
			b.transfers = append(b.transfers, transfer{c, l, l.in.issued})
			l.in.issued++
		case c.Root != b.Rank:
			l := b.p2pLink(c.Root)
			b.transfers = append(b.transfers, transfer{c, l, l.out.issued})
			l.out.issued++
			if c.OnGPU { // wait for the ack, or the device could wait forever for a rank that disagrees
				b.transfers = append(b.transfers, transfer{nil, l, l.out.issued})
			}
		case c.Kind == coll.Send:
			selfRecv = coll.NextRecv(calls, selfRecv, b.Rank)
			copy(hostBytes(&calls[selfRecv].Dst), hostBytes(&c.Src))
			selfRecv++
		}
	}
}

func hostBytes(buf *coll.Buf) []byte {
	if buf.OnGPU() {
		return nil
	}
	return buf.Bytes()
}

// progressTransfers does what can be done without waiting, and drops finished transfers.
func (b *Backend) progressTransfers() (moved bool, err error) {
	pending := b.transfers[:0]
	for _, t := range b.transfers {
		var done bool
		before := t.link.in.moved + t.link.out.moved
		switch {
		case t.call == nil:
			done, err = t.link.accepted(t.seq)
		case t.isRecv():
			done, err = t.link.tryRecv(b, t.call, t.seq)
		default:
			done, err = t.link.trySend(b, t.call, t.seq)
		}
		if err != nil {
			return false, withPeer(t.link.rank, err)
		}
		moved = moved || done || t.link.in.moved+t.link.out.moved != before
		if !done {
			pending = append(pending, t)
		}
	}
	b.transfers = pending
	return moved, nil
}

// accepted reports whether the peer has accepted the first n messages. The counts wrap around.
func (l *p2pLink) accepted(n uint32) (ok bool, err error) {
	if int32(l.acked-n) < 0 && l.acked != l.out.done {
		l.acked, err = l.Acked()
	}
	return int32(l.acked-n) >= 0, err
}

func (l *p2pLink) trySend(b *Backend, c *coll.Call, seq uint32) (done bool, err error) {
	out := &l.out
	if seq != out.done {
		return false, nil
	}
	if ok, err := l.accepted(seq + 1 - sendWindow); !ok {
		return false, err
	}
	binary.LittleEndian.PutUint64(out.digest[:], c.MessageDigest())
	body := hostBytes(&c.Src)
	if c.OnGPU {
		body = b.gpuSendBody(l, c)
	}
	n, err := l.Write(out.digest[min(out.moved, digestSize):], body[max(out.moved-digestSize, 0):])
	out.moved += n
	if out.moved < digestSize+len(body) {
		return false, err
	}
	out.moved = 0
	out.done++
	return true, nil
}

func (l *p2pLink) tryRecv(b *Backend, c *coll.Call, seq uint32) (done bool, err error) {
	in := &l.in
	if seq != in.done {
		return false, nil
	}
	if in.moved < digestSize {
		n, err := l.Read(in.digest[in.moved:])
		in.moved += n
		if in.moved < digestSize {
			return false, err
		}
		if digest := binary.LittleEndian.Uint64(in.digest[:]); digest != c.MessageDigest() {
			sent, wanted := coll.SendOf(digest, b.Rank, 0), coll.SendOf(c.MessageDigest(), b.Rank, 0)
			return false, fmt.Errorf("%w: the %s differs in message %d: its %v meets %v",
				coll.ErrMismatch, sent.Differs(wanted), seq+1, sent, c.Signature)
		}
	}
	if c.OnGPU {
		if done, err := b.tryGPURecv(l, c); !done {
			return false, err
		}
	} else if rest := hostBytes(&c.Dst)[in.moved-digestSize:]; len(rest) > 0 {
		n, err := l.Read(rest)
		in.moved += n
		if n < len(rest) {
			return false, err
		}
	}
	l.Ack()
	in.moved = 0
	in.done++
	return true, nil
}
