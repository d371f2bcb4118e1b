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

// pendingConns bounds the connections of a listener that have not yet said who they are.
type pendingConns struct {
	limit int
	kept  chan struct{} // wakes an add that waits for room

	mu    sync.Mutex
	conns list.List // of *pendingConn, the oldest first
}

type pendingConn struct {
	conn    io.Closer
	since   time.Time
	evicted bool
}

func newPendingConns(limit int) *pendingConns {
	return &pendingConns{limit: limit, kept: make(chan struct{}, 1)}
}

// add registers a new connection. At the limit it waits until one is kept, or
// closes the oldest once that has had its grace. Only the goroutine that accepts
// calls it, so further connections wait in the kernel meanwhile.
//
// keep removes the connection, and reports whether it is still open. It can be repeated.
func (p *pendingConns) add(conn io.Closer) (keep func() bool) {
	for wait := p.makeRoom(); wait > 0; wait = p.makeRoom() {
		select {
		case <-p.kept:
		case <-time.After(wait):
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	pending := &pendingConn{conn: conn, since: time.Now()}
	element := p.conns.PushBack(pending)
	return func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.conns.Remove(element) // which does nothing the second time
		select {
		case p.kept <- struct{}{}:
		default:
		}
		return !pending.evicted
	}
}

// makeRoom closes the oldest connection if the limit is reached. If that one is still
// safe, it returns how much of its grace is left.
func (p *pendingConns) makeRoom() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conns.Len() < p.limit {
		return 0
	}
	oldest := p.conns.Front().Value.(*pendingConn)
	if left := grace - time.Since(oldest.since); left > 0 {
		return left
	}
	oldest.conn.Close()
	oldest.evicted = true
	p.conns.Remove(p.conns.Front())
	return 0
}
