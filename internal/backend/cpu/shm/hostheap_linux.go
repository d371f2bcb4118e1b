package shm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/internal/wire/auth"
)

// HostHeap returns the heap of the ranks on this host that have one key.
// The first to come makes it, and hands it to the others over an abstract Unix
// socket until it calls stop. So two ranks share a host if they are in one
// network namespace and of one user. Each end proves the key to the other.
func HostHeap(ctx context.Context, key auth.Key) (heap Heap, stop func(), err error) {
	addr := &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("@allsum-%d-%x", os.Geteuid(), key.ID())}
	for {
		ln, err := net.ListenUnix("unix", addr)
		if err == nil {
			return offer(ln, key)
		}
		if !errors.Is(err, unix.EADDRINUSE) {
			return nil, nil, err
		}
		h, err := fetch(ctx, addr, key)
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

func offer(ln *net.UnixListener, key auth.Key) (Heap, func(), error) {
	h, err := newFileHeap()
	if err != nil {
		ln.Close()
		return nil, nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var workers sync.WaitGroup
	workers.Go(func() {
		for {
			conn, err := ln.AcceptUnix()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err != nil {
				time.Sleep(10 * time.Millisecond) // out of descriptors, for now
				continue
			}
			if SameUser(conn) != nil {
				conn.Close()
				continue
			}
			workers.Go(func() { // a rank that is frozen holds up no other
				defer conn.Close()
				defer context.AfterFunc(ctx, func() { conn.Close() })()
				if key.Admit(conn, []byte(hello)) == nil {
					// A rank that does not get it says so itself.
					_, _, _ = conn.WriteMsgUnix([]byte{0}, unix.UnixRights(h.fd), nil)
				}
			})
		}
	})
	return h, func() { ln.Close(); cancel(); workers.Wait() }, nil
}

func fetch(ctx context.Context, addr *net.UnixAddr, key auth.Key) (*fileHeap, error) {
	conn, err := new(net.Dialer).DialUnix(ctx, "unix", nil, addr)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := SameUser(conn); err != nil {
		return nil, err
	}
	if err := prove(conn, key); err != nil {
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

const hello = "shared memory"

func prove(conn net.Conn, key auth.Key) error {
	knock := key.Knock([]byte(hello))
	if _, err := conn.Write(knock.Opening()[len(hello):]); err != nil { // the socket's name has said hello
		return err
	}
	var answer [auth.AnswerSize]byte
	if _, err := io.ReadFull(conn, answer[:]); err != nil {
		return err
	}
	proof, err := knock.Finish(answer)
	if err == nil {
		_, err = conn.Write(proof)
	}
	return err
}

// SameUser fails unless a socket's other end belongs to this process's user.
func SameUser(conn *net.UnixConn) error {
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
