package wire

import (
	"container/list"
	"io"
	"sync"
	"syscall"
	"time"
)

// grace is how long a pending connection is safe from being closed, however many
// come after it. A peer speaks as soon as it has connected, and dials again if it
// was too slow.
const grace = 250 * time.Millisecond

// pendingLimit is a sixteenth of the process's descriptors, but from 4 to 1,024.
func pendingLimit() int {
	var limit syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // it fails only on bad arguments
	return int(min(max(limit.Cur/16, 4), 1024))
}

// pendingConns bounds the connections of a listener that have not yet said who
// they are.
type pendingConns struct {
	slots chan struct{} // a semaphore, with an element for each connection

	mu    sync.Mutex
	conns list.List // of *pendingConn, the oldest first
}

type pendingConn struct {
	conn    io.Closer
	since   time.Time
	removed bool
	evicted bool
}

func newPendingConns(limit int) *pendingConns {
	return &pendingConns{slots: make(chan struct{}, limit)}
}

// add registers a new connection. At the limit it waits until one is kept, or
// closes the oldest once that has had its grace. Only the goroutine that accepts
// calls it, so further connections wait in the kernel meanwhile.
//
// keep removes the connection, and reports whether it is still open. It can be
// repeated.
func (p *pendingConns) add(conn io.Closer) (keep func() bool) {
	p.takeSlot()
	p.mu.Lock()
	defer p.mu.Unlock()
	pending := &pendingConn{conn: conn, since: time.Now()}
	element := p.conns.PushBack(pending)
	return func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.remove(element)
		return !pending.evicted
	}
}

func (p *pendingConns) takeSlot() {
	for len(p.slots) == cap(p.slots) {
		select {
		case p.slots <- struct{}{}:
			return
		case <-time.After(p.evictOldest()):
		}
	}
	p.slots <- struct{}{}
}

// evictOldest closes the oldest connection, or returns how much of its grace is left.
func (p *pendingConns) evictOldest() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.slots) < cap(p.slots) {
		return 0
	}
	element := p.conns.Front()
	oldest := element.Value.(*pendingConn)
	if left := grace - time.Since(oldest.since); left > 0 {
		return left
	}
	oldest.conn.Close()
	oldest.evicted = true
	p.remove(element)
	return 0
}

func (p *pendingConns) remove(element *list.Element) {
	pending := element.Value.(*pendingConn)
	if !pending.removed {
		pending.removed = true
		p.conns.Remove(element)
		<-p.slots
	}
}
