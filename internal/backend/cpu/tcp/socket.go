// Package tcp carries bytes between hosts on sockets that are polled directly. So a rank
// that waits for a packet needs neither another goroutine nor the runtime's poller.
package tcp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// An Endpoint owns one rank's sockets in one group. One goroutine at a time uses it.
//
// Nothing but Sleep and Close waits. The caller works in rounds: it calls NewRound, tries
// its reads and writes, and then learns from Blocked which of them could not go on.
type Endpoint struct {
	mesh    *mesh.Endpoint
	ctx     context.Context // ends with Close
	cancel  context.CancelFunc
	dialing sync.WaitGroup
	sockets []*Socket
	used    atomic.Bool

	// What blocked this round.
	polls      []unix.PollFd
	connecting bool
}

// New returns an Endpoint without connections.
func New(m *mesh.Endpoint) *Endpoint {
	ctx, cancel := context.WithCancel(context.Background())
	return &Endpoint{mesh: m, ctx: ctx, cancel: cancel}
}

// Used reports whether any connection was made. It is safe from any goroutine.
func (e *Endpoint) Used() bool { return e.used.Load() }

// A Socket is one connection. None of its methods waits.
type Socket struct {
	local  *Endpoint
	fd     int // -1 until connected
	route  mesh.Route
	dialed chan dialResult // nil if the peer dials
}

type dialResult struct {
	conn net.Conn
	err  error
}

// Open starts to dial a route. Without dial, it expects the peer to do that.
func (e *Endpoint) Open(route mesh.Route, dial bool) *Socket {
	s := &Socket{local: e, fd: -1, route: route}
	if dial {
		s.dialed = make(chan dialResult, 1)
		e.dialing.Go(func() {
			conn, err := e.mesh.Dial(e.ctx, route)
			s.dialed <- dialResult{conn, err}
		})
	}
	e.sockets = append(e.sockets, s)
	return s
}

// connect takes over the connection if it has been made.
func (s *Socket) connect() error {
	var d dialResult
	if s.dialed == nil {
		d.conn = s.local.mesh.Take(s.route)
	} else if len(s.dialed) > 0 {
		d = <-s.dialed
	}
	switch {
	case mesh.IsLocal(d.err):
		return d.err
	case d.err != nil:
		return fmt.Errorf("%w: cannot connect: %w", coll.ErrPeerLost, d.err)
	case d.conn == nil:
		s.local.connecting = true
		return nil
	}
	defer d.conn.Close() // that takes it out of the runtime's poller
	raw, err := d.conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return err
	}
	var dupErr error
	err = raw.Control(func(fd uintptr) { s.fd, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err := errors.Join(err, dupErr); err != nil {
		s.fd = -1
		if errors.Is(err, unix.EMFILE) {
			return s.local.mesh.DescriptorError()
		}
		return fmt.Errorf("keeping a connection: %w", err)
	}
	s.local.used.Store(true)
	s.local.mesh.Watch(s.fd, s.route.Peer)
	return nil
}

// maxBurst limits the bytes of one system call, during which the runtime cannot stop the thread.
const maxBurst = 1 << 20

// Write sends as much as fits of head and then body, and returns how much.
func (s *Socket) Write(head, body []byte) (int, error) {
	if s.fd < 0 {
		if err := s.connect(); s.fd < 0 {
			return 0, err
		}
	}
	n, err := send(s.fd, head, body[:min(len(body), maxBurst)])
	if err != nil {
		return 0, s.handleError(err, unix.POLLOUT)
	}
	return n, nil
}

// ErrClosed says that the peer has closed a connection, and all that it sent has been read.
var ErrClosed = fmt.Errorf("%w: the connection was closed", coll.ErrPeerLost)

// Read fills as much of dst, which is not empty, as has come, and returns how much.
func (s *Socket) Read(dst []byte) (int, error) {
	if s.fd < 0 {
		if err := s.connect(); s.fd < 0 {
			return 0, err
		}
	}
	n, err := recv(s.fd, dst[:min(len(dst), maxBurst)])
	switch {
	case err != nil:
		return 0, s.handleError(err, unix.POLLIN)
	case n == 0:
		return 0, ErrClosed
	}
	return n, nil
}

// handleError notes that the socket blocked this round, or else reports that the peer is lost.
func (s *Socket) handleError(err error, event int16) error {
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
		s.local.polls = append(s.local.polls, unix.PollFd{Fd: int32(s.fd), Events: event})
		return nil
	}
	return fmt.Errorf("%w: %w", coll.ErrPeerLost, err)
}

// NewRound forgets which sockets blocked the last round.
func (e *Endpoint) NewRound() { e.polls, e.connecting = e.polls[:0], false }

// Blocked reports what blocked this round: open sockets, or ones not yet connected.
func (e *Endpoint) Blocked() (sockets, connecting bool) { return len(e.polls) > 0, e.connecting }

// Sleep waits until a socket that blocked this round is ready, or until the timeout.
func (e *Endpoint) Sleep(timeout time.Duration) { poll(e.polls, timeout) }

// Flushed reports whether all that was written has left this host. When a
// container ends, whatever has not is lost.
func (e *Endpoint) Flushed() bool {
	return !slices.ContainsFunc(e.sockets, func(s *Socket) bool { return s.fd >= 0 && hasUnsent(s.fd) && !isBroken(s.fd) })
}

// isBroken reports whether a connection was reset, so that nothing more can leave on it.
func isBroken(fd int) bool {
	ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd)}}, 0)
	return err == nil && ready > 0
}

// Close ends all connections, and all attempts to make one.
func (e *Endpoint) Close() {
	e.cancel()
	e.dialing.Wait()
	for _, s := range e.sockets {
		if s.fd < 0 {
			_ = s.connect() // take over a connection that has been made, to close it
		}
		if s.fd >= 0 {
			e.mesh.Unwatch(s.fd)
			unix.Close(s.fd)
		}
	}
	e.sockets = nil
}
