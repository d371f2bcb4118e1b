//go:build !linux

package procinfo

import (
	"errors"
	"net"
	"syscall"
)

// Peer returns -1 for both the process and the user.
func Peer(*net.UnixConn) (pid, uid int) { return -1, -1 }

// SignalThread needs Linux.
func SignalThread(int, int, syscall.Signal) error { return errors.ErrUnsupported }
