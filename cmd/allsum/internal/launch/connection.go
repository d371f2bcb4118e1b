package launch

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/internal/job/env"
	"github.com/allsum-go/allsum/internal/wire"
	"github.com/allsum-go/allsum/internal/wire/auth"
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
	// maxMessage bounds a message, in bytes. The largest holds a rank's last lines.
	maxMessage = 64 << 10
	// handshakeTimeout bounds each step up to the join request.
	handshakeTimeout = 10 * time.Second
)

// A message travels between an agent and the coordinator, with one field set. An
// empty one is a heartbeat. None carries anything to execute.
type message struct {
	// From the coordinator.
	Banner  *banner  `json:"Greeting,omitempty"`
	Notice  string   `json:",omitempty"`
	Start   *start   `json:",omitempty"`
	Stop    *Failure `json:",omitempty"` // end this attempt's ranks
	Verdict *verdict `json:",omitempty"`

	// From an agent.
	Join   *joinRequest `json:",omitempty"`
	Failed *Failure     `json:",omitempty"`
	Done   *done        `json:",omitempty"`
}

// A banner lets an agent recognize the coordinator of its own job.
type banner struct {
	Protocol int
	ID       string // the job's
	Host     string
	Instance string // random; tells two coordinators of one job apart
}

// A joinRequest asks for a place in the job.
type joinRequest struct {
	Host        string
	PID         int    // the launcher's
	Master      bool   // the coordinator runs in this node's agent
	Quiet       bool   // its launcher gets notices through the master
	Via         string // the master's address, as this node knows it
	Node, Nodes int
	Procs       int
	MaxRestarts int
	Timeout     time.Duration // what is left of the node's JoinTimeout
	Problem     *Failure      // why the node cannot start
}

// A start tells a node to start its ranks.
type start struct {
	Attempt, Node   int
	FirstRank, Size int
	MasterAddr      string
}

// A done says that a node has no process left of this attempt.
type done struct {
	FirstExit *Exit // of the rank that failed first on this node, if any
}

// A verdict is the coordinator's last message to a node.
type verdict struct {
	Failure *Failure // nil: the job has succeeded
}

// tokenKey returns the key of ALLSUM_TOKEN, which may be unset on both sides.
func tokenKey() auth.Key { return auth.FromToken(os.Getenv(env.TokenVariable)).Derive("launch") }

// A connection carries messages between an agent and the coordinator.
type connection struct {
	conn    net.Conn
	reader  *wire.Reader[message]
	writer  *wire.Writer[message]
	timeout time.Duration // for each read and write

	closed    chan struct{}
	closeOnce sync.Once
}

func newConnection(conn net.Conn) *connection {
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout))
	return &connection{
		conn: conn, reader: wire.NewReader[message](conn, maxMessage), writer: wire.NewWriter[message](conn),
		timeout: handshakeTimeout, closed: make(chan struct{}),
	}
}

// send is safe from any goroutine. If it fails, the peer's receive does too.
func (c *connection) send(m message) {
	_ = c.conn.SetWriteDeadline(time.Now().Add(c.timeout))
	_ = c.writer.Write(m)
}

// receive returns the next message that is no heartbeat. In its errors, "it" is the peer.
func (c *connection) receive() (message, error) {
	for {
		_ = c.conn.SetReadDeadline(time.Now().Add(c.timeout))
		m, err := c.reader.Read()
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return m, fmt.Errorf("it was silent for %v, so it is frozen or unreachable", c.timeout)
		case errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET):
			return m, errors.New("it closed the connection")
		case err != nil || m != (message{}):
			return m, err
		}
	}
}

// keepAlive sends heartbeats from now on, and expects them.
func (c *connection) keepAlive(silence time.Duration) {
	c.timeout = silence
	go func() {
		heartbeats := time.NewTicker(heartbeatInterval(silence))
		defer heartbeats.Stop()
		for {
			select {
			case <-heartbeats.C:
				c.send(message{})
			case <-c.closed:
				return
			}
		}
	}()
}

// heartbeatInterval is the time between heartbeats to a peer that tolerates this
// much silence.
func heartbeatInterval(silence time.Duration) time.Duration {
	return max(time.Millisecond, min(time.Second, silence/8))
}

func (c *connection) close() {
	c.closeOnce.Do(func() {
		close(c.closed)
		c.conn.Close()
	})
}
