package launch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"syscall"
	"time"
)

const dialTimeout = 3 * time.Second

var errNoAnswer = errors.New("does not answer: the host is down, or a firewall drops packets")

// A coordinatorConn is an agent's connection to the coordinator of its own job.
type coordinatorConn struct {
	*connection
	banner
	via string // the address that answered

	inbox   chan message // closed when the connection fails
	readErr error        // set before that
}

// dialCoordinator connects, and makes sure that the coordinator of this job answers.
// Neither side has proved the token yet.
func dialCoordinator(ctx context.Context, host string, job Job) (*coordinatorConn, error) {
	addr := net.JoinHostPort(host, strconv.Itoa(job.MasterPort))
	netConn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, explainDial(addr, err)
	}
	conn := newConnection(netConn)
	stopClosing := context.AfterFunc(ctx, conn.close)
	_, _ = io.WriteString(netConn, magic) // if that fails, no banner comes
	m, _ := conn.receive()
	stillOpen := stopClosing()
	switch b := m.Banner; {
	case b == nil || !stillOpen:
		err = fmt.Errorf("what listens at %s is not allsum's launcher (every node must use it)", addr)
	case b.Protocol != protocol:
		err = fmt.Errorf("the allsum at %s speaks launch protocol %d, and this one %d", addr, b.Protocol, protocol)
	case b.ID != job.ID:
		err = fmt.Errorf("%s belongs to job %q, and this is job %q", addr, b.ID, job.ID)
	default:
		return &coordinatorConn{connection: conn, banner: *b, via: host}, nil
	}
	conn.close()
	return nil, err
}

func explainDial(addr string, err error) error {
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return fmt.Errorf("the name in %s does not resolve", addr)
	}
	if errors.Is(err, syscall.ECONNREFUSED) {
		return fmt.Errorf("nothing listens at %s", addr)
	}
	if e, ok := errors.AsType[net.Error](err); ok && e.Timeout() {
		return fmt.Errorf("%s %w", addr, errNoAnswer)
	}
	return err
}

// authenticate has both sides prove the token, and closes the connection if they do
// not. The error wraps auth.ErrWrongKey if the tokens differ.
func (c *coordinatorConn) authenticate(ctx context.Context) error {
	stopClosing := context.AfterFunc(ctx, c.close)
	err := tokenKey().Connect(c.conn, nil)
	if stillOpen := stopClosing(); !stillOpen {
		err = ctx.Err()
	}
	if err != nil {
		c.close()
		return fmt.Errorf("the handshake with %s failed: %w", c.conn.RemoteAddr(), err)
	}
	return nil
}

// join asks for a place in the job. The coordinator's messages then arrive in inbox.
func (c *coordinatorConn) join(r *joinRequest, silence time.Duration) {
	c.send(message{Join: r})
	c.keepAlive(silence)
	c.inbox = make(chan message, 16)
	go func() {
		defer close(c.inbox)
		for {
			m, err := c.receive()
			if err != nil {
				c.readErr = err
				return
			}
			c.inbox <- m
		}
	}()
}
