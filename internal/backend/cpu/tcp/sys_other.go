//go:build !linux

package tcp

import (
	"time"

	"golang.org/x/sys/unix"
)

func send(fd int, head, body []byte) (int, error) { return unix.Writev(fd, [][]byte{head, body}) }

func recv(fd int, dst []byte) (int, error) { return unix.Read(fd, dst) }

func poll(fds []unix.PollFd, timeout time.Duration) {
	_, _ = unix.Poll(fds, int((timeout+time.Millisecond-1)/time.Millisecond)) // whatever ends it, the caller tries again
}

// hasUnsent need not look: without containers, the kernel sends the rest after the process has ended.
func hasUnsent(int) bool { return false }

// hasUnacknowledged cannot tell on this system.
func hasUnacknowledged(int) bool { return false }
