package shm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/internal/wire"
	"github.com/allsum-go/allsum/internal/wire/auth"
)

// HostHeap returns the heap of the ranks on this host that have the same key.
// The first of them creates it, and passes its descriptor to the others over an
// abstract Unix socket, until it calls stop. So two ranks share a host if they are in
// one network namespace and belong to one user. Each end proves that it has the key.
func HostHeap(ctx context.Context, key auth.Key) (heap Heap, stop func(), err error) {
	key = key.Derive(keyPurpose)
	addr := heapAddr(key)
	for {
		listener, err := net.ListenUnix("unix", addr)
		if err == nil {
			return serveHeap(listener, key)
		}
		if !errors.Is(err, unix.EADDRINUSE) {
			return nil, nil, err
		}
		h, err := fetchHeap(ctx, addr, key)
		if err == nil {
			return h, func() {}, nil
		}
		if !slices.ContainsFunc(transient, func(target error) bool { return errors.Is(err, target) }) {
			return nil, nil, err
		}
		time.Sleep(time.Millisecond)
	}
}

const keyPurpose = "shared memory"

// These errors mean that the first rank is between bind and listen, has a full backlog,
// or has closed a pending connection to make room for others (see wire.Handler).
var transient = []error{unix.ECONNREFUSED, unix.EAGAIN, unix.ECONNRESET, unix.EPIPE, io.EOF}

func heapAddr(key auth.Key) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("@allsum-%d-%x", os.Geteuid(), key.ID())}
}

func serveHeap(listener net.Listener, key auth.Key) (heap Heap, stop func(), err error) {
	h, err := newFileHeap()
	if err != nil {
		listener.Close()
		return nil, nil, err
	}
	server := wire.Serve(listener, func(ctx context.Context, accepted net.Conn, keep func() bool) {
		conn := accepted.(*net.UnixConn)
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { conn.Close() })()
		if auth.SameUser(conn) != nil {
			return
		}
		keep() // before the handshake, which is slow on an oversubscribed host
		if key.Accept(conn, nil) == nil {
			// A rank that does not get the descriptor reports that itself.
			_, _, _ = conn.WriteMsgUnix([]byte{0}, unix.UnixRights(h.fd), nil)
		}
	})
	return h, server.Close, nil
}

func fetchHeap(ctx context.Context, addr *net.UnixAddr, key auth.Key) (*fileHeap, error) {
	conn, err := new(net.Dialer).DialUnix(ctx, "unix", nil, addr)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := auth.SameUser(conn); err != nil {
		return nil, err
	}
	if err := key.Connect(conn, nil); err != nil {
		return nil, err
	}
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:n])
	if err != nil || len(messages) != 1 {
		return nil, errors.New("no descriptor came (see ulimit -n)")
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, err
	}
	return openFileHeap(fds[0])
}
