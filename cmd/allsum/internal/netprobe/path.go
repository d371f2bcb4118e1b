package netprobe

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// An Outcome is what came of trying an address.
type Outcome string

// The outcomes.
const (
	Passes            Outcome = ""
	LosesLargePackets Outcome = "loses large packets" // small packets pass, and large ones are lost
	Refused           Outcome = "refused"
	Dropped           Outcome = "dropped"
	NoRoute           Outcome = "no route"      // also a firewall that answers by ICMP
	WrongHost         Outcome = "wrong host"    // another host or program answers
	OwnAddress        Outcome = "own address"   // the probing host has that address itself
	NoLocalPort       Outcome = "no local port" // the probing host has used up its ports
	Untried           Outcome = "untried"       // the probe failed because of a host, not of the network
)

// A Path is one direction from a host to one address of another.
type Path struct {
	To        int
	Addr      netip.Addr
	Interface string  `json:",omitempty"` // by which packets leave
	Outcome   Outcome `json:",omitempty"`
	MTU       int     `json:",omitempty"` // if large packets are lost: the largest packet that the two hosts agree on
	PathMTU   int     `json:",omitempty"` // and the largest that passes

	// These are set only if the path connects.
	Ahead        time.Duration `json:",omitempty"` // how far the other host's clock is at least ahead; negative if it is behind
	SeenAs       netip.Addr    `json:",omitzero"`  // the sender's address as it arrives, if that is translated
	AtKernelPort Outcome       `json:",omitempty"` // the outcome at a port that the kernel picked, if allsum keeps to a range
}

// Connects reports whether at least small packets pass.
func (p Path) Connects() bool { return p.Outcome == Passes || p.Outcome == LosesLargePackets }

// Tried reports whether the outcome says something of the network.
func (p Path) Tried() bool { return p.Outcome != Untried && p.Outcome != NoLocalPort }

// try fills in a path's outcome, and its packet sizes if large packets are lost. It
// calls connected once small packets pass.
func (p *Path) try(ctx context.Context, t Target, connected func()) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	conn, err := p.connect(ctx, t)
	p.Outcome = outcomeOf(err)
	if err != nil {
		return
	}
	connected()
	info := tcpInfoOf(conn)
	if info.mss == 0 {
		return
	}
	step := max(info.mss/32, 64)
	fits, err := findPathMTU(conn, 0, info.mss, step)
	if errors.Is(err, errLost) {
		err = sendFullSegment(ctx, t, info.mss) // which passes if the loss was by chance
	}
	if errors.Is(err, errLost) {
		// A lost segment blocks its connection. Search on, byte by byte, on a new one.
		if conn, err = p.connect(ctx, t); err == nil {
			fits, err = findPathMTU(conn, fits, min(fits+step, info.mss), 1)
		}
		if conn != nil && errors.Is(err, errLost) {
			headers := info.headerSize(t.Addr.Addr())
			p.Outcome = LosesLargePackets
			p.MTU = info.mss + headers
			p.PathMTU = fits + headers
			return
		}
	}
	if err != nil {
		p.Outcome = Untried
	}
}

// sendFullSegment fails only if a segment of that size arrives on none of several new connections.
func sendFullSegment(ctx context.Context, t Target, mss int) error {
	_, err := t.dialAnd(ctx, pings, func(conn *net.TCPConn) error {
		if _, err := readGreeting(conn); err != nil {
			return err
		}
		_, err := findPathMTU(conn, 0, mss, mss)
		return err
	})
	return err
}

// connect opens a connection for pings, which is closed when ctx ends.
func (p *Path) connect(ctx context.Context, t Target) (*net.TCPConn, error) {
	began := now()
	var mu sync.Mutex // the attempts overlap
	return t.dialAnd(ctx, pings, func(conn *net.TCPConn) error {
		g, err := readGreeting(conn)
		if err == nil {
			mu.Lock()
			defer mu.Unlock()
			p.noteGreeting(g, conn.LocalAddr(), began)
		}
		return err
	})
}

// outcomeAt only connects to a target, and returns the outcome.
func outcomeAt(ctx context.Context, t Target) Outcome {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	_, err := t.dial(ctx, pings)
	return outcomeOf(err)
}

func outcomeOf(err error) Outcome {
	switch {
	case err == nil:
		return Passes
	case errors.Is(err, context.Canceled):
		return Untried
	case errors.Is(mesh.ExplainDialError(err), mesh.ErrNoLocalPort):
		return NoLocalPort
	case errors.Is(err, errWrongHost):
		return WrongHost
	case errors.Is(err, syscall.ECONNREFUSED):
		return Refused
	case timedOut(err) || errors.Is(err, errLost) || errors.Is(err, syscall.EPERM):
		return Dropped
	case errors.Is(err, syscall.EHOSTUNREACH) || errors.Is(err, syscall.ENETUNREACH) || errors.Is(err, syscall.EACCES):
		return NoRoute
	case errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EADDRNOTAVAIL): // a blackhole route, or no address to send from
		return NoRoute
	}
	return Untried
}

// findPathMTU sends ever longer segments, each in one packet, starting above a length
// that is known to fit. It returns the payload of the last that arrived.
func findPathMTU(conn *net.TCPConn, fits, most, step int) (int, error) {
	message := make([]byte, max(most, 2))
	for fits < most {
		n := max(min(fits+step, most), 2)
		binary.LittleEndian.PutUint16(message, uint16(n-2))
		if err := ping(conn, message[:n]); err != nil {
			return fits, err
		}
		fits = n
	}
	return fits, nil
}
