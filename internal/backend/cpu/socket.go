package cpu

import (
	"encoding/binary"

	"github.com/allsum-go/allsum/internal/backend/cpu/schedule"
	"github.com/allsum-go/allsum/internal/backend/cpu/tcp"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// This file puts a schedule's messages on sockets. A message starts with its tag
// and its length. A long one is cut into stripes, which travel side by side on
// connections of their own, since many networks limit what one can carry.

const (
	headerSize  = 16
	maxStripes  = 4 // connections between two hosts that are enough
	leastStripe = 64 << 10
)

// wire holds headers on their way. The start of a body is read along with its
// header, which saves small messages a system call.
type wire struct {
	out [headerSize]byte
	in  [headerSize + 8<<10]byte
}

// stripeLimit returns the most stripes between two ranks. Hosts with several
// ranks have several connections anyway, and loopback needs only one.
func stripeLimit(hosts, ranksOn []int, a, b int) int {
	if hosts[a] == hosts[b] {
		return 1
	}
	ranks := min(ranksOn[hosts[a]], ranksOn[hosts[b]])
	return (maxStripes + ranks - 1) / ranks
}

func (b *Backend) stripes(rank, size int) int {
	return max(1, min(b.peer(rank).stripes, size/leastStripe))
}

func stripe(body []byte, i, n int) []byte { return body[i*len(body)/n : (i+1)*len(body)/n] }

// connect starts to make the connections that a schedule needs, all at once.
func (b *Backend) connect(s *schedule.Schedule) {
	open := func(rank, size int) {
		for i := 0; b.peer(rank).shm == nil && i < b.stripes(rank, size); i++ {
			b.socket(rank, i)
		}
	}
	for i := range s.Sends {
		open(s.Sends[i].To, s.Sends[i].Len)
	}
	for i := range s.Ops {
		if op := &s.Ops[i]; op.Verb == schedule.Recv || op.Verb == schedule.Take {
			open(op.From, op.Len)
		}
	}
}

func (b *Backend) socket(rank, stripe int) *tcp.Socket {
	socket := &b.peer(rank).sockets[stripe]
	if *socket == nil {
		route := b.route(rank, mesh.Collective)
		route.Group = coll.Mix(route.Group, uint64(stripe))
		*socket = b.net.Open(route, b.Rank < rank)
	}
	return *socket
}

// progress counts the bytes of a message that have crossed, header and all.
type progress struct {
	moved   int
	striped [maxStripes]int // the first stripe's count starts at its header
}

func (p *progress) add(stripe, n int) { p.moved, p.striped[stripe] = p.moved+n, p.striped[stripe]+n }

// rest returns what is still to cross of a stripe's body.
func (p *progress) rest(body []byte, i, n int) []byte {
	done := p.striped[i]
	if i == 0 {
		done = max(done-headerSize, 0)
	}
	return stripe(body, i, n)[done:]
}

// finish reports whether a whole message has crossed, and if so starts afresh.
func (p *progress) finish(body []byte) bool {
	if p.moved < headerSize+len(body) {
		return false
	}
	*p = progress{}
	return true
}

func (b *Backend) write(to int, tag uint64, body []byte, c *cursor) (bool, error) {
	binary.LittleEndian.PutUint64(b.wire.out[:], tag)
	binary.LittleEndian.PutUint64(b.wire.out[8:], uint64(len(body)))
	head, stripes := b.wire.out[min(c.striped[0], headerSize):], b.stripes(to, len(body))
	for i := range stripes {
		if rest := c.rest(body, i, stripes); len(head)+len(rest) > 0 {
			n, err := b.socket(to, i).Write(head, rest)
			if c.add(i, n); err != nil {
				return false, err
			}
		}
		head = nil
	}
	return c.finish(body), nil
}

func (b *Backend) read(op *schedule.Op, dst []byte, c *cursor) (bool, error) {
	if c.moved < headerSize {
		first := b.wire.in[:min(headerSize+len(dst), len(b.wire.in))]
		n, err := b.socket(op.From, 0).Read(first[c.moved:])
		if c.add(0, n); c.moved < headerSize {
			return false, err
		}
		if err := b.verify(op, binary.LittleEndian.Uint64(first), binary.LittleEndian.Uint64(first[8:])); err != nil {
			return false, err
		}
		copy(dst, first[headerSize:c.moved])
	}
	stripes := b.stripes(op.From, len(dst))
	for i := range stripes {
		if rest := c.rest(dst, i, stripes); len(rest) > 0 {
			n, err := b.socket(op.From, i).Read(rest)
			if c.add(i, n); err != nil {
				return false, err
			}
		}
	}
	return c.finish(dst), nil
}
