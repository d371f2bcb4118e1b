package netprobe

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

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
	dialer := net.Dialer{Timeout: connectTimeout}
	conn, err := dialer.DialContext(ctx, "tcp", t.Addr.String())
	if timedOut(err) {
		conn, err = dialer.DialContext(ctx, "tcp", t.Addr.String())
	}
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	tcp := conn.(*net.TCPConn)
	err = t.Job.Connect(&lossDetector{conn: tcp}, append(hello(t.Job, t.Host), byte(m)))
	if err == nil {
		return tcp, nil
	}
	conn.Close()
	if !errors.Is(err, errLost) && !errors.Is(err, errSlow) {
		err = errWrongHost
	}
	return nil, errors.Join(err, ctx.Err())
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
		stuckHere := info.unsent && time.Since(began) > sendTimeout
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
	inFlight    int // segments
	unsent      bool
	recovering  bool // from a loss
	retransmits int
	acked       uint64 // bytes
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
