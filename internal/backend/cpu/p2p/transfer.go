package p2p

import (
	"math/bits"
	"sync"

	"github.com/allsum-go/allsum/internal/coll"
)

// A Message is a send or a receive that has been checked. It is much smaller than a coll.Call.
type Message struct {
	Send   bool
	Tag    int32
	Peer   int
	Digest uint64 // see coll.Signature.MessageDigest
	Body   []byte // the buffer, unless that is on a GPU

	Block  *coll.Block // nil for a slice
	Off    int         // bytes from the start of Block
	Source *int        // see coll.Call
}

func messageOf(c *coll.Call) Message {
	m := Message{Send: c.Kind == coll.Send, Tag: int32(c.Tag), Peer: c.Root, Digest: c.MessageDigest(), Source: c.Source}
	buf := &c.Dst
	if m.Send {
		buf = &c.Src
	}
	m.Block, m.Off = buf.Block, buf.Off
	if !c.OnGPU {
		m.Body = buf.Bytes()
	}
	return m
}

func (m *Message) signature() coll.Signature {
	s := coll.SendOf(m.Digest, m.Peer, int(m.Tag))
	if !m.Send {
		s.Kind = coll.Recv
	}
	return s
}

func (m *Message) onGPU() bool { return coll.SendOf(m.Digest, 0, 0).OnGPU }

// gpuBuffer returns the buffer of a message on a GPU.
func (m *Message) gpuBuffer() *coll.Buf {
	s := m.signature()
	return &coll.Buf{Len: s.Count, Type: s.Type, Block: m.Block, Off: m.Off}
}

// A transfer is a send or a receive. Or it is an arrival: a message that has come, as far
// as it has, before it has met its receive. That has a Tag, a Digest, and perhaps a Body of its own.
type transfer struct {
	Message
	next     *transfer     // in its queue
	link     *link         // nil for a receive from any rank that has no message yet
	order    uint64        // of a receive or an arrival; see Endpoint.order
	location coll.Location // of the sender's buffer on a shared GPU
	offer    uint32        // its id from its offer until its body begins; otherwise 0

	// Only for an arrival.
	number uint32  // among the link's messages, from 1
	pooled *[]byte // holds Body

	// Only for a send or a receive.
	request  *Request
	ownSend  *transfer // what a receive from this rank itself has matched
	matched  bool
	finished bool
}

func (t *transfer) isArrival() bool { return t.request == nil }

func (e *Endpoint) newArrival() *transfer {
	a := e.freeArrivals
	if a == nil {
		return new(transfer)
	}
	e.freeArrivals, a.next = a.next, nil
	return a
}

func (e *Endpoint) freeArrival(a *transfer) {
	if a.pooled != nil {
		bodies[sizeClass(len(a.Body))].Put(a.pooled)
	}
	a.Body, a.pooled, a.offer = nil, nil, 0
	a.next, e.freeArrivals = e.freeArrivals, a
}

// bodies has the spare buffers of arrivals, by the binary logarithm of their size.
var bodies [bits.UintSize]sync.Pool

func sizeClass(size int) int { return bits.Len(uint(size - 1)) }

// allocBody gives an arrival a buffer of its own.
func (t *transfer) allocBody(size int) {
	if size == 0 {
		return
	}
	class := sizeClass(size)
	t.pooled, _ = bodies[class].Get().(*[]byte)
	if t.pooled == nil {
		t.pooled = new(make([]byte, 1<<class))
	}
	t.Body = (*t.pooled)[:size]
}

// A queue is a list of transfers, the oldest first. A transfer is in at most one.
type queue struct{ first, last *transfer }

func (q *queue) push(t *transfer) {
	if q.first == nil {
		q.first = t
	} else {
		q.last.next = t
	}
	q.last = t
}

func (q *queue) pop() *transfer {
	t := q.first
	q.first, t.next = t.next, nil
	return t
}

// byTag has a queue for each tag. That of the tag used last is kept outside the map,
// which a program with one tag therefore never needs.
type byTag struct {
	tag     int32
	current queue
	others  map[int32]queue // none is empty
}

// at returns the queue of a tag. It is valid until the next call.
func (b *byTag) at(tag int32) *queue {
	if tag != b.tag {
		b.switchTo(tag)
	}
	return &b.current
}

func (b *byTag) switchTo(tag int32) {
	if b.current.first != nil {
		if b.others == nil {
			b.others = map[int32]queue{}
		}
		b.others[b.tag] = b.current
	}
	b.tag, b.current = tag, b.others[tag]
	if b.current.first != nil {
		delete(b.others, tag)
	}
}

// oldest returns the transfer with the lowest order, or nil.
func (b *byTag) oldest() *transfer {
	oldest := b.current.first
	for _, q := range b.others {
		oldest = older(oldest, q.first)
	}
	return oldest
}

// older returns the one with the lower order. Either may be nil.
func older(a, b *transfer) *transfer {
	if a == nil || b != nil && b.order < a.order {
		return b
	}
	return a
}
