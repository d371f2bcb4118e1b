package launch

import (
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/allsum-go/allsum/store"
)

// A door is the master port. It is bound once and kept for the whole job, while
// the store behind it is new for every attempt. Agents that knock are handed to
// the hub; all else is relayed to the store.
type door struct {
	listener net.Listener
	store    atomic.Pointer[store.Server] // on loopback
}

func openDoor(addr string) (*door, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, err
	}
	d := &door{listener: listener}
	if err := d.renewStore(); err != nil {
		listener.Close()
		return nil, err
	}
	return d, nil
}

func (d *door) port() int { return d.listener.Addr().(*net.TCPAddr).Port }

// renewStore replaces the store with an empty one.
func (d *door) renewStore() error {
	fresh, err := store.Listen(net.JoinHostPort(loopback, "0"))
	if err != nil {
		return err
	}
	if old := d.store.Swap(fresh); old != nil {
		return old.Close()
	}
	return nil
}

// close frees the port. Agents that are in stay connected.
func (d *door) close() {
	d.listener.Close()
	d.store.Load().Close()
}

func (d *door) serve(greet func(net.Conn)) {
	for {
		conn, err := d.listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(20 * time.Millisecond) // out of descriptors, until a client leaves
		default:
			go d.sort(conn, greet)
		}
	}
}

func (d *door) sort(conn net.Conn, greet func(net.Conn)) {
	const firstByteTimeout = 30 * time.Second
	defer conn.Close()
	first := make([]byte, 1)
	_ = conn.SetReadDeadline(time.Now().Add(firstByteTimeout))
	if _, err := io.ReadFull(conn, first); err != nil {
		return
	}
	_ = conn.SetReadDeadline(time.Time{})
	if first[0] == knock[0] {
		greet(conn)
		return
	}
	inner, err := net.Dial("tcp", d.store.Load().Addr().String())
	if err != nil {
		return
	}
	defer inner.Close()
	if _, err := inner.Write(first); err != nil {
		return
	}
	go func() {
		relay(inner, conn)
		_ = inner.(*net.TCPConn).CloseWrite() // the store finishes what it has been sent
	}()
	relay(conn, inner)
}

// relay hides the sockets from io.Copy, which would hold a pipe open for each.
func relay(dst io.Writer, src io.Reader) {
	_, _ = io.CopyBuffer(struct{ io.Writer }{dst}, struct{ io.Reader }{src}, make([]byte, 16<<10))
}
