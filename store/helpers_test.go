package store

import (
	"context"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
)

// testTimeout bounds what should take milliseconds.
const testTimeout = time.Minute

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func loopback(t testing.TB) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func newServer(t testing.TB) *Server {
	t.Helper()
	s, err := Listen("127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func dial(t testing.TB, addr string) *Client {
	t.Helper()
	c, err := Dial(t.Context(), addr)
	check(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

// within returns a context that ends after d.
func within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t testing.TB, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("got error %v, want one that wraps %q", err, target)
		}
	}
}

// expect returns a function that checks the results of a call.
func expect[T any](t testing.TB, want T) func(T, error) {
	return func(got T, err error) {
		t.Helper()
		check(t, err)
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatalf("(-want +got):\n%s", diff)
		}
	}
}

// background runs f, and returns a function that waits for its error.
func background(f func() error) func() error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return func() error { return <-done }
}

// awaitTable waits until the server's table meets a condition.
func awaitTable(t testing.TB, s *Server, met func(*table) bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		s.mu.Lock()
		ok := met(s.table)
		s.mu.Unlock()
		if ok {
			return
		}
	}
	t.Fatal("the server did not reach the expected state")
}

func unhex(t testing.TB, s string) []byte {
	t.Helper()
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	check(t, err)
	return b
}

const validateHex = "00 cef7853c "

// A peer is one end of a connection that a test drives byte by byte.
type peer struct {
	net.Conn
	t testing.TB
}

func connect(t testing.TB, s *Server) peer {
	t.Helper()
	conn, err := net.Dial("tcp", s.Addr().String())
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(testTimeout)))
	return peer{conn, t}
}

func (p peer) send(hexBytes string) {
	p.t.Helper()
	_, err := p.Write(unhex(p.t, hexBytes))
	check(p.t, err)
}

func (p peer) receive(hexBytes string) {
	p.t.Helper()
	want := unhex(p.t, hexBytes)
	got := make([]byte, len(want))
	_, err := io.ReadFull(p, got)
	expect(p.t, want)(got, err)
}

func (p peer) receiveEnd() {
	p.t.Helper()
	rest, err := io.ReadAll(p)
	if e, ok := errors.AsType[net.Error](err); len(rest) > 0 || ok && e.Timeout() {
		p.t.Fatalf("got %x, %v; want the connection closed", rest, err)
	}
}
