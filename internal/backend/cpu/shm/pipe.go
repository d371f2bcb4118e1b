package shm

import (
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/fence"
)

// Pipes is one member's end of a group's pipes, which carry sends and receives. They are apart
// from the queues, and have a futex of their own. So another goroutine can use them while the
// Endpoint runs a collective, and a message that nobody has asked for yet holds up no collective.
type Pipes struct {
	local *Endpoint // only its layout is used
	word  *uint32
	futex Futex
}

// Pipes returns the member's pipes. They must not be used after Close.
func (e *Endpoint) Pipes() *Pipes {
	return &Pipes{e, &e.state.awaitsPipes, e.heap.Futex(&e.state.awaitsPipes)}
}

// Arm asks the peers to wake this member when they next use one of its pipes.
func (p *Pipes) Arm() { atomic.StoreUint32(p.word, 1) }

// Armed reports whether that request still stands.
func (p *Pipes) Armed() bool { return atomic.LoadUint32(p.word) != 0 }

// Disarm undoes Arm.
func (p *Pipes) Disarm() { atomic.StoreUint32(p.word, 0) }

// Sleep waits until a peer has answered Arm, until Wake, or until the timeout.
func (p *Pipes) Sleep(timeout time.Duration) { p.futex.Wait(1, timeout) }

// Wake ends the Sleep that follows an Arm.
func (p *Pipes) Wake() { wakeIfArmed(p.word, p.futex) }

func wakeIfArmed(word *uint32, futex Futex) {
	if atomic.LoadUint32(word) != 0 && atomic.CompareAndSwapUint32(word, 1, 0) {
		futex.Wake()
	}
}

// A Pipe is a stream of bytes to a peer and one from it. It implements p2p.Pipe, and never fails.
//
// A stream is a ring of records. Each begins on a cache line, with a word that holds its length, and never
// wraps around. The reader polls that word, so a short record reaches it in one cache miss. The writer stores the
// word last, with fence.Release. Before that, it clears the word of the next record.
type Pipe struct {
	out, in                 []byte
	outCounters, inCounters *counters
	peerWord                *uint32
	peerFutex               Futex
	copier                  copier

	window int

	writeAt, readAt int    // in the rings: the next record to write, and the one after that being read
	written, read   uint32 // the same as counts of bytes, which wrap around
	peerRead        uint32 // outCounters.pipeRead, as it was last loaded
	unread          []byte // what is left of the record being read
}

const (
	lineSize   = 64
	lengthSize = 8 // the bytes of a record before its data
	// FirstLine is how much of a record's data shares a cache line with its length.
	FirstLine = lineSize - lengthSize
	// maxRecord is the most data in a record. The two ends copy at the same time, one record apart.
	maxRecord = 32<<10 - lengthSize
)

// skipRecord moves a position in a ring, and its count of bytes, past a record with so much data.
func skipRecord(ring []byte, at *int, count *uint32, data int) {
	size := (lengthSize + data + lineSize - 1) &^ (lineSize - 1)
	*count += uint32(size)
	*at += size
	if *at == len(ring) {
		*at = 0
	}
}

func lengthAt(ring []byte, at int) *uint32 { return (*uint32)(unsafe.Pointer(&ring[at])) }

// To returns the pipe to a member. It must be called only once for each.
func (p *Pipes) To(member int) *Pipe {
	e := p.local
	pipe := &Pipe{peerWord: &e.stateOf(member).awaitsPipes, window: e.layout.window, copier: newCopier(largeCopies)}
	pipe.peerFutex = e.heap.Futex(pipe.peerWord)
	pipe.outCounters, _, pipe.out = e.link(e.member, member)
	pipe.inCounters, _, pipe.in = e.link(member, e.member)
	return pipe
}

// Window implements p2p.Pipe.
func (p *Pipe) Window() int { return p.window }

// Reserve returns room for up to n bytes, which Publish then sends. It is empty while the pipe is full.
func (p *Pipe) Reserve(n int) []byte {
	n = min(n, maxRecord, len(p.out)-p.writeAt-lengthSize)
	if p.room() < n {
		p.peerRead = atomic.LoadUint32(&p.outCounters.pipeRead)
		n = min(n, p.room())
		if n <= 0 {
			return nil
		}
	}
	return p.out[p.writeAt+lengthSize:][:n]
}

// room leaves out the first line of the next record.
func (p *Pipe) room() int { return len(p.out) - int(p.written-p.peerRead) - lineSize - lengthSize }

// Publish sends the first n bytes, at least 1, of what Reserve has returned.
func (p *Pipe) Publish(n int) {
	length := lengthAt(p.out, p.writeAt)
	skipRecord(p.out, &p.writeAt, &p.written, n)
	*lengthAt(p.out, p.writeAt) = 0
	fence.Release(length, uint32(n))
	wakeIfArmed(p.peerWord, p.peerFutex)
}

// Write implements p2p.Pipe.
func (p *Pipe) Write(head, body []byte) (int, error) {
	room := p.Reserve(len(head) + len(body))
	if len(room) > 0 {
		rest := room[copy(room, head):]
		p.copier.copy(rest, body[:len(rest)])
		p.Publish(len(room))
	}
	return len(room), nil
}

// Peek returns the next bytes, if any have come. They are valid until Discard.
func (p *Pipe) Peek() []byte {
	if len(p.unread) == 0 {
		if n := atomic.LoadUint32(lengthAt(p.in, p.readAt)); n > 0 {
			p.unread = p.in[p.readAt+lengthSize:][:n]
			skipRecord(p.in, &p.readAt, &p.read, int(n))
		}
	}
	return p.unread
}

// Discard consumes the first n bytes, at least 1, of what Peek has returned.
func (p *Pipe) Discard(n int) {
	p.unread = p.unread[n:]
	if len(p.unread) == 0 {
		fence.Release(&p.inCounters.pipeRead, p.read)
		wakeIfArmed(p.peerWord, p.peerFutex)
	}
}

// Read implements p2p.Pipe.
func (p *Pipe) Read(dst []byte) (int, error) {
	n := copy(dst, p.Peek())
	if n > 0 {
		p.Discard(n)
	}
	return n, nil
}

// SendReceipt implements p2p.Pipe. The peer may see some of its fields before the others.
func (p *Pipe) SendReceipt(r coll.Receipt) (sent bool) {
	shared := &p.inCounters.receipt
	fence.Release(&shared.Bytes, r.Bytes)
	fence.Release(&shared.Wanted, r.Wanted)
	fence.Release(&shared.OnNCCL, r.OnNCCL)
	fence.Release(&shared.Accepted, r.Accepted)
	wakeIfArmed(p.peerWord, p.peerFutex)
	return true
}

// ReceiptInTransit implements p2p.Pipe.
func (p *Pipe) ReceiptInTransit() (bool, error) { return false, nil }

// Receipt implements p2p.Pipe.
func (p *Pipe) Receipt() (coll.Receipt, error) {
	shared := &p.outCounters.receipt
	return coll.Receipt{
		Accepted: atomic.LoadUint32(&shared.Accepted), Bytes: atomic.LoadUint32(&shared.Bytes),
		Wanted: atomic.LoadUint32(&shared.Wanted), OnNCCL: atomic.LoadUint32(&shared.OnNCCL),
	}, nil
}
