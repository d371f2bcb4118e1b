//go:build !linux

package tcp

import "golang.org/x/sys/unix"

func send(fd int, head, body []byte) (int, error) { return unix.Writev(fd, [][]byte{head, body}) }

func recv(fd int, dst []byte) (int, error) { return unix.Read(fd, dst) }

func poll(fds []unix.PollFd, nanos int64) {
	_, _ = unix.Poll(fds, int((nanos+999_999)/1_000_000)) // whatever ends it, the caller looks again
}

// unsent leaves it to the kernel, which outlives the process here.
func unsent(int) bool { return false }
