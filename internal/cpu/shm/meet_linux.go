package shm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Meet returns the heap of the ranks on this host that meet under one name.
// The first to come makes it, and hands it to the others over an abstract Unix
// socket until it calls stop. So two ranks share a host if they are in one
// network namespace and of one user.
func Meet(ctx context.Context, name string) (heap Heap, stop func(), err error) {
	addr := &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("@allsum-%d-%s", os.Geteuid(), name)}
	for {
		ln, err := net.ListenUnix("unix", addr)
		if err == nil {
			return offer(ln)
		}
		if !errors.Is(err, unix.EADDRINUSE) {
			return nil, nil, err
		}
		h, err := fetch(ctx, addr)
		if err == nil {
			return h, func() {}, nil
		}
		// The first rank is between bind and listen, or has a full backlog.
		if !errors.Is(err, unix.ECONNREFUSED) && !errors.Is(err, unix.EAGAIN) {
			return nil, nil, err
		}
		time.Sleep(time.Millisecond)
	}
}

func offer(ln *net.UnixListener) (Heap, func(), error) {
	h, err := newFileHeap()
	if err != nil {
		ln.Close()
		return nil, nil, err
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		for {
			conn, err := ln.AcceptUnix()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err != nil {
				time.Sleep(10 * time.Millisecond) // out of descriptors, for now
				continue
			}
			if sameUser(conn) == nil {
				// A rank that does not get it says so itself.
				_, _, _ = conn.WriteMsgUnix([]byte{0}, unix.UnixRights(h.fd), nil)
			}
			conn.Close()
		}
	}()
	return h, func() { ln.Close(); <-done }, nil
}

func fetch(ctx context.Context, addr *net.UnixAddr) (*fileHeap, error) {
	conn, err := new(net.Dialer).DialUnix(ctx, "unix", nil, addr)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := sameUser(conn); err != nil {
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

func sameUser(conn *net.UnixConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var cred *unix.Ucred
	var credErr error
	err = raw.Control(func(fd uintptr) { cred, credErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := errors.Join(err, credErr); err != nil {
		return err
	}
	if int(cred.Uid) != os.Geteuid() {
		return fmt.Errorf("the socket's other end belongs to user %d", cred.Uid)
	}
	return nil
}
