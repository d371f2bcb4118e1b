package shm

import (
	"sync/atomic"
	"time"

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
type Pipe struct {
	out, in                 []byte
	outCounters, inCounters *counters
	peerWord                *uint32
	peerFutex               Futex

	written, read         uint32 // private copies of the counters that this end writes
	peerRead, peerWritten uint32 // the peer's, as they were last loaded
}

// To returns the pipe to a member. It must be called only once for each.
func (p *Pipes) To(member int) *Pipe {
	e := p.local
	pipe := &Pipe{peerWord: &e.stateOf(member).awaitsPipes}
	pipe.peerFutex = e.heap.Futex(pipe.peerWord)
	pipe.outCounters, _, pipe.out = e.link(e.member, member)
	pipe.inCounters, _, pipe.in = e.link(member, e.member)
	return pipe
}

// maxBurst is the most bytes between two updates of a counter, so that the two
// ends copy at the same time.
const maxBurst = 32 << 10

// Window implements p2p.Pipe.
func (p *Pipe) Window() int { return len(p.out) }

// Write implements p2p.Pipe.
func (p *Pipe) Write(head, body []byte) (int, error) {
	want := min(len(head)+len(body), maxBurst)
	room := len(p.out) - int(p.written-p.peerRead)
	if room < want {
		p.peerRead = atomic.LoadUint32(&p.outCounters.pipeRead)
		room = len(p.out) - int(p.written-p.peerRead)
	}
	total := min(room, want)
	if total == 0 {
		return 0, nil
	}
	head = head[:min(len(head), total)]
	p.put(head)
	p.put(body[:total-len(head)])
	fence.Release(&p.outCounters.pipeWritten, p.written)
	wakeIfArmed(p.peerWord, p.peerFutex)
	return total, nil
}

func (p *Pipe) put(data []byte) {
	if n := copy(p.out[int(p.written)&(len(p.out)-1):], data); n < len(data) {
		copy(p.out, data[n:])
	}
	p.written += uint32(len(data))
}

// Read implements p2p.Pipe.
func (p *Pipe) Read(dst []byte) (int, error) {
	dst = dst[:min(len(dst), maxBurst, len(p.in))]
	if int(p.peerWritten-p.read) < len(dst) {
		p.peerWritten = atomic.LoadUint32(&p.inCounters.pipeWritten)
		dst = dst[:min(len(dst), int(p.peerWritten-p.read))]
		if len(dst) == 0 {
			return 0, nil
		}
	}
	if n := copy(dst, p.in[int(p.read)&(len(p.in)-1):]); n < len(dst) {
		copy(dst[n:], p.in)
	}
	p.read += uint32(len(dst))
	fence.Release(&p.inCounters.pipeRead, p.read)
	wakeIfArmed(p.peerWord, p.peerFutex)
	return len(dst), nil
}

// SendReceipt implements p2p.Pipe. The peer may see some of its fields before the others.
func (p *Pipe) SendReceipt(r coll.Receipt) {
	shared := &p.inCounters.receipt
	fence.Release(&shared.Bytes, r.Bytes)
	fence.Release(&shared.Wanted, r.Wanted)
	fence.Release(&shared.OnNCCL, r.OnNCCL)
	fence.Release(&shared.Accepted, r.Accepted)
	wakeIfArmed(p.peerWord, p.peerFutex)
}

// Receipt implements p2p.Pipe.
func (p *Pipe) Receipt() (coll.Receipt, error) {
	shared := &p.outCounters.receipt
	return coll.Receipt{
		Accepted: atomic.LoadUint32(&shared.Accepted), Bytes: atomic.LoadUint32(&shared.Bytes),
		Wanted: atomic.LoadUint32(&shared.Wanted), OnNCCL: atomic.LoadUint32(&shared.OnNCCL),
	}, nil
}
