package launch

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/internal/wire"
	"github.com/allsum-go/allsum/store"
)

// A masterPort is the port that the coordinator and the ranks' store share. It stays
// bound for the whole job, while the store is new for every attempt.
type masterPort struct {
	listener net.Listener
	current  atomic.Pointer[storeListener]
	banned   sync.Map // its keys are the addresses that may not use the store
}

func openMasterPort(addr string) (*masterPort, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, err
	}
	p := &masterPort{listener: listener}
	p.renewStore()
	return p, nil
}

func (p *masterPort) number() int { return p.listener.Addr().(*net.TCPAddr).Port }

// renewStore replaces the store with an empty one.
func (p *masterPort) renewStore() {
	l := &storeListener{addr: p.listener.Addr(), conns: make(chan net.Conn)}
	l.open, l.markClosed = context.WithCancel(context.Background())
	l.store = store.Serve(l)
	if old := p.current.Swap(l); old != nil {
		old.store.Close()
	}
}

// setBanned keeps the other end of conn from all later stores, or lets it in again. The ranks of a node
// that was frozen could otherwise write their addresses into the store of an attempt that has replaced them.
func (p *masterPort) setBanned(conn net.Conn, banned bool) {
	if banned {
		p.banned.Store(remoteIP(conn), true)
	} else {
		p.banned.Delete(remoteIP(conn))
	}
}

func (p *masterPort) isBanned(conn net.Conn) bool {
	_, banned := p.banned.Load(remoteIP(conn))
	return banned
}

func remoteIP(conn net.Conn) netip.Addr { return conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr() }

// close frees the port and ends the store. Agents stay connected.
func (p *masterPort) close() {
	p.listener.Close()
	p.current.Load().store.Close()
}

// serve gives agents' connections to serveAgent, and all others to the store. The
// first byte tells them apart.
func (p *masterPort) serve(serveAgent wire.Handler) *wire.Server {
	return wire.Serve(p.listener, func(ctx context.Context, conn net.Conn, keep func() bool) {
		first, ok := peek(ctx, conn.(*net.TCPConn))
		switch {
		case ok && first == magic[0]:
			serveAgent(ctx, conn, keep)
		case ok && !p.isBanned(conn) && keep():
			p.current.Load().deliver(conn)
		default:
			conn.Close()
		}
	})
}

// peek waits for a connection's first byte, and leaves it to be read.
func peek(ctx context.Context, conn *net.TCPConn) (first byte, ok bool) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, false
	}
	var b [1]byte
	_ = raw.Read(func(fd uintptr) bool { // on an error, ok stays false
		n, _, err := syscall.Recvfrom(int(fd), b[:], syscall.MSG_PEEK)
		ok = n == 1
		return !errors.Is(err, syscall.EAGAIN)
	})
	return b[0], ok
}

// A storeListener is the net.Listener through which one attempt's store gets its
// connections from the master port.
type storeListener struct {
	store      *store.Server
	addr       net.Addr
	conns      chan net.Conn
	open       context.Context
	markClosed context.CancelFunc
}

func (l *storeListener) deliver(conn net.Conn) {
	select {
	case l.conns <- conn:
	case <-l.open.Done():
		conn.Close()
	}
}

func (l *storeListener) Addr() net.Addr { return l.addr }

func (l *storeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l *storeListener) Close() error {
	l.markClosed()
	return nil
}
