package launch

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/internal/job/env"
	"github.com/allsum-go/allsum/internal/wire/auth"
)

const (
	// knock opens an agent's connection to the master port. No request to the
	// store starts with its first byte.
	knock = "allsum-launch\n"
	// maxMessage bounds a message. The largest holds a rank's last words.
	maxMessage = 64 << 10
	// greetTimeout bounds each step before a node is admitted.
	greetTimeout = 10 * time.Second

	tokenVar = env.TokenVariable
)

// A message travels between an agent and the hub, as a line of JSON with one
// field set. An empty one is a heartbeat. None carries anything to execute.
type message struct {
	// From the hub.
	Greeting *greeting `json:",omitempty"`
	Notice   string    `json:",omitempty"`
	Start    *start    `json:",omitempty"`
	Stop     *Failure  `json:",omitempty"`
	Verdict  *verdict  `json:",omitempty"`

	// From an agent.
	Hello  *joinRequest `json:",omitempty"`
	Failed *Failure     `json:",omitempty"`
	Done   *done        `json:",omitempty"`
}

// A greeting answers the knock, and lets an agent tell its own job's hub.
type greeting struct {
	Protocol  int
	ID, Host  string
	Hub       string // tells two hubs of one job apart
	Challenge string
}

// A joinRequest asks for a place in the job.
type joinRequest struct {
	Proof       []byte // of the token, for the greeting's challenge
	Challenge   string // for the hub, in turn
	Host        string
	PID         int
	Master      bool   // the hub runs in this node's agent
	Quiet       bool   // its launcher hears notices through the master
	Via         string // the master's address, as this node knows it
	Node, Nodes int
	Procs       int
	MaxRestarts int
	Patience    time.Duration // what is left of the node's JoinTimeout
	Problem     *Failure      // why the node cannot start
}

// A start tells a node to start its ranks.
type start struct {
	Proof           []byte // of the token, for the hello's challenge
	Attempt, Node   int
	FirstRank, Size int
	MasterAddr      string
}

// A done says that a node has no process left of this attempt.
type done struct{ FirstExit *Exit }

// A verdict is the hub's last word to a node.
type verdict struct{ Failure *Failure }

// The two ends of a link. Each proves the token for the other's challenge.
const (
	byAgent = "launch agent "
	byHub   = "launch hub "
)

// prove shows knowledge of ALLSUM_TOKEN, which may be unset on both sides.
func prove(by, challenge string) []byte {
	return auth.FromToken(os.Getenv(tokenVar)).Sign(by+challenge, nil)
}

// A connection is a connection between an agent and the hub.
type connection struct {
	conn    net.Conn
	lines   *bufio.Scanner
	timeout time.Duration // for each read and write

	closed    chan struct{}
	closeOnce sync.Once
}

func newConnection(conn net.Conn) *connection {
	l := &connection{conn: conn, lines: bufio.NewScanner(conn), timeout: greetTimeout, closed: make(chan struct{})}
	l.lines.Buffer(nil, maxMessage)
	return l
}

// send is safe from any goroutine. The peer's reader notices if it fails.
func (l *connection) send(m message) {
	data, err := json.Marshal(m)
	if err == nil {
		_ = l.conn.SetWriteDeadline(time.Now().Add(l.timeout))
		_, _ = l.conn.Write(append(data, '\n'))
	}
}

func (l *connection) receive() (m message, err error) {
	line, err := l.line()
	if err == nil {
		err = json.Unmarshal(line, &m)
	}
	return m, err
}

// line's errors are phrases about the peer.
func (l *connection) line() ([]byte, error) {
	_ = l.conn.SetReadDeadline(time.Now().Add(l.timeout))
	if l.lines.Scan() {
		return l.lines.Bytes(), nil
	}
	switch err := l.lines.Err(); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, fmt.Errorf("it was silent for %v, so it is frozen or unreachable", l.timeout)
	case err == nil || errors.Is(err, syscall.ECONNRESET):
		return nil, errors.New("it closed the connection")
	default:
		return nil, err
	}
}

// keepAlive sends heartbeats from now on, and expects them.
func (l *connection) keepAlive(silence time.Duration) {
	l.timeout = silence
	go func() {
		beat := time.NewTicker(heartbeatInterval(silence))
		defer beat.Stop()
		for {
			select {
			case <-beat.C:
				l.send(message{})
			case <-l.closed:
				return
			}
		}
	}()
}

func (l *connection) knock() error {
	_, err := io.WriteString(l.conn, knock)
	return err
}

func (l *connection) close() {
	l.closeOnce.Do(func() {
		close(l.closed)
		l.conn.Close()
	})
}
