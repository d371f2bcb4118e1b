package p2p

import (
	"math/bits"
	"sync"

	"github.com/allsum-go/allsum/internal/coll"
)

// A transfer is a send or a receive. Or it is an arrival: a message that has come, as far
// as it has, before it has met its receive.
type transfer struct {
	next   *transfer // in its queue
	link   *link     // nil for a receive from any rank that has no message yet
	tag    int32
	digest uint64 // its type, length and place
	order  uint64 // of a receive or an arrival; see Endpoint.order
	body   []byte // the user's buffer on the host, or an arrival's own

	offer    uint32        // its id from its offer until its body begins; otherwise 0
	location coll.Location // of the sender's buffer on a shared GPU

	// Only for a send or a receive.
	request   *request
	signature coll.Signature
	buf       coll.Buf
	source    *int      // see coll.Call
	ownSend   *transfer // what a receive from this rank itself has matched
	matched   bool
	finished  bool

	// Only for an arrival.
	number uint32  // among the link's messages, from 1
	pooled *[]byte // holds body
}

func (t *transfer) setBuffer(buf *coll.Buf) {
	t.buf = *buf
	if !t.signature.OnGPU {
		t.body = buf.Bytes()
	}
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
		bodies[sizeClass(len(a.body))].Put(a.pooled)
	}
	a.body, a.pooled, a.offer = nil, nil, 0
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
	t.body = (*t.pooled)[:size]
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
