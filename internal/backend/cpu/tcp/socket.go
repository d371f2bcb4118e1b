// Package tcp carries bytes between hosts on sockets that are polled directly:
// no goroutine, and no trip through the runtime's poller, stands between a
// packet and the rank that waits for it.
package tcp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// A Net owns the sockets of one group. One goroutine at a time uses it.
type Net struct {
	mesh    *mesh.Endpoint
	ctx     context.Context // ends with Close
	cancel  context.CancelFunc
	dialing sync.WaitGroup
	sockets []*Socket
	used    atomic.Bool

	// What could not go on, since Forget.
	polls      []unix.PollFd
	connecting bool
}

// New returns a Net without connections.
func New(m *mesh.Endpoint) *Net {
	n := &Net{mesh: m}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	return n
}

// Used reports whether any connection was made. It is safe from any goroutine.
func (n *Net) Used() bool { return n.used.Load() }

// A Socket is one connection. None of its methods waits.
type Socket struct {
	net    *Net
	fd     int // -1 until connected
	route  mesh.Route
	dialed chan dialed // nil if the peer dials
}

type dialed struct {
	conn net.Conn
	err  error
}

// Open starts to dial a route, or to expect the peer to.
func (n *Net) Open(route mesh.Route, dial bool) *Socket {
	s := &Socket{net: n, fd: -1, route: route}
	if dial {
		s.dialed = make(chan dialed, 1)
		n.dialing.Go(func() {
			conn, err := n.mesh.Dial(n.ctx, route)
			s.dialed <- dialed{conn, err}
		})
	}
	n.sockets = append(n.sockets, s)
	return s
}

// connect takes over the connection if it has been made.
func (s *Socket) connect() error {
	var d dialed
	if s.dialed == nil {
		d.conn = s.net.mesh.Take(s.route)
	} else if len(s.dialed) > 0 {
		d = <-s.dialed
	}
	switch {
	case errors.Is(d.err, mesh.ErrDescriptors):
		return d.err
	case d.err != nil:
		return fmt.Errorf("%w: cannot connect: %w", coll.ErrPeerLost, d.err)
	case d.conn == nil:
		s.net.connecting = true
		return nil
	}
	defer d.conn.Close() // which takes it out of the runtime's poller
	raw, err := d.conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return err
	}
	var dupErr error
	err = raw.Control(func(fd uintptr) { s.fd, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err := errors.Join(err, dupErr); err != nil {
		if s.fd = -1; errors.Is(err, unix.EMFILE) {
			return s.net.mesh.DescriptorError()
		}
		return fmt.Errorf("keeping a connection: %w", err)
	}
	s.net.used.Store(true)
	return nil
}

// burst bounds one system call, during which the runtime cannot stop the thread.
const burst = 512 << 10

// Write sends as much as fits of head and then body, and returns how much.
func (s *Socket) Write(head, body []byte) (int, error) {
	if s.fd < 0 {
		if err := s.connect(); s.fd < 0 {
			return 0, err
		}
	}
	n, err := send(s.fd, head, body[:min(len(body), burst)])
	if err != nil {
		return 0, s.trouble(err, unix.POLLOUT)
	}
	return n, nil
}

// Read fills as much of dst, which is not empty, as has come, and returns how much.
func (s *Socket) Read(dst []byte) (int, error) {
	if s.fd < 0 {
		if err := s.connect(); s.fd < 0 {
			return 0, err
		}
	}
	n, err := recv(s.fd, dst[:min(len(dst), burst)])
	switch {
	case err != nil:
		return 0, s.trouble(err, unix.POLLIN)
	case n == 0:
		return 0, errClosed
	}
	return n, nil
}

var errClosed = fmt.Errorf("%w: the connection was closed", coll.ErrPeerLost)

func (s *Socket) trouble(err error, event int16) error {
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
		s.net.polls = append(s.net.polls, unix.PollFd{Fd: int32(s.fd), Events: event})
		return nil
	}
	return fmt.Errorf("%w: %w", coll.ErrPeerLost, err)
}

// Forget starts a new round of attempts.
func (n *Net) Forget() { n.polls, n.connecting = n.polls[:0], false }

// Stuck tells what held this round up: open sockets, or ones not yet connected.
func (n *Net) Stuck() (sockets, connecting bool) { return len(n.polls) > 0, n.connecting }

// Sleep waits until a socket that held this round up is ready, for at most the
// nanoseconds given.
func (n *Net) Sleep(nanos int64) { poll(n.polls, nanos) }

// Flushed reports whether all that was written has left this host. A container
// that ends takes with it whatever has not.
func (n *Net) Flushed() bool {
	for _, s := range n.sockets {
		if s.fd >= 0 && unsent(s.fd) {
			return false
		}
	}
	return true
}

// Close ends all connections, and all attempts to make one.
func (n *Net) Close() {
	n.cancel()
	n.dialing.Wait()
	for _, s := range n.sockets {
		if s.fd < 0 {
			_ = s.connect() // only so that it is closed
		}
		if s.fd >= 0 {
			unix.Close(s.fd)
		}
	}
	n.sockets = nil
}
