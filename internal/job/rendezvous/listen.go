package rendezvous

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
)

// listen opens the store's port. If the port is taken it tries again for a
// moment, since a job that is just ending may still hold it.
func listen(ctx context.Context, addr string) (net.Listener, error) {
	for retries := 5; ; retries-- {
		ln, err := net.Listen("tcp", addr)
		if !errors.Is(err, syscall.EADDRINUSE) || retries == 0 || !sleep(ctx, 40*time.Millisecond) {
			return ln, err
		}
	}
}

func cannotServe(addr string, cause error) *fault.Fault {
	f := &fault.Fault{Reason: fault.PortInUse, Call: "join", Cause: cause, Text: "rank 0 cannot serve the store"}
	if errors.Is(cause, syscall.EADDRINUSE) {
		_, port, _ := net.SplitHostPort(addr)
		owner := cmp.Or(listeningProcess(port), "another program")
		f.Text = fmt.Sprintf("port %s is held by %s; end that, or give all ranks another MASTER_PORT", port, owner)
	}
	if errors.Is(cause, syscall.EACCES) {
		f.Fix = "give all ranks a master port of 1024 or more"
	}
	return f
}

// dialable returns the address at which rank 0 reaches its own listener.
func dialable(addr net.Addr) string {
	at := addr.(*net.TCPAddr).AddrPort()
	if at.Addr().IsUnspecified() {
		at = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), at.Port())
	}
	return at.String()
}

// A privatePortListener lets the coordinator connect to the store before any rank
// does. Its Addr is a private port on loopback, where it accepts one connection. Only
// then does it accept at the public port.
//
// It is for a rank 0 with too few descriptors. The other ranks would use them all up,
// and then wait for a coordinator that cannot connect.
type privatePortListener struct {
	net.Listener // at the private port
	public       net.Listener
	opened       bool // the private port has had its connection
}

func withPrivatePort(public net.Listener) net.Listener {
	private, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return public
	}
	return &privatePortListener{Listener: private, public: public}
}

func (l *privatePortListener) Accept() (net.Conn, error) {
	if l.opened {
		return l.public.Accept()
	}
	conn, err := l.Listener.Accept()
	if err == nil {
		l.opened = true
		l.Listener.Close()
	}
	return conn, err
}

func (l *privatePortListener) Close() error {
	l.Listener.Close()
	return l.public.Close()
}

// PortOwner names the process that listens at a store's address, if that is on
// this host and /proc shows it. Otherwise it returns "".
func PortOwner(addr string) string {
	at, err := netip.ParseAddrPort(addr)
	if err != nil || !at.Addr().IsLoopback() {
		return ""
	}
	return listeningProcess(fmt.Sprint(at.Port()))
}

// Listening reports whether /proc shows a listener at a port of this host.
func Listening(port string) bool { return len(listeningSockets(port)) > 0 }

// listeningSockets returns the listeners at a port of this host, as /proc/PID/fd names them.
func listeningSockets(port string) map[string]bool {
	const localAddr, state, inode = 1, 3, 9 // columns of /proc/net/tcp
	const listening = "0A"
	number, _ := strconv.Atoi(port)
	suffix := fmt.Sprintf(":%04X", number)
	sockets := map[string]bool{}
	for _, path := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		table, _ := os.ReadFile(path) // without it, no process is found
		for line := range strings.Lines(string(table)) {
			f := strings.Fields(line)
			if len(f) > inode && f[state] == listening && strings.HasSuffix(f[localAddr], suffix) {
				sockets["socket:["+f[inode]+"]"] = true
			}
		}
	}
	return sockets
}

// listeningProcess is like PortOwner, for a port of this host.
func listeningProcess(port string) string {
	sockets := listeningSockets(port)
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*")
	for _, path := range descriptors {
		if target, _ := os.Readlink(path); sockets[target] {
			process := filepath.Dir(filepath.Dir(path))
			name, _ := os.ReadFile(process + "/comm")
			return fmt.Sprintf("%q, pid %s", strings.TrimSpace(string(name)), filepath.Base(process))
		}
	}
	return ""
}
