package netprobe

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
)

// An Outcome is what came of trying an address.
type Outcome string

// The outcomes.
const (
	Passes   Outcome = ""
	Narrow   Outcome = "narrow" // small packets pass, and large ones vanish
	Refused  Outcome = "refused"
	Dropped  Outcome = "dropped"
	NoRoute  Outcome = "no route" // also a firewall that answers by ICMP
	Stranger Outcome = "stranger" // another host or program answers
	Own      Outcome = "own"      // the address is also, or only, the trying host's
	Untried  Outcome = "untried"  // a host, not the network, had trouble
)

// A Path is one direction from a host to one address of another.
type Path struct {
	To        int
	Addr      netip.Addr
	Interface string  `json:",omitempty"` // by which packets leave
	Outcome   Outcome `json:",omitempty"`
	MTU       int     `json:",omitempty"` // if it is Narrow, the largest packet that the two hosts agree on
	Fits      int     `json:",omitempty"` // and the largest that passes
}

// try fills in a path's Outcome, MTU and Fits. It calls connected once small packets pass.
func (p *Path) try(ctx context.Context, t Target, connected func()) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	conn, err := t.dial(ctx, pings)
	if p.Outcome = outcomeOf(err); err != nil {
		return
	}
	connected()
	state := tcpInfoOf(conn)
	if state.mss == 0 {
		return
	}
	headers := state.headers(t.Addr.Addr())
	step := max(state.mss/32, 64)
	fits, err := findPathMTU(conn, 0, state.mss, step)
	if errors.Is(err, errLost) {
		// A lost segment blocks its connection. On a new one, a chance loss does not come again.
		if conn, err = t.dial(ctx, pings); err == nil {
			fits, err = findPathMTU(conn, fits, min(fits+step, state.mss), 1)
		}
		if conn != nil && errors.Is(err, errLost) {
			p.Outcome, p.MTU, p.Fits = Narrow, state.mss+headers, fits+headers
			return
		}
	}
	if err != nil {
		p.Outcome = Untried
	}
}

func outcomeOf(err error) Outcome {
	switch {
	case err == nil:
		return Passes
	case errors.Is(err, context.Canceled):
		return Untried
	case errors.Is(err, errWrongHost):
		return Stranger
	case errors.Is(err, syscall.ECONNREFUSED):
		return Refused
	case timedOut(err) || errors.Is(err, errLost) || errors.Is(err, syscall.EPERM):
		return Dropped
	case errors.Is(err, syscall.EHOSTUNREACH) || errors.Is(err, syscall.ENETUNREACH) || errors.Is(err, syscall.EACCES):
		return NoRoute
	}
	return Untried
}

// findPathMTU sends ever longer segments, each in one packet, and returns the length
// of the last that arrived.
func findPathMTU(conn *net.TCPConn, fits, most, step int) (int, error) {
	message := make([]byte, max(most, 2))
	for fits < most {
		n := max(min(fits+step, most), 2)
		binary.LittleEndian.PutUint16(message, uint16(n-2))
		if err := exchange(conn, message[:n], make([]byte, 1)); err != nil {
			return fits, err
		}
		fits = n
	}
	return fits, nil
}

var (
	errLost = errors.New("a packet was lost again and again")
	errSlow = errors.New("the host does not answer")
)

// sendTimeout is how long a message may fail to leave, as when this host itself drops it.
const sendTimeout = time.Second

// answerTimeout is for a host whose kernel has the message, and whose process is slow.
const answerTimeout = 10 * time.Second

// exchange sends a message and reads the answer. It tells a loss from a busy
// peer by what the kernel has had to repeat.
func exchange(conn *net.TCPConn, message, answer []byte) error {
	before := tcpInfoOf(conn).retransmits
	if _, err := conn.Write(message); err != nil {
		return err
	}
	repeated := false
	for began := time.Now(); ; {
		_ = conn.SetReadDeadline(time.Now().Add(50 * time.Millisecond)) // if it is closed, the read tells
		n, err := io.ReadFull(conn, answer)
		if answer = answer[n:]; !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		if time.Since(began) > answerTimeout {
			return errSlow
		}
		state := tcpInfoOf(conn)
		if state.inFlight > 0 && repeated || state.unsent && time.Since(began) > sendTimeout {
			return errLost
		}
		repeated = state.retransmits-before >= 2 // the last of which gets one more pause to arrive
	}
}

// A tcpInfo is what the kernel knows of a connection. Where it does not tell, all is zero.
type tcpInfo struct {
	mss         int // payload of a full segment
	timestamps  bool
	inFlight    int // segments
	unsent      bool
	recovering  bool // from a loss
	retransmits int
	acked       uint64 // bytes
}

func (s tcpInfo) headers(to netip.Addr) int {
	n := 20 + 20
	if to.Is6() {
		n += 20
	}
	if s.timestamps {
		n += 12
	}
	return n
}
