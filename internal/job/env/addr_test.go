package env

import (
	"errors"
	"net"
	"strings"
	"testing"
)

var goodAddrs = []struct{ host, port, want string }{
	{"", "", "127.0.0.1:29500"},
	{"a", "", "a:29500"},
	{"", "1234", "127.0.0.1:1234"},
	{":1234", "", "127.0.0.1:1234"},
	{" node_1.example. ", " 065535\n", "node_1.example.:65535"},
	{"a:1234", "", "a:1234"},
	{"a:1234", "1234", "a:1234"},
	{"tcp://a:1234", "", "a:1234"},
	{"TCP://a/", "1", "a:1"},
	{"a", "tcp://10.77.0.1:1234", "a:1234"},
	{"a", ":1234", "a:1234"},
	{"a", "tcp://[fd00::1]:1234", "a:1234"},
	{"::1", "", "[::1]:29500"},
	{"[::1]", "1234", "[::1]:1234"},
	{"tcp://[fd00::1]:1234", "", "[fd00::1]:1234"},
	{"fd00::1:1234", "", "[fd00::1:1234]:29500"},
	{"fd00::1:29400", "", "[fd00::1]:29400"},
	{"fe80::1%eth0", "1234", "[fe80::1%eth0]:1234"},
}

func TestAddr(t *testing.T) {
	for _, c := range goodAddrs {
		if got, err := Addr(c.host, c.port); got != c.want || err != nil {
			t.Errorf("Addr(%q, %q) = %q, %v; want %q", c.host, c.port, got, err, c.want)
		}
	}
}

func TestAddrErrors(t *testing.T) {
	blames := func(host, port string, inPort bool, value string) {
		t.Helper()
		_, err := Addr(host, port)
		if e, ok := errors.AsType[*AddrError](err); !ok || e.InPort != inPort || e.Value != value {
			t.Errorf("Addr(%q, %q): %v; want an error about %q", host, port, err, value)
		}
	}
	for _, host := range []string{"a b", "a,b", "a:", "a:x", "a:70000", "a:1:2", "[::1", "[a]", "[]", "-a", "http://a", "tcp://a/b", "::1%a b", strings.Repeat("a", 254)} {
		blames(host, "1", false, host)
	}
	for _, port := range []string{"0", "-1", "+1", "65536", "http", "1.5", "tcp://a", "udp://a:1", "::1"} {
		blames("a", port, true, port)
	}
	blames("a:1", "2", true, "2")
}

func FuzzAddr(f *testing.F) {
	for _, c := range goodAddrs {
		f.Add(c.host, c.port)
	}
	f.Fuzz(func(t *testing.T, host, port string) {
		addr, err := Addr(host, port)
		if err != nil {
			if _, ok := errors.AsType[*AddrError](err); !ok {
				t.Fatalf("got a %T", err)
			}
			return
		}
		host, port, err = net.SplitHostPort(addr)
		whole, _ := Addr(addr, "")
		parts, _ := Addr(host, port)
		if err != nil || whole != addr || parts != addr {
			t.Fatalf("%q reads back as %q and %q: %v", addr, whole, parts, err)
		}
	})
}
