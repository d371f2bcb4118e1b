package monitor

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// A simRank is a rank in a simulated network, on synctest's clock.
type simRank struct {
	*Monitor
	rank     int
	all      []*simRank
	accepted chan mesh.Incoming

	alive, connected context.Context // connected also ends with alive
	kill, disconnect context.CancelFunc

	rejects atomic.Pointer[simRank] // a firewall refuses connections with that rank
	mu      sync.Mutex
	dialed  []simConn
}

// latency is what each write takes, so that a fault can come in the middle of a query.
const latency = time.Millisecond

// A simConn drops all that is sent once either of its ends is disconnected.
type simConn struct {
	net.Conn
	from, to *simRank
	wasReset *atomic.Bool // both ends share it
}

func (c simConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil && c.wasReset.Load() {
		err = syscall.ECONNRESET
	}
	return n, err
}

// reset resets the connections that a rank has dialed to a peer.
func (n *simRank) reset(peer *simRank) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, c := range n.dialed {
		if c.to == peer {
			c.wasReset.Store(true)
			c.Conn.Close()
		}
	}
}

// reject puts a firewall between two ranks.
func (n *simRank) reject(peer *simRank) {
	n.rejects.Store(peer)
	n.reset(peer)
	peer.reset(n)
}

func (c simConn) down() bool { return c.from.connected.Err() != nil || c.to.connected.Err() != nil }

func (c simConn) Write(p []byte) (int, error) {
	time.Sleep(latency)
	if c.down() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

// Close does not reach the other end if the connection is down.
func (c simConn) Close() error {
	if c.down() {
		return c.SetDeadline(time.Now())
	}
	return c.Conn.Close()
}

func (n *simRank) Accepted() <-chan mesh.Incoming { return n.accepted }

func (n *simRank) DialControl(ctx context.Context, rank int) (net.Conn, error) {
	peer := n.all[rank]
	time.Sleep(latency)
	if n.rejects.Load() == peer || peer.rejects.Load() == n {
		return nil, mesh.ErrGone
	}
	if n.connected.Err() == nil && peer.connected.Err() == nil {
		near, far := net.Pipe()
		conn := simConn{near, n, peer, new(atomic.Bool)}
		n.mu.Lock()
		n.dialed = append(n.dialed, conn)
		n.mu.Unlock()
		context.AfterFunc(n.alive, func() { near.Close() })
		context.AfterFunc(peer.alive, func() { far.Close() })
		select {
		case peer.accepted <- mesh.Incoming{Peer: n.rank, Conn: simConn{far, peer, n, conn.wasReset}}:
			return conn, nil
		case <-ctx.Done():
		}
	} else if n.connected.Err() == nil && peer.alive.Err() != nil {
		return nil, mesh.ErrGone
	}
	<-ctx.Done()
	return nil, ctx.Err()
}

const silence = 3 * time.Second

func newRanks(t *testing.T, size int) []*simRank {
	ranks := make([]*simRank, size)
	for rank := range ranks {
		n := &simRank{rank: rank, all: ranks, accepted: make(chan mesh.Incoming)}
		n.alive, n.kill = context.WithCancel(t.Context())
		n.connected, n.disconnect = context.WithCancel(n.alive)
		ranks[rank] = n
	}
	return ranks
}

func (n *simRank) start(t *testing.T) {
	n.Monitor = Start(t.Context(), Config{Rank: n.rank, Hosts: make([]string, len(n.all)), Network: n, Silence: silence, Logger: slog.New(slog.DiscardHandler)})
	t.Cleanup(n.Close)
}

func startRanks(t *testing.T, size int) []*simRank {
	ranks := newRanks(t, size)
	var starting sync.WaitGroup
	for _, n := range ranks {
		starting.Go(func() { n.start(t) })
	}
	starting.Wait()
	time.Sleep(10 * latency)
	return ranks
}
