package shm

import (
	"sync/atomic"

	"github.com/allsum-go/allsum/internal/fence"
)

// A Pipe is a stream of bytes to a peer and one from it. They are apart from
// the letters, so a message that nobody has asked for yet holds up no collective.
// None of its methods waits or fails.
type Pipe struct {
	peer            *Peer
	out, in         []byte
	filled, drained uint32 // our own counters: of out, and of in
	acks            uint32
}

// Pipe returns the streams to and from the peer.
func (e *Peer) Pipe() *Pipe { return &e.pipe }

// burst is the most bytes between two updates of a counter, so that the two
// ends copy at the same time.
const burst = 32 << 10

// Write sends as much as fits of head and then body, and returns how much.
func (p *Pipe) Write(head, body []byte) (int, error) {
	desk := p.peer.outDesk
	room := min(len(p.out)-int(p.filled-atomic.LoadUint32(&desk.drained)), burst)
	total := 0
	for _, data := range [2][]byte{head, body} {
		data = data[:min(len(data), room-total)]
		n := copy(p.out[int(p.filled)&(len(p.out)-1):], data)
		copy(p.out, data[n:])
		p.filled += uint32(len(data))
		total += len(data)
	}
	if total > 0 {
		fence.Release(&desk.filled, p.filled)
		p.peer.wake()
	} else {
		p.peer.holdsUp()
	}
	return total, nil
}

// Read fills as much of dst as has come, and returns how much.
func (p *Pipe) Read(dst []byte) (int, error) {
	desk := p.peer.inDesk
	dst = dst[:min(len(dst), int(atomic.LoadUint32(&desk.filled)-p.drained), burst, len(p.in))]
	if len(dst) > 0 {
		n := copy(dst, p.in[int(p.drained)&(len(p.in)-1):])
		copy(dst[n:], p.in)
		p.drained += uint32(len(dst))
		fence.Release(&desk.drained, p.drained)
		p.peer.wake()
	} else {
		p.peer.holdsUp()
	}
	return len(dst), nil
}

// Ack tells the peer that one more of its messages was accepted.
func (p *Pipe) Ack() {
	p.acks++
	fence.Release(&p.peer.inDesk.acked, p.acks)
	p.peer.wake()
}

// Acked returns how many of our messages the peer has accepted.
func (p *Pipe) Acked() (uint32, error) {
	p.peer.holdsUp() // if it does not, this round will not end in a sleep
	return atomic.LoadUint32(&p.peer.outDesk.acked), nil
}
