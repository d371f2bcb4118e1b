package cpu

import (
	"encoding/binary"

	"github.com/allsum-go/allsum/internal/backend/cpu/schedule"
	"github.com/allsum-go/allsum/internal/backend/cpu/tcp"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// This file moves a schedule's messages over TCP. A message starts with a header: its
// digest and its length. A long one is cut into stripes, which travel side by side on
// separate connections, since many networks limit the rate of one connection.

const (
	headerSize = 16
	maxStripes = 4 // so many connections between two hosts are enough
	minStripe  = 64 << 10
)

func (b *Backend) countStripes(rank, size int) int {
	return max(1, min(b.peer(rank).stripes, size/minStripe))
}

// connect starts to make all the connections that a schedule needs, so that they are made in parallel.
func (b *Backend) connect(s *schedule.Schedule) {
	open := func(rank, size int) {
		if b.peer(rank).shm == nil {
			for stripe := range b.countStripes(rank, size) {
				b.socket(rank, stripe)
			}
		}
	}
	for i := range s.Sends {
		open(s.Sends[i].To, s.Sends[i].Len)
	}
	for i := range s.Ops {
		if op := &s.Ops[i]; op.Receives() {
			open(op.From, op.Len)
		}
	}
}

func (b *Backend) socket(rank, stripe int) *tcp.Socket {
	socket := &b.peer(rank).sockets[stripe]
	if *socket == nil {
		route := b.route(rank, mesh.Collective)
		route.Group = coll.Mix(route.Group, uint64(stripe))
		*socket = b.tcp.Open(route, b.Rank < rank)
	}
	return *socket
}

// transferred counts the bytes of one message that were written or read, with its header.
type transferred struct {
	total    int
	byStripe [maxStripes]int // the header is part of stripe 0
}

func (t *transferred) add(stripe, n int) {
	t.total += n
	t.byStripe[stripe] += n
}

// remaining returns what is left of the i-th of a body's n stripes.
func (t *transferred) remaining(body []byte, i, n int) []byte {
	done := t.byStripe[i]
	if i == 0 {
		done = max(done-headerSize, 0)
	}
	return body[i*len(body)/n+done : (i+1)*len(body)/n]
}

// resetIfComplete prepares for the next message if this one is complete, and reports whether it is.
func (t *transferred) resetIfComplete(body []byte) bool {
	if t.total < headerSize+len(body) {
		return false
	}
	*t = transferred{}
	return true
}

// writeSockets writes as much of a message as fits, and reports whether all of it has left.
func (b *Backend) writeSockets(to int, digest uint64, body []byte, c *cursor) (bool, error) {
	binary.LittleEndian.PutUint64(b.headerOut[:], digest)
	binary.LittleEndian.PutUint64(b.headerOut[8:], uint64(len(body)))
	header := b.headerOut[min(c.byStripe[0], headerSize):]
	stripes := b.countStripes(to, len(body))
	for i := range stripes {
		if rest := c.remaining(body, i, stripes); len(header)+len(rest) > 0 {
			n, err := b.socket(to, i).Write(header, rest)
			if err != nil {
				return false, err
			}
			c.add(i, n)
		}
		header = nil
	}
	return c.resetIfComplete(body), nil
}

// readSockets reads as much of a message as has come, and reports whether that is all of it.
func (b *Backend) readSockets(op *schedule.Op, dst []byte, c *cursor) (bool, error) {
	if c.total < headerSize { // the start of the body is read too, which saves a small message one system call
		start := b.headerIn[:min(headerSize+len(dst), len(b.headerIn))]
		n, err := b.socket(op.From, 0).Read(start[c.total:])
		c.add(0, n)
		if c.total < headerSize {
			return false, err
		}
		if err := b.checkHeader(op, binary.LittleEndian.Uint64(start), binary.LittleEndian.Uint64(start[8:])); err != nil {
			return false, err
		}
		copy(dst, start[headerSize:c.total])
	}
	stripes := b.countStripes(op.From, len(dst))
	for i := range stripes {
		if rest := c.remaining(dst, i, stripes); len(rest) > 0 {
			n, err := b.socket(op.From, i).Read(rest)
			if err != nil {
				return false, err
			}
			c.add(i, n)
		}
	}
	return c.resetIfComplete(dst), nil
}
