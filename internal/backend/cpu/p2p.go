package cpu

import (
	"encoding/binary"
	"fmt"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// A pipe is a stream of bytes to a peer and one from it. Nothing on it waits.
type pipe interface {
	Write(head, body []byte) (int, error)
	Read(dst []byte) (int, error)
	Ack()
	Acked() (uint32, error)
}

// sendWindow is the most messages that a rank sends ahead of their receiver.
const sendWindow = 256

// On a pipe, a message starts with its PairTag.
const tagSize = 8

// A pair is the sends and receives between this rank and one other. Each way
// has its own numbers, and messages take turns in that order.
type pair struct {
	pipe
	rank    int
	out, in struct {
		issued, done uint32
		moved        int // bytes of the message whose turn it is
		tag          [tagSize]byte
		offer        coll.Locations // the body of one on a shared GPU
	}
	acked uint32
}

// pairs is the sends and receives in progress.
type pairs struct {
	transfers    []transfer
	sends, recvs []int // scratch for Watch.Blocked
}

// A transfer is a Send or a Recv. Without a call it only waits until all sends
// before its turn are accepted.
type transfer struct {
	call *coll.Call
	pair *pair
	turn uint32
}

func (t *transfer) isRecv() bool { return t.call != nil && t.call.Kind == coll.Recv }

func (b *Backend) pair(rank int) *pair {
	p := b.peer(rank)
	if p.pair == nil {
		p.pair = &pair{rank: rank}
		if p.shm != nil {
			p.pair.pipe = p.shm.Pipe()
		} else {
			p.pair.pipe = b.net.Pipe(b.route(rank, mesh.PointToPoint))
		}
	}
	return p.pair
}

func (b *Backend) beginPairs(calls []coll.Call) {
	ownRecv := 0
	for i := range calls {
		c := &calls[i]
		switch {
		case !c.Kind.PointToPoint():
		case c.Root != b.Rank && c.Kind == coll.Recv:
			p := b.pair(c.Root)
			b.transfers = append(b.transfers, transfer{c, p, p.in.issued})
			p.in.issued++
		case c.Root != b.Rank:
			p := b.pair(c.Root)
			b.transfers = append(b.transfers, transfer{c, p, p.out.issued})
			if p.out.issued++; c.OnGPU { // the device must not be left waiting for a rank that disagrees
				b.transfers = append(b.transfers, transfer{nil, p, p.out.issued})
			}
		case c.Kind == coll.Send:
			ownRecv = coll.NextRecv(calls, ownRecv, b.Rank)
			copy(hostBytes(&calls[ownRecv].Dst), hostBytes(&c.Src))
			ownRecv++
		}
	}
}

func hostBytes(buf *coll.Buf) []byte {
	if buf.OnGPU() {
		return nil
	}
	return buf.Bytes()
}

// awaitAcks adds a transfer for each peer that has not accepted all it was sent.
func (b *Backend) awaitAcks() {
	for _, peer := range b.peers {
		if peer == nil {
			continue
		}
		if p := peer.pair; p != nil && p.acked != p.out.issued {
			b.transfers = append(b.transfers, transfer{nil, p, p.out.issued})
		}
	}
}

// pumpPairs does what can be done without waiting, and drops finished transfers.
func (b *Backend) pumpPairs() (moved bool, err error) {
	pending := b.transfers[:0]
	for _, t := range b.transfers {
		var done bool
		before := t.pair.in.moved + t.pair.out.moved
		switch {
		case t.call == nil:
			done, err = t.pair.accepted(t.turn)
		case t.isRecv():
			done, err = t.pair.recv(b, t.call, t.turn)
		default:
			done, err = t.pair.send(b, t.call, t.turn)
		}
		if err != nil {
			return false, blame(t.pair.rank, err)
		}
		moved = moved || done || t.pair.in.moved+t.pair.out.moved != before
		if !done {
			pending = append(pending, t)
		}
	}
	b.transfers = pending
	return moved, nil
}

// accepted reports whether the peer has accepted the first n messages.
func (p *pair) accepted(n uint32) (ok bool, err error) {
	if int32(p.acked-n) < 0 && p.acked != p.out.done {
		p.acked, err = p.Acked()
	}
	return int32(p.acked-n) >= 0, err
}

func (p *pair) send(b *Backend, c *coll.Call, turn uint32) (bool, error) {
	out := &p.out
	if turn != out.done {
		return false, nil
	}
	if ok, err := p.accepted(turn + 1 - sendWindow); !ok {
		return false, err
	}
	binary.LittleEndian.PutUint64(out.tag[:], c.MessageDigest())
	body := hostBytes(&c.Src)
	if c.OnGPU {
		body = b.sendBody(p, c)
	}
	n, err := p.Write(out.tag[min(out.moved, tagSize):], body[max(out.moved-tagSize, 0):])
	if out.moved += n; out.moved < tagSize+len(body) {
		return false, err
	}
	out.moved = 0
	out.done++
	return true, nil
}

func (p *pair) recv(b *Backend, c *coll.Call, turn uint32) (bool, error) {
	in := &p.in
	if turn != in.done {
		return false, nil
	}
	if in.moved < tagSize {
		n, err := p.Read(in.tag[in.moved:])
		if in.moved += n; in.moved < tagSize {
			return false, err
		}
		if tag := binary.LittleEndian.Uint64(in.tag[:]); tag != c.MessageDigest() {
			sent, wanted := coll.SendOf(tag, b.Rank), coll.SendOf(c.MessageDigest(), b.Rank)
			return false, fmt.Errorf("%w: the %s differs in message %d: its %v meets %v",
				coll.ErrMismatch, sent.Differs(wanted), turn+1, sent, c.Signature)
		}
	}
	if c.OnGPU {
		if done, err := b.fetch(p, c); !done {
			return false, err
		}
	} else if rest := hostBytes(&c.Dst)[in.moved-tagSize:]; len(rest) > 0 {
		n, err := p.Read(rest)
		if in.moved += n; n < len(rest) {
			return false, err
		}
	}
	p.Ack()
	in.moved = 0
	in.done++
	return true, nil
}

// reportBlocked tells the watch which peers the transfers wait for.
func (b *Backend) reportBlocked() {
	b.sends, b.recvs = b.sends[:0], b.recvs[:0]
	for _, t := range b.transfers {
		if t.isRecv() {
			b.recvs = append(b.recvs, t.pair.rank)
		} else {
			b.sends = append(b.sends, t.pair.rank)
		}
	}
	b.watch.Blocked(b.sends, b.recvs)
}
