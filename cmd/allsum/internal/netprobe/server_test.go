package netprobe

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/allsum-go/allsum/internal/wire/auth"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func listen(t *testing.T) (net.Listener, netip.AddrPort) {
	t.Helper()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ln.Close() })
	return ln, netip.MustParseAddrPort(ln.Addr().String())
}

func TestOnlyTheHostItselfPasses(t *testing.T) {
	job := auth.FromToken("token")
	ln, server := listen(t)
	defer Serve(ln, job, 3).Close()
	ln, echo := listen(t)
	go func() {
		if conn, err := ln.Accept(); err == nil {
			_, _ = io.Copy(conn, conn)
			conn.Close()
		}
	}()
	gone, nobody := listen(t)
	gone.Close()
	for target, want := range map[Target]Outcome{
		{job, 3, server}: Passes, {job, 4, server}: WrongHost, {auth.FromToken(""), 3, server}: WrongHost, {job, 3, echo}: WrongHost, {job, 3, nobody}: Refused,
	} {
		var p Path
		p.try(t.Context(), target, func() {})
		if p.Outcome != want {
			t.Errorf("%v: got %q, want %q", target, p.Outcome, want)
		}
	}
	if s, err := Measure(t.Context(), Target{job, 3, server}, 300*time.Millisecond); err != nil || s.RTT <= 0 || s.Gbit <= 0 && !s.CPUBound {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestReceiverThatDoesNotReadIsNoSlowLink(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs Linux, for the state of a connection")
	}
	_, addr := listen(t) // whose kernel accepts, and takes a window's worth
	conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(addr))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	f, from := flow{conn: conn}, time.Now().Add(300*time.Millisecond)
	f.send(make([]byte, chunk), from, from.Add(200*time.Millisecond))
	if f.err != nil || f.busy > f.took/2 {
		t.Errorf("got %+v", f)
	}
}

// A scriptedConn reads from a script, and counts the bytes written to it.
type scriptedConn struct {
	net.Conn
	script  io.Reader
	written int
}

func (c *scriptedConn) Read(p []byte) (int, error) { return c.script.Read(p) }
func (c *scriptedConn) Write(p []byte) (int, error) {
	c.written += len(p)
	return len(p), nil
}
func (*scriptedConn) Close() error                { return nil }
func (*scriptedConn) SetDeadline(time.Time) error { return nil }

// Without the key, nobody gets more than the answer to a challenge.
func FuzzClientWithoutTheKey(f *testing.F) {
	job := auth.FromToken("token")
	s := &Server{job: job, hello: hello(job, 3)}
	f.Add([]byte("GET / HTTP/1.1\r\n\r\n"))
	for _, p := range []mode{pings, stream, 255} {
		f.Add(slices.Concat(s.hello, []byte{byte(p)}, make([]byte, 64)))
	}
	f.Fuzz(func(t *testing.T, script []byte) {
		conn := &scriptedConn{script: bytes.NewReader(script)}
		s.answer(t.Context(), conn, func() bool { return true })
		if conn.written > auth.AnswerSize || conn.written > 0 && !bytes.HasPrefix(script, s.hello) {
			t.Errorf("it was sent %d bytes", conn.written)
		}
	})
}

func FuzzPings(f *testing.F) {
	f.Add([]byte("\x00\x00\x02\x00ab\xff\xffc"))
	f.Fuzz(func(t *testing.T, script []byte) {
		whole := 0
		for rest := script; len(rest) >= 2 && len(rest) >= 2+int(binary.LittleEndian.Uint16(rest)); whole++ {
			rest = rest[2+int(binary.LittleEndian.Uint16(rest)):]
		}
		conn := &scriptedConn{script: bytes.NewReader(script)}
		answerPings(conn)
		if conn.written != whole {
			t.Errorf("%d answers to %d pings", conn.written, whole)
		}
	})
}
