package mesh

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"

	"github.com/allsum-go/allsum/internal/wire/auth"
)

// An observer is no rank. Its connection carries one answer, from the rank, and
// never reaches the roster or a group; nothing is read from it after the handshake.

// maxAnswer bounds what an observer reads from one rank.
const maxAnswer = 4 << 20

// OnObserve has observers told what describe returns, one at a time. Until then
// they get an empty answer.
func (e *Endpoint) OnObserve(describe func() []byte) {
	e.describing.Lock()
	defer e.describing.Unlock()
	e.describe = describe
}

func (e *Endpoint) answer(ctx context.Context, conn net.Conn) {
	var text []byte
	e.describing.Lock()
	if e.describe != nil {
		text = e.describe()
	}
	e.describing.Unlock()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_, _ = conn.Write(text) // an observer's trouble is not the job's
}

// Observe returns the answer of a rank that may be at addrs. The errors are
// those of [Endpoint.Dial].
func Observe(ctx context.Context, key auth.Key, rank int, addrs []netip.AddrPort) ([]byte, error) {
	e := &Endpoint{key: key, size: 1, locate: func(int) []netip.AddrPort { return addrs }, proved: map[int]netip.AddrPort{}}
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
