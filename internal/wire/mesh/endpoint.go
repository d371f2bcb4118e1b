// Package mesh connects the ranks of a job to each other over TCP. Each rank has
// one listening port, and a connection is made when it is first needed. It is used
// only once both ends have proved which ranks of which job they are.
package mesh

import (
	"context"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/allsum-go/allsum/internal/wire"
	"github.com/allsum-go/allsum/internal/wire/auth"
)

// A Channel says what a connection is for.
type Channel uint8

// The channels.
const (
	Control      Channel = iota // the monitor's messages
	Collective                  // a group's collectives, both ways
	PointToPoint                // a group's sends, from the rank that dialled
	observer                    // a request from outside the job; see observe.go
)

// A Route names a connection at one of its ends.
type Route struct {
	Peer    int // the rank at the other end, in the job's numbering
	Channel Channel
	Group   uint64
}

// An Incoming is a control connection that a peer opened, or an error that says
// that this rank cannot accept connections.
type Incoming struct {
	Peer int
	Conn net.Conn
	Err  error
}

// A Locator returns the addresses at which a rank may be, the likeliest first.
type Locator func(rank int) []netip.AddrPort

// An Endpoint is one rank's end of the mesh. It is safe from any goroutine.
type Endpoint struct {
	ln      *net.TCPListener
	ctx     context.Context // ends with Close
	cancel  context.CancelFunc
	control chan Incoming

	key        auth.Key
	rank, size int
	locate     Locator

	mu         sync.Mutex
	server     *wire.Server           // nil until Serve
	knownAddrs map[int]netip.AddrPort // where ranks have answered before
	dialed     map[int]bool           // the ranks that this one has tried to reach
	translated map[int]netip.Addr     // from where a rank's connections come, if it has not offered that address
	parked     map[Route]net.Conn     // data connections that no group has taken yet
	watched    map[int]int            // the peer of each data connection, by its descriptor

	observerMu sync.Mutex // guards describe, and is held while that runs
	describe   func() []byte
}

// Listen opens a port as [ListenTCP] does. Connections wait in the kernel until Serve.
func Listen(loopback bool, ports Ports) (*Endpoint, error) {
	ln, err := ListenTCP(loopback, ports)
	if err != nil {
		return nil, err
	}
	e := &Endpoint{
		ln: ln, control: make(chan Incoming), parked: map[Route]net.Conn{}, watched: map[int]int{},
		knownAddrs: map[int]netip.AddrPort{}, dialed: map[int]bool{}, translated: map[int]netip.Addr{},
	}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	return e, nil
}

// Port returns the listening port.
func (e *Endpoint) Port() uint16 { return e.ln.Addr().(*net.TCPAddr).AddrPort().Port() }

// Serve starts to accept connections as a rank of a job. The key is that of the job's
// current attempt.
func (e *Endpoint) Serve(key auth.Key, rank, size int, locate Locator) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.key = key
	e.rank, e.size = rank, size
	e.locate = locate
	onExhausted := func() { e.deliver(Incoming{Err: e.DescriptorError()}) }
	e.server = wire.Serve(&exhaustionListener{TCPListener: e.ln, onExhausted: onExhausted}, e.handle)
}

// deliver reports whether the monitor took the value before Close.
func (e *Endpoint) deliver(in Incoming) bool {
	select {
	case e.control <- in:
		return true
	case <-e.ctx.Done():
		return false
	}
}

// handshakeTimeout is how long a client can hold a connection without proving who it is.
const handshakeTimeout = time.Minute

// handle is the [wire.Handler] of a new connection.
func (e *Endpoint) handle(ctx context.Context, conn net.Conn, keep func() bool) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	route, ok := e.acceptHandshake(ctx, conn, keep)
	if ok && route.Channel == Control {
		e.noteSource(route.Peer, conn)
	}
	handedOver := false
	switch {
	case !ok:
	case route.Channel == observer:
		e.answerObserver(ctx, conn)
	case route.Channel == Control:
		handedOver = e.deliver(Incoming{Peer: route.Peer, Conn: conn})
	default:
		handedOver = e.park(route, conn)
	}
	if !handedOver {
		conn.Close()
	}
}

// acceptHandshake returns the route of a connection that proves to be from this job,
// and for this rank.
func (e *Endpoint) acceptHandshake(ctx context.Context, conn net.Conn, keep func() bool) (Route, bool) {
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	var message [helloSize]byte
	if _, err := io.ReadFull(conn, message[:]); err != nil || !keep() {
		return Route{}, false
	}
	h, ok := parseHello(message)
	if !ok || h.job != e.key.ID() || h.to != e.rank || h.from >= e.size {
		return Route{}, false
	}
	// This also fails if the peer has tried several addresses, and chosen another.
	if e.key.Accept(conn, message[:]) != nil {
		return Route{}, false
	}
	return Route{h.from, h.channel, h.group}, stop()
}

// park keeps a data connection for Take, unless the route already has one.
func (e *Endpoint) park(route Route, conn net.Conn) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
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

// Close closes the port, and the connections that nobody took.
func (e *Endpoint) Close() {
	e.cancel()
	e.ln.Close()
	e.mu.Lock()
	server := e.server
	e.mu.Unlock()
	if server != nil {
		server.Close()
	}
	for _, conn := range e.parked {
		conn.Close()
	}
}
