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
	helloTimeout = 30 * time.Second       // until a connection that has not said hello is dropped
	flushTimeout = 500 * time.Millisecond // for the last replies, in Close
	acceptPause  = 20 * time.Millisecond  // after a failed accept
)

// A Server holds keys and values in memory. A slow or silent client delays no
// other, and connections that never say hello make way for new ones.
//
// It follows PyTorch's default (libuv) server, except that a CompareSet that
// stores nothing wakes no waiter, and that it has a limit on what it holds.
type Server struct {
	listener net.Listener
	stop     context.CancelFunc
	running  sync.WaitGroup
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
	ctx, stop := context.WithCancel(context.Background())
	s := &Server{listener: listener, stop: stop, table: t}
	s.pending.Store(MaxPendingLen)
	s.running.Go(func() { s.accept(ctx) })
	return s
}

// Addr returns the address that the server listens on.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Close frees the port, closes all connections, and returns once the server's
// goroutines have. Replies that are already computed get half a second to
// leave; no further request is answered. Close can be repeated, and returns nil.
func (s *Server) Close() error {
	s.stop()
	s.listener.Close()
	s.running.Wait()
	return nil
}

func (s *Server) accept(ctx context.Context) {
	for unknown := wire.New(); ctx.Err() == nil; {
		conn, err := s.listener.Accept()
		if err != nil {
			// Out of descriptors or memory, which passes when a client leaves.
			select {
			case <-ctx.Done():
			case <-time.After(acceptPause):
			}
			continue
		}
		c := &serverConn{server: s, conn: conn, known: unknown.Enter(conn), memory: allowance{pool: &s.pending}}
		c.session.woken = func() { s.running.Go(c.flush) }
		s.running.Go(func() { c.serve(ctx) })
	}
}

// A serverConn moves one session's requests and replies.
type serverConn struct {
	server  *Server
	conn    net.Conn
	known   func() bool // leaves the lobby
	session session
	memory  allowance
	waitLen int        // the part of that which the session's wait holds
	writing sync.Mutex // keeps replies in order; taken before the server's lock
}

func (c *serverConn) serve(ctx context.Context) {
	defer c.conn.Close()
	defer context.AfterFunc(ctx, func() {
		_ = c.conn.SetReadDeadline(time.Now())
		_ = c.conn.SetWriteDeadline(time.Now().Add(flushTimeout))
	})()

	defer c.memory.hold(0)
	in := bufio.NewReader(c.conn)
	if greeted := c.greeted(in); !c.known() || !greeted {
		return
	}
	defer c.server.clients.Add(-1)
	if c.server.clients.Add(1) > MaxClients {
		return
	}
	// A client that reads no replies blocks in flush, so that they cannot pile up.
	for ctx.Err() == nil && c.step(in) == nil {
		c.flush()
	}
	c.server.mu.Lock()
	c.session.stopWaiting()
	c.server.mu.Unlock()
	c.flush()
}

// greeted reports whether the connection opens with a hello, and in time.
func (c *serverConn) greeted(in *bufio.Reader) bool {
	defer time.AfterFunc(helloTimeout, func() { c.conn.Close() }).Stop()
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
	if r.op == opListKeys { // the one reply that is a copy
		if err := c.memory.take(c.server.table.listLen()); err != nil {
			return err
		}
	}
	err = c.server.table.apply(&c.session, r)
	if c.session.lacking == 0 {
		c.waitLen = 0
	} else if c.waitLen == 0 {
		c.waitLen = c.memory.held
	}
	return err
}

// flush sends the session's replies. If it cannot, it closes the connection, which ends serve.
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
