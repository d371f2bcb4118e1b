package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/hook"
	"github.com/allsum-go/allsum/internal/awake"
	"github.com/allsum-go/allsum/internal/job/env"
	"github.com/allsum-go/allsum/internal/wire"
	"github.com/allsum-go/allsum/internal/wire/auth"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// A connection between an agent and the coordinator begins like this:
//
//	agent:       magic
//	coordinator: banner
//	both:        the handshake of package auth, which proves the token each way
//	agent:       join request
//
// The first two are the same in every version of the protocol, so that an agent can
// name a coordinator of another version. Neither side sends ahead before the join request.

const (
	// magic opens an agent's connection. No request to the store starts with its first byte.
	magic = "allsum-launch\n"
	// maxMessage bounds a message, in bytes. The largest holds the calls of a node's ranks.
	maxMessage = 64 << 20
	// handshakeTimeout bounds each step up to the join request.
	handshakeTimeout = 10 * time.Second
	dialTimeout      = 3 * time.Second
)

// A message travels between an agent and the coordinator, with one field set. An
// empty one is a heartbeat. None carries anything to execute.
type message struct {
	// From the coordinator.
	Banner  *banner       `json:"Greeting,omitempty"`
	Notice  string        `json:",omitempty"`
	Start   *start        `json:",omitempty"`
	Stop    *Failure      `json:",omitempty"` // end this attempt's ranks
	Verdict *verdict      `json:",omitempty"`
	History *History      `json:",omitempty"` // to the master, whenever it changes
	Look    *hook.Request `json:",omitempty"`
	Job     *RunningJob   `json:",omitempty"` // the answer to Observe

	// From an agent.
	Join   *joinRequest `json:",omitempty"`
	Failed *Failure     `json:",omitempty"`
	Done   *done        `json:",omitempty"`
	Reply  *hook.Reply  `json:",omitempty"` // the answer to Look

	// In both directions.
	Signal syscall.Signal `json:",omitempty"` // a user signal

	// From allsum status, in place of Join.
	Observe bool `json:",omitempty"`
}

// A banner lets an agent recognize the coordinator of its own job.
type banner struct {
	Protocol  int
	ID        string // the job's
	Host      string
	Instance  string        // random, to tell two coordinators of one job apart
	Advertise string        `json:",omitempty"` // the job's
	Silence   time.Duration `json:",omitempty"` // in an elastic job, what all nodes must use
}

// A joinRequest asks for a place in the job.
type joinRequest struct {
	Host           string
	PID            int    // the launcher's
	Master         bool   // the coordinator runs in this node's agent
	Quiet          bool   // its launcher gets notices through the master
	Via            string // the master's address, for this node's ranks
	Indirect       bool   // Via is loopback, or on the master an address that it does not have
	Node, Nodes    int
	MinNodes       int
	Procs          int
	Preflight      Preflight
	PreflightProcs int
	Excluded       bool // by its own Job.Exclude
	MaxRestarts    int
	Timeout        time.Duration // what is left of the node's JoinTimeout
	Problem        *Failure      // why the node cannot start
}

// A start tells a node to start its ranks.
type start struct {
	attemptInfo
	Node, Nodes int
	FirstRank   int
	MasterAddr  string
	Preflight   bool // the ranks are those of the check
}

// attemptInfo is what all nodes of an attempt share.
type attemptInfo struct {
	Attempt  int // from 0
	Restarts int // those that failures have caused
	Size     int
}

// A done says that a node has no process left of this attempt.
type done struct {
	FirstExit *Exit            // of the rank that failed first on this node, if any
	Reply     *hook.Reply      // from the last look at its ranks, if it took one
	Preflight *preflightResult // if one of its ranks has printed the check's report
}

// A verdict is the coordinator's last message to a node.
type verdict struct {
	Failure *Failure      // nil: the job has succeeded
	Watched *watch.Result // nil if no attempt has ended
	Last    attemptInfo   // of the last attempt; zero if there was none
	// Dismissed says that the failure is only this node's, and that the job goes on without it.
	Dismissed bool
}

// ownToken returns ALLSUM_TOKEN, which may be unset on both sides.
func ownToken() string { return os.Getenv(env.TokenVariable) }

func tokenKey(token string) auth.Key { return auth.FromToken(token).Derive("launch") }

// A connection carries messages between an agent and the coordinator.
type connection struct {
	conn    net.Conn
	reader  *wire.Reader[message]
	writer  *wire.Writer[message]
	silence time.Duration // that the peer is allowed; zero before keepAlive
}

func newConnection(conn net.Conn) *connection {
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout))
	return &connection{conn: conn, reader: wire.NewReader[message](conn, maxMessage), writer: wire.NewWriter[message](conn)}
}

// limit bounds a read or a write, until stop is called. After keepAlive, a time in which
// this process was suspended does not count, since its peer probably was too.
func (c *connection) limit(setDeadline func(time.Time) error) (stop func()) {
	if c.silence == 0 {
		_ = setDeadline(time.Now().Add(handshakeTimeout))
		return func() {}
	}
	_ = setDeadline(time.Time{})
	return awake.AfterFunc(c.silence, func() { _ = setDeadline(time.Now()) })
}

func (c *connection) write(m message) error {
	defer c.limit(c.conn.SetWriteDeadline)()
	return c.writer.Write(m)
}

func (c *connection) read() (message, error) {
	defer c.limit(c.conn.SetReadDeadline)()
	return c.reader.Read()
}

// send is safe from any goroutine. If it fails, the peer's receive does too.
func (c *connection) send(m message) { _ = c.write(m) }

// receive returns the next message that is no heartbeat. In its errors, "it" is the peer.
func (c *connection) receive() (message, error) {
	for {
		m, err := c.read()
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return m, silentFor(cmp.Or(c.silence, handshakeTimeout))
		case errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET):
			return m, errClosed
		case err != nil || m != (message{}):
			return m, err
		}
	}
}

func silentFor(d time.Duration) error {
	return fmt.Errorf("it was silent for %v, so it is frozen or unreachable", d)
}

// keepAlive expects heartbeats from now on, and sends them until one cannot be written.
func (c *connection) keepAlive(silence time.Duration) {
	c.silence = silence
	time.AfterFunc(heartbeatInterval(silence), c.heartbeat)
}

func (c *connection) heartbeat() {
	if c.write(message{}) == nil {
		time.AfterFunc(heartbeatInterval(c.silence), c.heartbeat)
	}
}

// heartbeatInterval suits a peer that tolerates this much silence.
func heartbeatInterval(silence time.Duration) time.Duration {
	return max(time.Millisecond, min(time.Second, silence/8))
}

// ownLinkDown blames this node for a connection that has failed, if its interface is
// down. Otherwise it returns nil.
func (c *connection) ownLinkDown(node int, host string) *Failure {
	name := mesh.DownInterface(c.conn)
	if name == "" {
		return nil
	}
	return nodeLost(node, host, "its interface "+name+" is down")
}

// closedWhileFrozen reports whether the peer has closed the connection, and this process has just been
// suspended for about as long as the peer tolerates.
func (c *connection) closedWhileFrozen(err error) bool {
	window := 2 * c.silence
	frozen := window - awake.Since(time.Now().Add(-window))
	return errors.Is(err, errClosed) && frozen > c.silence*3/4
}

func (c *connection) close() { c.conn.Close() }

var (
	errClosed     = errors.New("it closed the connection")
	errNoAnswer   = errors.New("does not answer: the host is down, or a firewall drops packets")
	errNoListener = errors.New("nothing listens")
	errUnresolved = errors.New("does not resolve")
	errOtherJob   = errors.New("give each job its own port, and all nodes of one job the same --rdzv-id")
)

// A coordinatorConn is an agent's connection to the coordinator of its own job.
type coordinatorConn struct {
	*connection
	banner
	via string // the address that answered

	inbox   chan message // closed when the connection fails
	readErr error        // set before that
}

// dialAny is dialCoordinator for a master that may be at any of several addresses.
func dialAny(ctx context.Context, hosts []string, port int, id string) (*coordinatorConn, error) {
	dial := func(ctx context.Context, host string) (*coordinatorConn, error) {
		return dialCoordinator(ctx, host, port, id)
	}
	conn, ok, errs := wire.Race(ctx, hosts, dial, (*coordinatorConn).close)
	if !ok {
		return nil, errors.Join(errs...)
	}
	return conn, nil
}

// dialCoordinator connects, and makes sure that the coordinator of the job with that id
// answers, or without an id that of any job. Neither side has proved the token yet.
func dialCoordinator(ctx context.Context, host string, port int, id string) (*coordinatorConn, error) {
	addr := net.JoinHostPort(host, strconv.Itoa(port))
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
	case id != "" && b.ID != id:
		err = fmt.Errorf("%s belongs to job %q, and this is job %q: %w", addr, b.ID, id, errOtherJob)
	default:
		return &coordinatorConn{connection: conn, banner: *b, via: host}, nil
	}
	conn.close()
	return nil, err
}

func explainDial(addr string, err error) error {
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return fmt.Errorf("the name in %s %w", addr, errUnresolved)
	}
	if errors.Is(err, syscall.ECONNREFUSED) {
		return fmt.Errorf("%w at %s", errNoListener, addr)
	}
	if e, ok := errors.AsType[net.Error](err); ok && e.Timeout() {
		return fmt.Errorf("%s %w", addr, errNoAnswer)
	}
	return err
}

// authenticate has both sides prove the token, and closes the connection if they do
// not. The error wraps auth.ErrWrongKey if the tokens differ.
func (c *coordinatorConn) authenticate(ctx context.Context, token string) error {
	stopClosing := context.AfterFunc(ctx, c.close)
	err := tokenKey(token).Connect(c.conn, nil)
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
	c.keepAlive(cmp.Or(c.Silence, silence))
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
