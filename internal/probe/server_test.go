package probe

import (
	"io"
	"net"
	"net/netip"
	"runtime"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/allsum-go/allsum/internal/secret"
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
	job := secret.FromToken("token")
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
		{job, 3, server}: Passes, {job, 4, server}: Stranger, {secret.FromToken(""), 3, server}: Stranger, {job, 3, echo}: Stranger, {job, 3, nobody}: Refused,
	} {
		var p Path
		if p.try(t.Context(), target, func() {}); p.Outcome != want {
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
	if f.send(make([]byte, chunk), from, from.Add(200*time.Millisecond)); f.err != nil || f.fed > f.took/2 {
		t.Errorf("got %+v", f)
	}
}
