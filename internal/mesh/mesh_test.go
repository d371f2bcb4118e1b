package mesh

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"testing"
)

func listen(t *testing.T) (*Endpoint, netip.AddrPort) {
	t.Helper()
	e, err := Listen(true, Ports{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(e.Close)
	return e, e.ln.Addr().(*net.TCPAddr).AddrPort()
}

// stranger listens, and treats each connection as talk says.
func stranger(t *testing.T, talk func(net.Conn)) netip.AddrPort {
	t.Helper()
	e, addr := listen(t)
	go func() {
		for {
			conn, err := e.ln.Accept()
			if err != nil {
				return
			}
			talk(conn)
			conn.Close()
		}
	}()
	return addr
}

// impostors returns addresses at which rank 1 of the job with key 1 is not.
func impostors(t *testing.T) []netip.AddrPort {
	otherJob, otherJobAddr := listen(t)
	otherJob.Serve(JobKey{2}, 1, make([][]netip.AddrPort, 3))
	otherRank, otherRankAddr := listen(t)
	otherRank.Serve(JobKey{1}, 2, make([][]netip.AddrPort, 3))
	echo := stranger(t, func(conn net.Conn) { _, _ = io.Copy(conn, conn) })
	return []netip.AddrPort{otherJobAddr, otherRankAddr, echo}
}

func TestDialProvesItsPeer(t *testing.T) {
	peer, addr := listen(t)
	peer.Serve(JobKey{1}, 1, make([][]netip.AddrPort, 3))
	mute := stranger(t, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
	e, _ := listen(t)
	e.Serve(JobKey{1}, 0, [][]netip.AddrPort{1: append(impostors(t), mute, addr)})

	conn, err := e.DialControl(t.Context(), 1)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if got := conn.RemoteAddr().String(); got != addr.String() {
		t.Fatalf("connected to %s, want %v", got, addr)
	}
	a := <-peer.Arrivals()
	defer a.Conn.Close()
	if a.Peer != 0 {
		t.Errorf("the connection arrived as one of rank %d", a.Peer)
	}
}

func TestDialFindsPeerGone(t *testing.T) {
	e, _ := listen(t)
	e.Serve(JobKey{1}, 0, [][]netip.AddrPort{1: impostors(t)})
	if _, err := e.DialControl(t.Context(), 1); !errors.Is(err, ErrGone) {
		t.Errorf("DialControl = %v, want ErrGone", err)
	}
}

func TestMatches(t *testing.T) {
	for filter, want := range map[string][]string{
		"eth": {"eth0", "eth01"}, "=eth0": {"eth0"}, "ib, docker": {"ib0", "docker0"}, "^docker,eth": {"ib0"},
		"^=eth0": {"eth01", "ib0", "docker0"}, ",": nil,
	} {
		got := slices.DeleteFunc([]string{"eth0", "eth01", "ib0", "docker0"}, func(name string) bool { return !Matches(filter, name) })
		if !slices.Equal(got, want) {
			t.Errorf("%q matches %v, want %v", filter, got, want)
		}
	}
}

func FuzzHello(f *testing.F) {
	valid := hello{JobKey{1, 2}, 3, 4, Pair, 1 << 63}.wire()
	f.Add(valid[:])
	f.Add([]byte("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var wire [helloSize]byte
		copy(wire[:], data)
		h, ok := parseHello(wire)
		if wire == valid && !ok || ok && (h.wire() != wire || h.from < 0 || h.to < 0) {
			t.Errorf("%q parses as %+v, %t", wire, h, ok)
		}
	})
}
