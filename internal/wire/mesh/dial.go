package mesh

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/internal/wire"
	"github.com/allsum-go/allsum/internal/wire/auth"
)

// ErrGone says that a rank listens at none of its addresses.
var ErrGone = errors.New("nothing answers as that rank")

var errWrongListener = errors.New("something else listens there")

// A candidate is a connection on which the peer has proved who it is. The peer
// uses it only once it has received this rank's proof in return.
type candidate struct {
	addr  netip.AddrPort
	conn  net.Conn
	proof []byte
}

// Dial connects to a peer at the first of its addresses that answers as that
// peer. Where packets are dropped it waits until ctx ends.
func (e *Endpoint) Dial(ctx context.Context, route Route) (net.Conn, error) {
	try := func(ctx context.Context, addr netip.AddrPort) (candidate, error) { return e.try(ctx, addr, route) }
	winner, ok, errs := wire.Race(ctx, e.addresses(route.Peer), try, func(c candidate) { c.conn.Close() })
	if !ok {
		return nil, e.dialError(ctx, route.Peer, errs)
	}
	if _, err := winner.conn.Write(winner.proof); err != nil {
		winner.conn.Close()
		return nil, fmt.Errorf("%w (%w)", ErrGone, err)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.knownAddrs[route.Peer] = winner.addr
	return winner.conn, nil
}

// DialControl opens a control connection.
func (e *Endpoint) DialControl(ctx context.Context, peer int) (net.Conn, error) {
	return e.Dial(ctx, Route{Peer: peer, Channel: Control})
}

func (e *Endpoint) addresses(peer int) []netip.AddrPort {
	e.mu.Lock()
	defer e.mu.Unlock()
	if addr, ok := e.knownAddrs[peer]; ok {
		return []netip.AddrPort{addr}
	}
	e.dialed[peer] = true
	return e.locate(peer)
}

// dialError sums up the errors of all of a peer's addresses.
func (e *Endpoint) dialError(ctx context.Context, peer int, errs []error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	var texts []string
	gone := true
	for _, err := range errs {
		if errors.Is(err, unix.EMFILE) {
			return e.DescriptorError()
		}
		if own := ExplainDialError(err); errors.Is(own, ErrNoLocalPort) {
			return own
		}
		refused := errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unix.ECONNRESET)
		gone = gone && (refused || errors.Is(err, errWrongListener))
		texts = append(texts, err.Error())
	}
	if gone && e.Translation(peer) == "" { // behind NAT, another host refuses
		return fmt.Errorf("%w (%s)", ErrGone, strings.Join(texts, "; "))
	}
	return errors.New(strings.Join(texts, "; "))
}

// handshakeTries is how often an address is tried whose listener closes the connection
// without an answer. A rank does that when it has too many pending connections.
const handshakeTries = 3

func (e *Endpoint) try(ctx context.Context, addr netip.AddrPort, route Route) (candidate, error) {
	for range handshakeTries {
		conn, err := e.connect(ctx, addr, route)
		if err != nil {
			return candidate{}, err
		}
		proof, err := e.startHandshake(ctx, conn, route)
		if err == nil {
			return candidate{addr, conn, proof}, nil
		}
		conn.Close()
		if ctx.Err() != nil || errors.Is(err, unix.ETIMEDOUT) || errors.Is(err, unix.EHOSTUNREACH) {
			return candidate{}, err // such an error does not show who listens there
		}
		if errors.Is(err, auth.ErrWrongKey) {
			break
		}
	}
	return candidate{}, fmt.Errorf("%v: %w", addr, errWrongListener)
}

// connect opens a TCP connection.
func (e *Endpoint) connect(ctx context.Context, addr netip.AddrPort, route Route) (net.Conn, error) {
	var dialer net.Dialer
	if route.Channel == Control || route.Channel == observer {
		dialer.Control = wire.SmallSegments // these must work where a wrong MTU stops the data
	}
	e.mu.Lock()
	answeredBefore := e.knownAddrs[route.Peer] == addr
	e.mu.Unlock()
	if route.Channel != Control || !answeredBefore {
		return dialer.DialContext(ctx, "tcp", addr.String())
	}
	// After an outage, TCP would repeat its request only seconds later. So one attempt waits
	// for as long as it takes, and another is begun again and again.
	attempt := func(ctx context.Context, timeout time.Duration) (net.Conn, error) {
		dialer := dialer
		dialer.Timeout = timeout
		for {
			conn, err := dialer.DialContext(ctx, "tcp", addr.String())
			if timeout == 0 || !os.IsTimeout(err) || ctx.Err() != nil {
				return conn, err
			}
		}
	}
	conn, ok, errs := wire.Race(ctx, []time.Duration{0, reconnectInterval}, attempt, func(c net.Conn) { c.Close() })
	if !ok {
		return nil, errs[0]
	}
	return conn, nil
}

const reconnectInterval = 250 * time.Millisecond

// startHandshake makes the listener prove that it is the peer, and returns this rank's own proof.
func (e *Endpoint) startHandshake(ctx context.Context, conn net.Conn, route Route) ([]byte, error) {
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	message := hello{e.key.ID(), e.rank, route.Peer, route.Channel, route.Group}.encode()
	proof, err := e.key.Start(conn, message[:])
	if !stop() {
		return nil, ctx.Err()
	}
	return proof, err
}
