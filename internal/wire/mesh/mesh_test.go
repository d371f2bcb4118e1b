package mesh

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allsum-go/allsum/internal/wire/auth"
)

var key = auth.FromToken("token")

func at(addrs ...netip.AddrPort) Locator { return func(int) []netip.AddrPort { return addrs } }

func listen(t *testing.T) (*Endpoint, netip.AddrPort) {
	t.Helper()
	e, err := Listen(true, Ports{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(e.Close)
	return e, e.ln.Addr().(*net.TCPAddr).AddrPort()
}

// otherService stands for a program that is no rank. It passes each connection to talk.
func otherService(t *testing.T, talk func(net.Conn)) netip.AddrPort {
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

// wrongListeners returns addresses at which something other than rank 1 of the job listens.
func wrongListeners(t *testing.T) []netip.AddrPort {
	otherJob, otherJobAddr := listen(t)
	otherJob.Serve(auth.FromToken("other"), 1, 3, nil)
	otherRank, otherRankAddr := listen(t)
	otherRank.Serve(key, 2, 3, nil)
	echo := otherService(t, func(conn net.Conn) { _, _ = io.Copy(conn, conn) })
	return []netip.AddrPort{otherJobAddr, otherRankAddr, echo}
}

func TestDialProvesItsPeer(t *testing.T) {
	peer, addr := listen(t)
	peer.Serve(key, 1, 3, nil)
	silent := otherService(t, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
	e, _ := listen(t)
	e.Serve(key, 0, 3, at(append(wrongListeners(t), silent, addr)...))

	conn, err := e.DialControl(t.Context(), 1)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if got := conn.RemoteAddr().String(); got != addr.String() {
		t.Fatalf("connected to %s, want %v", got, addr)
	}
	a := <-peer.Accepted()
	defer a.Conn.Close()
	if a.Peer != 0 {
		t.Errorf("the connection arrived as one of rank %d", a.Peer)
	}
}

func TestDialFindsPeerGone(t *testing.T) {
	e, _ := listen(t)
	e.Serve(key, 0, 3, at(wrongListeners(t)...))
	if _, err := e.DialControl(t.Context(), 1); !errors.Is(err, ErrGone) {
		t.Errorf("DialControl = %v, want ErrGone", err)
	}
}

// Whoever has overheard a hello knows all but the key.
func TestHelloAloneOpensNothing(t *testing.T) {
	e, addr := listen(t)
	e.Serve(key, 1, 3, nil)
	e.OnObserve(func() []byte { return []byte("status") })
	for channel := range observer + 1 {
		conn, err := net.Dial("tcp", addr.String())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		message := hello{key.ID(), 0, 1, channel, 0}.encode()
		const challengeSize = auth.AnswerSize - auth.ProofSize
		if _, err := conn.Write(append(message[:], make([]byte, challengeSize+auth.ProofSize)...)); err != nil {
			t.Fatal(err)
		}
		_ = conn.SetReadDeadline(time.Now().Add(30 * time.Second))
		if got, err := io.ReadAll(conn); err != nil || len(got) != auth.AnswerSize {
			t.Errorf("channel %d: read %q, %v; want only the challenge, and the end", channel, got, err)
		}
	}
}

func TestDialRetriesWhenAPendingConnectionIsDropped(t *testing.T) {
	peer, addr := listen(t)
	go func() {
		if conn, err := peer.ln.Accept(); err == nil {
			conn.Close()
			peer.Serve(key, 1, 3, nil)
		}
	}()
	e, _ := listen(t)
	e.Serve(key, 0, 3, at(addr))
	conn, err := e.Dial(t.Context(), Route{Peer: 1, Channel: PointToPoint})
	if err != nil {
		t.Fatal(err)
	}
	conn.Close()
}

func TestMatches(t *testing.T) {
	for filter, want := range map[string][]string{
		"eth": {"eth0", "eth01"}, "=eth0": {"eth0"}, "ib, docker": {"ib0", "docker0"}, "^docker,eth": {"ib0"},
		"^=eth0": {"eth01", "ib0", "docker0"}, ",": nil,
	} {
		got := slices.DeleteFunc([]string{"eth0", "eth01", "ib0", "docker0"}, func(name string) bool { return !MatchInterface(filter, name) })
		if !slices.Equal(got, want) {
			t.Errorf("%q matches %v, want %v", filter, got, want)
		}
	}
}

func FuzzHello(f *testing.F) {
	valid := hello{key.ID(), 3, 4, PointToPoint, 1 << 63}.encode()
	f.Add(valid[:])
	f.Add([]byte("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var message [helloSize]byte
		copy(message[:], data)
		h, ok := parseHello(message)
		if message == valid && !ok || ok && (h.encode() != message || h.from < 0 || h.to < 0) {
			t.Errorf("%q parses as %+v, %t", message, h, ok)
		}
	})
}

func TestFixForPortsNeverAdvisesTheRangeThatIsSet(t *testing.T) {
	for kernel, want := range map[Ports]string{{40000, 40001}: "'32768 60999'", {32768, 60999}: "ip_local_reserved_ports", {1024, 65535}: "ip_local_reserved_ports"} {
		if got := MorePorts(kernel); !strings.Contains(got, want) {
			t.Errorf("for %v, got %q", kernel, got)
		}
	}
}

func TestErrorForAnInterfaceHasNoHostName(t *testing.T) {
	if _, err := LocalAddrs("absent0"); err == nil || !strings.Contains(err.Error(), "; the host has ") {
		t.Errorf("got %v", err)
	}
}
