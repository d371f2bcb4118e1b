// Package wire is the plumbing that all of allsum's connections share: an accept
// loop, a race between a peer's addresses, and messages in JSON. Package auth has
// the handshake, and package mesh connects the ranks of a job.
package wire

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"
)

// A Handler serves one connection, on a goroutine of its own. It owns the
// connection, and must return soon after ctx ends.
//
// A new connection is pending, and may be closed to make room for newer ones, so
// that silent clients cannot use up the process's descriptors. The handler calls
// keep once the client has said who it is. Keep reports whether that was in time.
type Handler func(ctx context.Context, conn net.Conn, keep func() bool)

// A Server accepts connections and hands them to a Handler.
type Server struct {
	listener net.Listener
	cancel   context.CancelFunc
	running  sync.WaitGroup
}

// Serve accepts connections in the background, until the listener or the Server
// is closed.
func Serve(listener net.Listener, handle Handler) *Server {
	ctx, cancel := context.WithCancel(context.Background())
	s := &Server{listener: listener, cancel: cancel}
	s.running.Go(func() { s.accept(ctx, handle) })
	return s
}

func (s *Server) accept(ctx context.Context, handle Handler) {
	pending := newPendingConns(pendingLimit())
	for ctx.Err() == nil {
		conn, err := s.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(10 * time.Millisecond) // the usual cause is a lack of descriptors, which passes when a client leaves
			continue
		}
		keep := pending.add(conn)
		s.running.Go(func() {
			defer keep()
			handle(ctx, conn, keep)
		})
	}
}

// Close closes the listener, ends the handlers' context, and waits until they
// have returned. It can be repeated.
func (s *Server) Close() {
	s.cancel()
	s.listener.Close()
	s.running.Wait()
}
