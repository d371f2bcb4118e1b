package launch

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/internal/wire"
	"github.com/allsum-go/allsum/store"
)

// A masterPort is the master port. It is bound once and kept for the whole job, while
// the store behind it is new for every attempt. Agents that knock are handed to
// the hub, and all others to the store.
type masterPort struct {
	listener net.Listener
	room     atomic.Pointer[storeListener]
}

// A storeListener is one attempt's store, and the listener through which the door feeds it.
type storeListener struct {
	store   *store.Server
	addr    net.Addr
	guests  chan net.Conn
	closed  chan struct{}
	closing sync.Once
}

func (r *storeListener) Addr() net.Addr { return r.addr }

func (r *storeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-r.guests:
		return conn, nil
	case <-r.closed:
		return nil, net.ErrClosed
	}
}

func (r *storeListener) Close() error {
	r.closing.Do(func() { close(r.closed) })
	return nil
}

func openMasterPort(addr string) (*masterPort, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, err
	}
	d := &masterPort{listener: listener}
	d.renewStore()
	return d, nil
}

func (d *masterPort) port() int { return d.listener.Addr().(*net.TCPAddr).Port }

// renewStore replaces the store with an empty one.
func (d *masterPort) renewStore() {
	r := &storeListener{addr: d.listener.Addr(), guests: make(chan net.Conn), closed: make(chan struct{})}
	r.store = store.Serve(r)
	if old := d.room.Swap(r); old != nil {
		old.store.Close()
	}
}

// close frees the port. Agents that are in stay connected.
func (d *masterPort) close() {
	d.listener.Close()
	d.room.Load().store.Close()
}

// A greeter serves a connection, and closes it. Until it calls known, which reports
// whether the connection is still open, that counts as a stranger's.
type greeter func(conn net.Conn, known func() bool)

// serve admits connections until close.
func (d *masterPort) serve(greet greeter) {
	for unknown := wire.New(); ; {
		conn, err := d.listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(20 * time.Millisecond) // out of descriptors, until a client leaves
		default:
			go d.sort(conn.(*net.TCPConn), unknown.Enter(conn), greet)
		}
	}
}

func (d *masterPort) sort(conn *net.TCPConn, known func() bool, greet greeter) {
	defer known()
	first, ok := peek(conn)
	switch r := d.room.Load(); {
	case ok && first == knock[0]:
		greet(conn, known)
	case !known() || !ok:
		conn.Close()
	default:
		select {
		case r.guests <- conn:
		case <-r.closed:
			conn.Close()
		}
	}
}

// peek waits for a connection's first byte, and leaves it to be read.
func peek(conn *net.TCPConn) (first byte, ok bool) {
	const patience = 30 * time.Second
	raw, err := conn.SyscallConn()
	if err != nil || conn.SetReadDeadline(time.Now().Add(patience)) != nil {
		return 0, false
	}
	var b [1]byte
	_ = raw.Read(func(fd uintptr) bool { // on an error, ok stays false
		n, _, err := syscall.Recvfrom(int(fd), b[:], syscall.MSG_PEEK)
		ok = n == 1
		return !errors.Is(err, syscall.EAGAIN)
	})
	return b[0], ok && conn.SetReadDeadline(time.Time{}) == nil
}
