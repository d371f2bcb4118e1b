package netprobe

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/wire"
	"github.com/allsum-go/allsum/internal/wire/auth"
)

// A Target is a host's server, at one of its addresses.
type Target struct {
	Job  auth.Key
	Host int
	Addr netip.AddrPort
}

var (
	errWrongHost = errors.New("something else answers there")
	errLost      = errors.New("a packet was lost again and again")
	errSlow      = errors.New("the host does not answer")
)

const (
	// dialAttempts is how many connections must fail for a dial to fail.
	dialAttempts = 3
	// connectTimeout covers a SYN and its first retransmission. The kernel answers
	// those, so a busy host does not need more.
	connectTimeout = 1200 * time.Millisecond
	// sendTimeout is how long a message may fail to leave, as when this host itself drops it.
	sendTimeout = time.Second
	// answerTimeout is for a host whose kernel has the message, and whose process is slow.
	answerTimeout = 10 * time.Second
)

// dial returns an authenticated connection to the host, which is closed when ctx ends.
func (t Target) dial(ctx context.Context, m mode) (*net.TCPConn, error) {
	return t.dialAnd(ctx, m, func(*net.TCPConn) error { return nil })
}

// dialAnd is dial, with a first use of the connection that must succeed too. If that takes
// long or fails, it tries on further connections meanwhile. So packets that are lost by
// chance cause no error, and little delay.
func (t Target) dialAnd(ctx context.Context, m mode, use func(*net.TCPConn) error) (*net.TCPConn, error) {
	attempt := func(ctx context.Context, addr netip.AddrPort) (*net.TCPConn, error) {
		conn, err := dialTCP(ctx, addr)
		if err != nil {
			return nil, err
		}
		keep := context.AfterFunc(ctx, func() { conn.Close() })
		if err = t.authenticate(conn, m); err == nil {
			err = use(conn)
		}
		if !keep() || err != nil {
			conn.Close()
			return nil, errors.Join(err, ctx.Err())
		}
		return conn, nil
	}
	conn, ok, errs := wire.Race(ctx, slices.Repeat([]netip.AddrPort{t.Addr}, dialAttempts), attempt, func(conn *net.TCPConn) { conn.Close() })
	if !ok {
		return nil, errs[0]
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	return conn, nil
}

func dialTCP(ctx context.Context, addr netip.AddrPort) (*net.TCPConn, error) {
	dialer := net.Dialer{Timeout: connectTimeout}
	conn, err := dialer.DialContext(ctx, "tcp", addr.String())
	if timedOut(err) {
		conn, err = dialer.DialContext(ctx, "tcp", addr.String())
	}
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}

func (t Target) authenticate(conn *net.TCPConn, m mode) error {
	err := t.Job.Connect(&lossDetector{conn: conn}, append(hello(t.Job, t.Host), byte(m)))
	if err != nil && !errors.Is(err, errLost) && !errors.Is(err, errSlow) {
		return errWrongHost
	}
	return err
}

func timedOut(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout()
}

// A lossDetector carries requests and their answers. If an answer does not come, it
// tells a lost packet (errLost) from a busy peer (errSlow) by the kernel's
// retransmissions.
type lossDetector struct {
	conn        *net.TCPConn
	retransmits int // before the last request
}

func (d *lossDetector) Write(request []byte) (int, error) {
	d.retransmits = tcpInfoOf(d.conn).retransmits
	return d.conn.Write(request)
}

func (d *lossDetector) Read(answer []byte) (int, error) {
	began := time.Now()
	retransmittedTwice := false
	for {
		_ = d.conn.SetReadDeadline(time.Now().Add(50 * time.Millisecond)) // if it is closed, the read fails
		n, err := d.conn.Read(answer)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
		if time.Since(began) > answerTimeout {
			return 0, errSlow
		}
		info := tcpInfoOf(d.conn)
		stuckHere := info.unsent > 0 && time.Since(began) > sendTimeout
		if stuckHere || retransmittedTwice && info.inFlight > 0 {
			return 0, errLost
		}
		// This counts only in the next turn, so that the last copy has time to arrive.
		retransmittedTwice = info.retransmits-d.retransmits >= 2
	}
}

// ping sends a message that begins with its length, and waits for the answer.
func ping(conn *net.TCPConn, message []byte) error {
	d := lossDetector{conn: conn}
	if _, err := d.Write(message); err != nil {
		return err
	}
	_, err := d.Read(make([]byte, 1))
	return err
}

// A tcpInfo is what the kernel knows of a connection. Only Linux tells; elsewhere
// all is zero.
type tcpInfo struct {
	mss         int // the payload of a full segment
	timestamps  bool
	inFlight    int  // segments
	unsent      int  // bytes
	recovering  bool // from a loss
	retransmits int
	acked       uint64 // bytes
	minRTT      time.Duration

	// Linux counts these from 4.19 on.
	sent       int // bytes, including those sent again
	duplicates int // segments that the peer got twice (DSACK)
}

// headerSize returns the bytes of a packet's IP and TCP headers.
func (info tcpInfo) headerSize(to netip.Addr) int {
	const ipv4, ipv6, tcp, timestampOption = 20, 40, 20, 12
	size := ipv4 + tcp
	if to.Is6() {
		size = ipv6 + tcp
	}
	if info.timestamps {
		size += timestampOption
	}
	return size
}
