// Package mesh connects the ranks of a job to each other, on first need. Each
// rank has one listening port. A connection counts only once the other end has
// proved that it is the rank that was wanted, in this job.
package mesh

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/internal/wire"
	"github.com/allsum-go/allsum/internal/wire/auth"
)

// A Channel says what a connection is for.
type Channel uint8

// The lanes.
const (
	Control      Channel = iota // the roster's
	Collective                  // a group's collectives, both ways
	PointToPoint                // a group's sends, from the rank that dialled
	observer                    // a question from outside the job
)

// A Route names a connection at one of its ends.
type Route struct {
	Peer    int // the rank at the other end, in the job's numbering
	Channel Channel
	Group   uint64
}

// An Incoming is a control connection that a peer opened, or the news that this
// rank cannot accept connections.
type Incoming struct {
	Peer int
	Conn net.Conn
	Err  error
}

// A Locator returns the addresses at which a rank may be, the likeliest first.
type Locator func(rank int) []netip.AddrPort

// An Endpoint is one rank's place in the mesh. It is safe from any goroutine.
type Endpoint struct {
	ln      *net.TCPListener
	ctx     context.Context // ends with Close
	cancel  context.CancelFunc
	workers sync.WaitGroup
	control chan Incoming

	key        auth.Key
	rank, size int
	locate     Locator

	mu     sync.Mutex
	proved map[int]netip.AddrPort // where ranks have answered
	parked map[Route]net.Conn     // data connections that no group has claimed yet

	describing sync.Mutex
	describe   func() []byte // for observers
}

// Listen opens a port as [ListenTCP] does. Connections wait in the kernel until Serve.
func Listen(loopback bool, ports Ports) (*Endpoint, error) {
	ln, err := ListenTCP(loopback, ports)
	if err != nil {
		return nil, err
	}
	e := &Endpoint{ln: ln, control: make(chan Incoming), proved: map[int]netip.AddrPort{}, parked: map[Route]net.Conn{}}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	return e, nil
}

// Port returns the listening port.
func (e *Endpoint) Port() uint16 { return e.ln.Addr().(*net.TCPAddr).AddrPort().Port() }

// Serve starts to answer as a rank of a job. The key is that of this attempt alone.
func (e *Endpoint) Serve(key auth.Key, rank, size int, locate Locator) {
	e.key, e.rank, e.size, e.locate = key, rank, size, locate
	e.workers.Go(e.accept)
}

// A connection that cannot be accepted is tried again, in case the program only
// needed its descriptors for a moment.
const (
	acceptPause = 10 * time.Millisecond
	acceptTries = 100
)

func (e *Endpoint) accept() {
	unknown := wire.New()
	for failures := 0; ; {
		conn, err := e.ln.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err == nil:
			failures = 0
			known := unknown.Enter(conn)
			e.workers.Go(func() {
				if !e.admit(conn, known) {
					conn.Close()
				}
			})
			continue
		case errors.Is(err, unix.EMFILE) && e.awaited():
			if failures++; failures == acceptTries {
				e.deliver(Incoming{Err: e.DescriptorError()})
			}
		}
		time.Sleep(acceptPause)
	}
}

// awaited reports whether a connection is waiting. Accept asks for a descriptor
// before it looks.
func (e *Endpoint) awaited() bool {
	ready := 0
	if raw, err := e.ln.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // an error leaves ready as it is
			ready, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		})
	}
	return ready > 0
}

func (e *Endpoint) deliver(a Incoming) bool {
	select {
	case e.control <- a:
		return true
	case <-e.ctx.Done():
		return false
	}
}

// helloTimeout is how long a stranger can hold a connection by saying nothing.
const helloTimeout = time.Minute

// admit hears a new connection's hello, and reports whether it took it. It calls
// known once the hello is in, which says whether the lobby has spared the connection.
func (e *Endpoint) admit(conn net.Conn, known func() bool) bool {
	ctx, cancel := context.WithTimeout(e.ctx, helloTimeout)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	var wire [helloSize]byte
	if _, err := io.ReadFull(conn, wire[:]); !known() || err != nil {
		return false
	}
	h, ok := parseHello(wire)
	if !ok || h.job != e.key.ID() || h.to != e.rank || h.from >= e.size {
		return false
	}
	// The dialler may have tried several addresses, and finishes at only one.
	if e.key.Admit(conn, wire[:]) != nil || !stop() {
		return false
	}
	if h.lane == observer {
		e.answer(ctx, conn)
		return false
	}
	if h.lane == Control {
		return e.deliver(Incoming{Peer: h.from, Conn: conn})
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	route := Route{h.from, h.lane, h.group}
	if e.parked[route] != nil {
		return false
	}
	e.parked[route] = conn
	return true
}

// Accepted yields the control connections that peers open.
func (e *Endpoint) Accepted() <-chan Incoming { return e.control }

// Take returns the data connection that a peer opened, or nil if it has not yet.
func (e *Endpoint) Take(route Route) net.Conn {
	e.mu.Lock()
	defer e.mu.Unlock()
	conn := e.parked[route]
	delete(e.parked, route)
	return conn
}

// Close gives up the port and the connections that nobody took.
func (e *Endpoint) Close() {
	e.cancel()
	e.ln.Close()
	e.workers.Wait()
	for _, conn := range e.parked {
		conn.Close()
	}
}
