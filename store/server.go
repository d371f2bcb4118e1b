package store

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allsum-go/allsum/internal/wire"
)

const (
	handshakeTimeout = 30 * time.Second       // until a connection that has sent no opValidate is closed
	flushTimeout     = 500 * time.Millisecond // for the last replies, in Close
)

// A Server holds keys and values in memory. A slow or silent client delays no
// other, and connections that never send the handshake make way for new ones.
//
// It follows PyTorch's default (libuv) server, except that a CompareSet that
// stores nothing wakes no waiter, and that it has a limit on what it holds.
type Server struct {
	listener net.Listener
	acceptor *wire.Server
	flushing sync.WaitGroup // goroutines that send the reply to a wait
	clients  atomic.Int64
	pending  atomic.Int64 // what is left of MaxPendingLen

	mu    sync.Mutex // guards the table and all sessions; never held during I/O
	table *table
}

// Listen binds the TCP address, written as for [net.Listen], and serves a new,
// empty store on it until Close.
func Listen(addr string) (*Server, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("store: %w", err)
	}
	return Serve(listener), nil
}

// Serve serves a new, empty store on a listener until Close, which closes that too.
func Serve(listener net.Listener) *Server { return serve(listener, newTable(MaxStoreLen)) }

func serve(listener net.Listener, t *table) *Server {
	s := &Server{listener: listener, table: t}
	s.pending.Store(MaxPendingLen)
	s.acceptor = wire.Serve(listener, s.handle)
	return s
}

// Addr returns the address that the server listens on.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Close frees the port, closes all connections, and returns once the server's
// goroutines have. Replies that are already computed get half a second to
// leave; no further request is answered. Close can be repeated, and returns nil.
func (s *Server) Close() error {
	s.acceptor.Close()
	s.flushing.Wait()
	return nil
}

// A serverConn reads one client's requests, and writes its replies.
type serverConn struct {
	server  *Server
	conn    net.Conn
	session session
	memory  quota
	waitLen int        // how much of the quota the session's pending wait holds
	writing sync.Mutex // keeps replies in order; taken before the server's lock
}

// handle is the [wire.Handler] of a new connection.
func (s *Server) handle(ctx context.Context, conn net.Conn, keep func() bool) {
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() {
		_ = conn.SetReadDeadline(time.Now())
		_ = conn.SetWriteDeadline(time.Now().Add(flushTimeout))
	})
	defer stop()

	c := &serverConn{server: s, conn: conn, memory: quota{pool: &s.pending}}
	c.session.onWake = func() { s.flushing.Go(c.flush) }
	defer c.memory.hold(0)
	in := bufio.NewReader(conn)
	if !c.handshake(in) || !keep() {
		return
	}
	clients := s.clients.Add(1)
	defer s.clients.Add(-1)
	if clients > MaxClients {
		return
	}
	// A client that reads no replies blocks in flush, so that they cannot pile up.
	for ctx.Err() == nil && c.step(in) == nil {
		c.flush()
	}
	s.mu.Lock()
	c.session.stopWaiting()
	s.mu.Unlock()
	c.flush()
}

// handshake reports whether the client's first request is a valid opValidate, and
// comes in time.
func (c *serverConn) handshake(in *bufio.Reader) bool {
	timer := time.AfterFunc(handshakeTimeout, func() { c.conn.Close() })
	defer timer.Stop()
	first, err := in.Peek(1)
	return err == nil && opcode(first[0]) == opValidate && c.step(in) == nil
}

// step reads and applies one request.
func (c *serverConn) step(in *bufio.Reader) error {
	c.memory.hold(c.waitLen)
	r, err := readRequest(in, &c.memory)
	if err != nil {
		return err
	}
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	if r.op == opListKeys { // the only reply that copies what is stored
		if err := c.memory.take(c.server.table.listLen()); err != nil {
			return err
		}
	}
	err = c.server.table.apply(&c.session, r)
	if c.session.unreleased == 0 {
		c.waitLen = 0
	} else if c.waitLen == 0 {
		c.waitLen = c.memory.held
	}
	return err
}

// flush sends the session's replies. If it cannot, it closes the connection, which ends handle.
func (c *serverConn) flush() {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.server.mu.Lock()
	replies := net.Buffers(c.session.replies)
	c.session.replies = nil
	c.server.mu.Unlock()
	if len(replies) == 0 {
		return
	}
	if _, err := replies.WriteTo(c.conn); err != nil {
		c.conn.Close()
	}
}

// guaranteedLen is how many bytes each client may have pending even when the shared
// pool is empty, so that small requests are always served.
const guaranteedLen = 4 << 10

// A quota is one client's part of a server's limit on pending bytes. A nil
// one allows anything. Only the goroutine that reads the client uses it.
type quota struct {
	pool *atomic.Int64 // what is left for all clients
	held int
}

// take reserves n more bytes.
func (q *quota) take(n int) error {
	if q == nil {
		return nil
	}
	q.hold(q.held + n)
	if q.held > guaranteedLen && q.pool.Load() < 0 {
		return tooLarge("a total of pending requests", uint64(MaxPendingLen-q.pool.Load()), MaxPendingLen)
	}
	return nil
}

// hold sets how much is reserved.
func (q *quota) hold(n int) {
	if change := max(q.held, guaranteedLen) - max(n, guaranteedLen); change != 0 {
		q.pool.Add(int64(change))
	}
	q.held = n
}
