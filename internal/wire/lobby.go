// Package wire bounds the connections that a listener holds before they have
// said who they are, so that silent ones cannot use up a process's descriptors.
package wire

import (
	"container/list"
	"io"
	"sync"
	"syscall"
	"time"
)

// grace is how long a connection is safe, however many come after it. A peer
// speaks as soon as it has connected, and dials again if it was too slow.
const grace = 250 * time.Millisecond

// A Lobby holds the connections of one listener.
type Lobby struct {
	seats chan struct{} // has an element for each guest

	mu     sync.Mutex
	guests list.List // of *guest, the oldest first
}

type guest struct {
	conn  io.Closer
	since time.Time
	left  bool
}

// New returns a lobby for a sixteenth of the process's descriptors, from 4 to 1,024.
func New() *Lobby {
	var limit syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // it fails only on bad arguments
	return sized(int(min(max(limit.Cur/16, 4), 1024)))
}

func sized(seats int) *Lobby { return &Lobby{seats: make(chan struct{}, seats)} }

// Enter seats a new connection. If the lobby is full, it waits until one leaves,
// or closes the oldest once that has had its grace. Only the goroutine that
// accepts calls it, so that further connections wait in the kernel meanwhile.
//
// Leave gives the seat back, and reports whether the connection was spared.
func (l *Lobby) Enter(conn io.Closer) (leave func() bool) {
	for seated := false; !seated; {
		select {
		case l.seats <- struct{}{}:
			seated = true
		default:
			select {
			case l.seats <- struct{}{}:
				seated = true
			case <-time.After(l.evict()):
			}
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	place := l.guests.PushBack(&guest{conn: conn, since: time.Now()})
	return func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.remove(place)
	}
}

// evict closes the oldest connection, or returns how long that is still safe.
func (l *Lobby) evict() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.seats) < cap(l.seats) {
		return 0
	}
	oldest := l.guests.Front()
	g := oldest.Value.(*guest)
	if safe := grace - time.Since(g.since); safe > 0 {
		return safe
	}
	g.conn.Close()
	l.remove(oldest)
	return 0
}

func (l *Lobby) remove(place *list.Element) bool {
	g := place.Value.(*guest)
	if g.left {
		return false
	}
	g.left = true
	l.guests.Remove(place)
	<-l.seats
	return true
}
