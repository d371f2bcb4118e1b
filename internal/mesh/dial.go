package mesh

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// ErrGone says that at none of a rank's addresses does that rank listen.
var ErrGone = errors.New("nothing answers as that rank")

// headStart is how long an address is tried before the next joins the race.
const headStart = 250 * time.Millisecond

// controlSegment keeps control packets so small that they pass where a wrong
// MTU drops the data's.
const controlSegment = 536

type attempt struct {
	addr netip.AddrPort
	conn net.Conn
	err  error
}

// Dial connects to a peer at the first of its addresses that answers as that
// peer. Where packets are dropped it waits until ctx ends.
func (e *Endpoint) Dial(ctx context.Context, route Route) (net.Conn, error) {
	e.mu.Lock()
	addrs := e.addrs[route.Peer]
	e.mu.Unlock()

	race, endRace := context.WithCancel(ctx)
	defer endRace()
	results := make(chan attempt)
	var winner attempt
	var failures []string
	gone, exhausted := true, false
	for started, running := 0, 0; ; {
		var next <-chan time.Time
		if started < len(addrs) && race.Err() == nil {
			addr := addrs[started]
			started, running, next = started+1, running+1, time.After(headStart)
			go func() {
				conn, err := e.greet(race, addr, route)
				results <- attempt{addr, conn, err}
			}()
		}
		if running == 0 {
			break
		}
		select {
		case <-next:
		case a := <-results:
			running--
			switch {
			case a.err != nil:
				failures = append(failures, a.err.Error())
				exhausted = exhausted || errors.Is(a.err, unix.EMFILE)
				gone = gone && (errors.Is(a.err, errStranger) || errors.Is(a.err, unix.ECONNREFUSED) || errors.Is(a.err, unix.ECONNRESET))
			case winner.conn == nil:
				winner = a
				endRace()
			default:
				a.conn.Close()
			}
		}
	}
	switch {
	case winner.conn != nil:
		return e.confirm(winner, route.Peer)
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case exhausted:
		return nil, e.Exhausted()
	case gone:
		return nil, fmt.Errorf("%w (%s)", ErrGone, strings.Join(failures, "; "))
	}
	return nil, errors.New(strings.Join(failures, "; "))
}

func (e *Endpoint) confirm(winner attempt, peer int) (net.Conn, error) {
	if _, err := winner.conn.Write([]byte{1}); err != nil {
		winner.conn.Close()
		return nil, fmt.Errorf("%w (%w)", ErrGone, err)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.addrs[peer] = []netip.AddrPort{winner.addr}
	return winner.conn, nil
}

var errStranger = errors.New("something else listens there")

func (e *Endpoint) greet(ctx context.Context, addr netip.AddrPort, route Route) (net.Conn, error) {
	var dialer net.Dialer
	if route.Lane == Control || route.Lane == observer {
		dialer.Control = func(_, _ string, raw syscall.RawConn) error {
			return raw.Control(func(fd uintptr) {
				_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG, controlSegment) // a help, not a need
			})
		}
	}
	conn, err := dialer.DialContext(ctx, "tcp", addr.String())
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	h := hello{e.job, e.rank, route.Peer, route.Lane, route.Group}
	wire := h.wire()
	if _, err = conn.Write(wire[:]); err == nil {
		_, err = io.ReadFull(conn, wire[:])
	}
	if !stop() {
		return nil, ctx.Err()
	}
	if errors.Is(err, unix.ETIMEDOUT) || errors.Is(err, unix.EHOSTUNREACH) { // which says nothing of who listens
		conn.Close()
		return nil, err
	}
	if err != nil || wire != h.reply().wire() {
		conn.Close()
		return nil, fmt.Errorf("%v: %w", addr, errStranger)
	}
	return conn, nil
}

// DialControl opens a control connection.
func (e *Endpoint) DialControl(ctx context.Context, peer int) (net.Conn, error) {
	return e.Dial(ctx, Route{Peer: peer, Lane: Control})
}
