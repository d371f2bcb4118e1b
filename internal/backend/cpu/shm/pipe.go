package shm

import (
	"sync/atomic"

	"github.com/allsum-go/allsum/internal/fence"
)

// A Pipe is a stream of bytes to a peer and one from it, for sends and receives. They
// are separate from the queues, so a message that nobody has asked for yet holds up no
// collective. None of its methods waits or fails.
type Pipe struct {
	peer                 *Peer
	out, in              []byte
	written, read, acked uint32 // private copies of the counters that this end writes
}

// maxBurst is the most bytes between two updates of a counter, so that the two
// ends copy at the same time.
const maxBurst = 32 << 10

// Write sends as much as fits of head and then body, and returns how much.
func (p *Pipe) Write(head, body []byte) (int, error) {
	shared := p.peer.outCounters
	unread := int(p.written - atomic.LoadUint32(&shared.pipeRead))
	room := min(len(p.out)-unread, maxBurst)
	total := 0
	for _, data := range [2][]byte{head, body} {
		data = data[:min(len(data), room-total)]
		n := copy(p.out[int(p.written)&(len(p.out)-1):], data)
		copy(p.out, data[n:])
		p.written += uint32(len(data))
		total += len(data)
	}
	if total == 0 {
		p.peer.markAwaited()
		return 0, nil
	}
	fence.Release(&shared.pipeWritten, p.written)
	p.peer.wake()
	return total, nil
}

// Read fills as much of dst as has come, and returns how much.
func (p *Pipe) Read(dst []byte) (int, error) {
	shared := p.peer.inCounters
	unread := int(atomic.LoadUint32(&shared.pipeWritten) - p.read)
	dst = dst[:min(len(dst), unread, maxBurst, len(p.in))]
	if len(dst) == 0 {
		p.peer.markAwaited()
		return 0, nil
	}
	n := copy(dst, p.in[int(p.read)&(len(p.in)-1):])
	copy(dst[n:], p.in)
	p.read += uint32(len(dst))
	fence.Release(&shared.pipeRead, p.read)
	p.peer.wake()
	return len(dst), nil
}

// Ack tells the peer that one more of its messages was accepted.
func (p *Pipe) Ack() {
	p.acked++
	fence.Release(&p.peer.inCounters.pipeAcked, p.acked)
	p.peer.wake()
}

// Acked returns how many of our messages the peer has accepted.
func (p *Pipe) Acked() (uint32, error) {
	p.peer.markAwaited() // harmless if the count is enough: a round with progress does not end in a sleep
	return atomic.LoadUint32(&p.peer.outCounters.pipeAcked), nil
}
