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

	"github.com/allsum-go/allsum/internal/wire/auth"
)

// ErrGone says that at none of a rank's addresses does that rank listen.
var ErrGone = errors.New("nothing answers as that rank")

// headStart is how long an address is tried before the next joins the race.
const headStart = 250 * time.Millisecond

// controlSegment keeps control packets so small that they pass where a wrong
// MTU drops the data's.
const controlSegment = 536

type attempt struct {
	addr  netip.AddrPort
	conn  net.Conn
	proof []byte // finishes the handshake
	err   error
}

// Dial connects to a peer at the first of its addresses that answers as that
// peer. Where packets are dropped it waits until ctx ends.
func (e *Endpoint) Dial(ctx context.Context, route Route) (net.Conn, error) {
	addrs := e.addresses(route.Peer)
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
			go func() { results <- e.try(race, addr, route) }()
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
		return nil, e.DescriptorError()
	case gone:
		return nil, fmt.Errorf("%w (%s)", ErrGone, strings.Join(failures, "; "))
	}
	return nil, errors.New(strings.Join(failures, "; "))
}

func (e *Endpoint) addresses(peer int) []netip.AddrPort {
	e.mu.Lock()
	defer e.mu.Unlock()
	if addr, ok := e.proved[peer]; ok {
		return []netip.AddrPort{addr}
	}
	return e.locate(peer)
}

func (e *Endpoint) confirm(winner attempt, peer int) (net.Conn, error) {
	if _, err := winner.conn.Write(winner.proof); err != nil {
		winner.conn.Close()
		return nil, fmt.Errorf("%w (%w)", ErrGone, err)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.proved[peer] = winner.addr
	return winner.conn, nil
}

var errStranger = errors.New("something else listens there")

// knocks is how often an address is tried that hangs up unanswered, as a rank
// does whose lobby is full.
const knocks = 3

func (e *Endpoint) try(ctx context.Context, addr netip.AddrPort, route Route) attempt {
	a := attempt{addr: addr}
	for range knocks {
		if a.conn, a.err = connect(ctx, addr, route.Channel); a.err != nil {
			return a
		}
		if a.proof, a.err = e.greet(ctx, a.conn, route); a.err == nil {
			return a
		}
		a.conn.Close()
		if ctx.Err() != nil || errors.Is(a.err, unix.ETIMEDOUT) || errors.Is(a.err, unix.EHOSTUNREACH) {
			return a // which says nothing of who listens
		}
		if errors.Is(a.err, auth.ErrWrongKey) {
			break
		}
	}
	return attempt{err: fmt.Errorf("%v: %w", addr, errStranger)}
}

func connect(ctx context.Context, addr netip.AddrPort, lane Channel) (net.Conn, error) {
	var dialer net.Dialer
	if lane == Control || lane == observer {
		dialer.Control = func(_, _ string, raw syscall.RawConn) error {
			return raw.Control(func(fd uintptr) {
				_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG, controlSegment) // a help, not a need
			})
		}
	}
	return dialer.DialContext(ctx, "tcp", addr.String())
}

// greet has the listener prove that it is the peer, and returns this rank's own proof.
func (e *Endpoint) greet(ctx context.Context, conn net.Conn, route Route) ([]byte, error) {
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	wire := hello{e.key.ID(), e.rank, route.Peer, route.Channel, route.Group}.wire()
	knock := e.key.Knock(wire[:])
	var answer [auth.AnswerSize]byte
	_, err := conn.Write(knock.Opening())
	if err == nil {
		_, err = io.ReadFull(conn, answer[:])
	}
	if !stop() {
		return nil, ctx.Err()
	} else if err != nil {
		return nil, err
	}
	return knock.Finish(answer)
}

// DialControl opens a control connection.
func (e *Endpoint) DialControl(ctx context.Context, peer int) (net.Conn, error) {
	return e.Dial(ctx, Route{Peer: peer, Channel: Control})
}
