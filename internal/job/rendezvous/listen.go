package rendezvous

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
)

// listen opens the store's port. It gives a job that is just ending a moment to let go of it.
func listen(ctx context.Context, addr string) (net.Listener, error) {
	for try := 0; ; try++ {
		ln, err := net.Listen("tcp", addr)
		if !errors.Is(err, syscall.EADDRINUSE) || try == 5 || !sleep(ctx, 40*time.Millisecond) {
			return ln, err
		}
	}
}

func cannotServe(addr string, cause error) *fault.Fault {
	f := &fault.Fault{Reason: fault.PortInUse, Call: "join", Cause: cause, Text: "rank 0 cannot serve the store"}
	if _, port, _ := net.SplitHostPort(addr); errors.Is(cause, syscall.EADDRINUSE) {
		f.Text = fmt.Sprintf("port %s is held by %s; end that, or give all ranks another MASTER_PORT", port, cmp.Or(portOwner(port), "another program"))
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

// A sideDoor is a listener that accepts nobody until one connection has come in
// at another port, which is its Addr. It is for a chair whose process has too few
// descriptors: the ranks would take the last, and wait on them for the chair.
type sideDoor struct {
	net.Listener // at the side
	front        net.Listener
	used         bool
}

func withSideDoor(front net.Listener) net.Listener {
	side, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return front
	}
	return &sideDoor{Listener: side, front: front}
}

func (d *sideDoor) Accept() (net.Conn, error) {
	if d.used {
		return d.front.Accept()
	}
	conn, err := d.Listener.Accept()
	if d.used = err == nil; d.used {
		d.Listener.Close()
	}
	return conn, err
}

func (d *sideDoor) Close() error {
	d.Listener.Close()
	return d.front.Close()
}
