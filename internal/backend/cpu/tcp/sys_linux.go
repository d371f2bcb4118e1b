package tcp

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The sockets never block, so send and recv need not tell the scheduler.

func send(fd int, head, body []byte) (int, error) {
	iov := [2]unix.Iovec{{Base: unsafe.SliceData(head)}, {Base: unsafe.SliceData(body)}}
	iov[0].SetLen(len(head))
	iov[1].SetLen(len(body))
	msg := unix.Msghdr{Iov: &iov[0], Iovlen: 2}
	return result(unix.RawSyscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(&msg)), unix.MSG_NOSIGNAL))
}

func recv(fd int, dst []byte) (int, error) {
	return result(unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&dst[0])), uintptr(len(dst)), 0, 0, 0))
}

func result(n, _ uintptr, errno unix.Errno) (int, error) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

func poll(fds []unix.PollFd, timeout time.Duration) {
	spec := unix.NsecToTimespec(int64(timeout))
	_, _ = unix.Ppoll(fds, &spec, nil) // whatever ends it, the caller tries again
}

// hasUnsent reports whether a connection has bytes that it has not put on the wire.
func hasUnsent(fd int) bool { return hasQueued(fd, unix.SIOCOUTQNSD) }

// hasUnacknowledged reports whether it has bytes that the peer's host has not acknowledged.
func hasUnacknowledged(fd int) bool { return hasQueued(fd, unix.SIOCOUTQ) }

func hasQueued(fd int, request uint) bool {
	n, err := unix.IoctlGetInt(fd, request)
	return err == nil && n > 0
}
