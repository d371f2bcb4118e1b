package mesh

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"

	"github.com/allsum-go/allsum/internal/wire/auth"
)

// An observer, such as allsum status, has the job's key but is not a rank. After the
// handshake the rank writes one answer, reads nothing, and closes the connection. So
// an observer never reaches the monitor or a group.

// maxAnswer bounds what an observer reads from one rank.
const maxAnswer = 4 << 20

// OnObserve sets the function whose result observers get. It is called for one observer
// at a time. Until it is set, they get an empty answer.
func (e *Endpoint) OnObserve(describe func() []byte) {
	e.observerMu.Lock()
	defer e.observerMu.Unlock()
	e.describe = describe
}

func (e *Endpoint) answerObserver(ctx context.Context, conn net.Conn) {
	var text []byte
	e.observerMu.Lock()
	if e.describe != nil {
		text = e.describe()
	}
	e.observerMu.Unlock()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_, _ = conn.Write(text) // an observer's error must not affect the job
}

// Observe returns the answer of a rank that may be at addrs. The errors are
// those of [Endpoint.Dial].
func Observe(ctx context.Context, key auth.Key, rank int, addrs []netip.AddrPort) ([]byte, error) {
	e := &Endpoint{
		key: key, size: 1, locate: func(int) []netip.AddrPort { return addrs },
		knownAddrs: map[int]netip.AddrPort{}, dialed: map[int]bool{},
	}
	conn, err := e.Dial(ctx, Route{Peer: rank, Channel: observer})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	text, err := io.ReadAll(io.LimitReader(conn, maxAnswer+1))
	if len(text) > maxAnswer {
		return nil, fmt.Errorf("its answer is longer than %d bytes", maxAnswer)
	}
	return text, err
}
