package monitor

import (
	"bytes"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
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
	established bool          // the peer's monitor has sent a message here, and so must say goodbye before it leaves
	lifeline    bool          // see lifeline.go
	malformed   bool          // the peer has sent a line that is not a message
	heardAt     time.Duration // on the runClock

	mu      sync.Mutex
	queue   []byte        // lines that are yet to be written
	flushed chan struct{} // if not nil, the writer closes it once the queue is written
	wake    chan struct{} // tells the writer to look at those two
}

func newLink(peer int, conn net.Conn, now time.Duration) *link {
	return &link{peer: peer, conn: conn, ended: make(chan struct{}), wake: make(chan struct{}, 1), heardAt: now}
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

// flush returns a channel that is closed once the queue is written.
func (l *link) flush() <-chan struct{} {
	l.mu.Lock()
	if l.flushed == nil {
		l.flushed = make(chan struct{})
	}
	flushed := l.flushed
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

// run reads and writes until the link ends. It reports whether the peer closed the
// connection, as opposed to a reset or another failure.
func (l *link) run(deliver func(line []byte)) (hungUp bool) {
	writeFailed := make(chan bool)
	go func() { writeFailed <- l.writeLoop() }()
	err := l.readLoop(deliver)
	l.close()
	close(l.ended)
	// The kernel reports a failure only once. If the writer got it, the reader sees io.EOF.
	return !<-writeFailed && errors.Is(err, io.EOF)
}

// writeLoop reports whether a write failed for another reason than that an end was closed.
func (l *link) writeLoop() (failed bool) {
	for {
		select {
		case <-l.wake:
		case <-l.ended:
			return failed
		}
		l.mu.Lock()
		queue, flushed := l.queue, l.flushed
		l.queue, l.flushed = nil, nil
		l.mu.Unlock()
		if len(queue) > 0 {
			// Only the reader ends the link: a goodbye may be waiting there.
			_, err := l.conn.Write(queue)
			if errno, ok := errors.AsType[syscall.Errno](err); ok && errno != syscall.EPIPE {
				failed = true
			}
		}
		if flushed != nil {
			close(flushed)
		}
	}
}

// readLoop delivers lines until the link ends. It leaves the decoding to the event
// loop, so that a link's goroutine needs only a small stack.
func (l *link) readLoop(deliver func(line []byte)) error {
	lines := wire.NewReader[message](l.conn, maxMessage)
	for {
		line, err := lines.ReadLine()
		if err != nil {
			return err
		}
		deliver(bytes.Clone(line))
	}
}

func (l *link) close() { l.conn.Close() }

// reset closes the link in a way that the peer cannot take for the end of this process.
func (l *link) reset() {
	if conn, ok := l.conn.(*net.TCPConn); ok {
		_ = conn.SetLinger(0) // it fails only if the link has ended already
	}
	l.close()
}

// flushOrReset waits until the links' queues are written, and resets those that are left at the
// timeout. So no peer sees a link closed before it has read all that is queued now.
func flushOrReset(links []*link, timeout time.Duration) {
	for _, l := range links {
		timeout = await(l.flush(), l.ended, timeout)
		if timeout == 0 {
			l.reset()
		}
	}
}

// awaitLinks waits until each link has given a signal or has ended, or until the timeout.
func awaitLinks(links []*link, timeout time.Duration, signal func(*link) <-chan struct{}) {
	for _, l := range links {
		timeout = await(signal(l), l.ended, timeout)
	}
}
