package monitor

import (
	"bufio"
	"bytes"
	"encoding/json"
	"net"
	"sync"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
)

// A message is one line of JSON on a control link. An empty one is a heartbeat.
type message struct {
	Question *question    `json:",omitempty"`
	Answer   *answer      `json:",omitempty"`
	Result   *result      `json:",omitempty"`
	Verdict  *fault.Fault `json:",omitempty"`
	Goodbye  *goodbye     `json:",omitempty"`
}

type goodbye struct {
	Gone runs
	Ends []End
}

// maxLine bounds a message, and what may queue for a neighbour that does not read.
const maxLine = 64 << 20

// A link is a control connection. One goroutine reads it and one writes it, so
// that no neighbour can hold up the roster.
type link struct {
	peer  int
	conn  net.Conn
	ended chan struct{} // closed when the reader is done

	// The roster's goroutine alone uses these.
	greeted bool // the peer's roster has this link, and so owes a goodbye on it
	excused bool // it said goodbye
	garbled bool // it sent something that is no message
	heardAt time.Time

	mu      sync.Mutex
	queue   []byte
	flushes []chan struct{} // to close once the queue is written
	wake    chan struct{}
}

func newLink(peer int, conn net.Conn) *link {
	return &link{peer: peer, conn: conn, ended: make(chan struct{}), wake: make(chan struct{}, 1), heardAt: time.Now()}
}

func (m *message) line() []byte { return append(encode(m), '\n') }

func encode[T *message | *Status | *Snapshot](value T) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err) // these hold nothing that JSON cannot
	}
	return text
}

func (l *link) send(line []byte) {
	l.mu.Lock()
	if len(l.queue) < maxLine {
		l.queue = append(l.queue, line...)
	}
	l.mu.Unlock()
	l.nudge()
}

// flushed returns a channel that is closed once all that was sent is written.
func (l *link) flushed() <-chan struct{} {
	done := make(chan struct{})
	l.mu.Lock()
	l.flushes = append(l.flushes, done)
	l.mu.Unlock()
	l.nudge()
	return done
}

func (l *link) nudge() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *link) write() {
	for {
		select {
		case <-l.wake:
		case <-l.ended:
			return
		}
		l.mu.Lock()
		queue, flushes := l.queue, l.flushes
		l.queue, l.flushes = nil, nil
		l.mu.Unlock()
		if len(queue) > 0 {
			// Only the reader judges the link: a goodbye may be waiting there.
			_, _ = l.conn.Write(queue)
		}
		for _, done := range flushes {
			close(done)
		}
	}
}

// read delivers whole lines, as many at a time as have come, until the link ends.
// It leaves decoding to the roster, so that a link needs only a small stack.
func (l *link) read(deliver func(lines []byte)) {
	defer close(l.ended)
	in := bufio.NewScanner(l.conn)
	in.Buffer(make([]byte, 512), maxLine)
	in.Split(func(data []byte, _ bool) (int, []byte, error) {
		if n := bytes.LastIndexByte(data, '\n') + 1; n > 0 {
			return n, data[:n], nil
		}
		return 0, nil, nil
	})
	for in.Scan() {
		deliver(bytes.Clone(in.Bytes()))
	}
}

func (l *link) drop() { l.conn.Close() }
