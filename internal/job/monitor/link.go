package monitor

import (
	"bytes"
	"net"
	"sync"
	"time"

	"github.com/allsum-go/allsum/internal/wire"
)

// maxMessage bounds the bytes of a message, and those queued for a neighbor that does not read.
const maxMessage = 64 << 20

// A link is a control connection to a neighbor. One goroutine reads it and another
// writes it, so that a slow neighbor never holds up the event loop.
type link struct {
	peer  int
	conn  net.Conn
	ended chan struct{} // is closed when the reader has stopped

	// Only the event loop uses these.
	established bool // the peer's monitor has sent a message here, and so must say goodbye before it leaves
	saidGoodbye bool
	malformed   bool // the peer has sent a line that is not a message
	heardAt     time.Time

	mu      sync.Mutex
	queue   []byte        // lines that are yet to be written
	flushed chan struct{} // if not nil, the writer closes it once the queue is written
	wake    chan struct{} // tells the writer to look at those two
}

func newLink(peer int, conn net.Conn) *link {
	return &link{peer: peer, conn: conn, ended: make(chan struct{}), wake: make(chan struct{}, 1), heardAt: time.Now()}
}

// send queues a line, or drops it if the queue is full. It never blocks.
func (l *link) send(line []byte) {
	l.mu.Lock()
	if len(l.queue) < maxMessage {
		l.queue = append(l.queue, line...)
	}
	l.mu.Unlock()
	notify(l.wake)
}

// flush returns a channel that is closed once the queue is written. Call it only once.
func (l *link) flush() <-chan struct{} {
	flushed := make(chan struct{})
	l.mu.Lock()
	l.flushed = flushed
	l.mu.Unlock()
	notify(l.wake)
	return flushed
}

// notify wakes the receiver of a channel that has room for one signal. It never blocks.
func notify(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

func (l *link) writeLoop() {
	for {
		select {
		case <-l.wake:
		case <-l.ended:
			return
		}
		l.mu.Lock()
		queue, flushed := l.queue, l.flushed
		l.queue, l.flushed = nil, nil
		l.mu.Unlock()
		if len(queue) > 0 {
			// Only the reader decides that the link has failed: a goodbye may be waiting there.
			_, _ = l.conn.Write(queue)
		}
		if flushed != nil {
			close(flushed)
		}
	}
}

// readLoop delivers lines until the link ends. It leaves the decoding to the event
// loop, so that a link's goroutine needs only a small stack.
func (l *link) readLoop(deliver func(line []byte)) {
	defer close(l.ended)
	lines := wire.NewReader[message](l.conn, maxMessage)
	for {
		line, err := lines.ReadLine()
		if err != nil {
			return
		}
		deliver(bytes.Clone(line))
	}
}

func (l *link) close() { l.conn.Close() }

// awaitLinks waits until each link has given a signal or has ended, or until the timeout.
func awaitLinks(links []*link, timeout time.Duration, signal func(*link) <-chan struct{}) {
	expired := time.After(timeout)
	for _, l := range links {
		select {
		case <-signal(l):
		case <-l.ended:
		case <-expired:
			return
		}
	}
}
