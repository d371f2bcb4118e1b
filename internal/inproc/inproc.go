// Package inproc connects ranks within one process by channels and Go memory,
// for package allsumtest. No socket is opened and nothing spins, so such ranks
// also work under testing/synctest.
package inproc

import (
	"context"
	"net"

	"github.com/allsum-go/allsum/internal/backend/cpu/shm"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// A Hub stands in for the store, the network and the shared memory of one job.
type Hub struct {
	Heap  *shm.GoHeap
	seats []Seat
}

// A Seat is one rank's place at a hub. It implements roster.Network.
type Seat struct {
	hub      *Hub
	rank     int
	arrivals chan mesh.Incoming
	closed   chan struct{}
}

type hubKey struct{}

// With returns a context under which so many ranks join each other at a new hub.
func With(ctx context.Context, size int) context.Context {
	hub := &Hub{Heap: shm.NewGoHeap(), seats: make([]Seat, size)}
	for rank := range hub.seats {
		hub.seats[rank] = Seat{hub, rank, make(chan mesh.Incoming), make(chan struct{})}
	}
	return context.WithValue(ctx, hubKey{}, hub)
}

// From returns the hub of a context, or nil.
func From(ctx context.Context) *Hub {
	hub, _ := ctx.Value(hubKey{}).(*Hub)
	return hub
}

// Seat returns the place of a rank.
func (h *Hub) Seat(rank int) *Seat { return &h.seats[rank] }

// DialControl connects to another rank.
func (s *Seat) DialControl(ctx context.Context, rank int) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case s.hub.seats[rank].arrivals <- mesh.Incoming{Peer: s.rank, Conn: far}:
		return near, nil
	case <-s.hub.seats[rank].closed:
		return nil, mesh.ErrGone
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Accepted yields the connections that other ranks make.
func (s *Seat) Accepted() <-chan mesh.Incoming { return s.arrivals }

// Close refuses all connections from now on.
func (s *Seat) Close() { close(s.closed) }
