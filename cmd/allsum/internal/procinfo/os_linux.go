package procinfo

import (
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// Peer returns the process and the user at the other end of a connection, or -1 for each.
func Peer(conn *net.UnixConn) (pid, uid int) {
	pid, uid = -1, -1
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // on an error, both stay -1
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				pid, uid = int(peer.Pid), int(peer.Uid)
			}
		})
	}
	return pid, uid
}

// SignalThread sends a signal to one thread of a process.
func SignalThread(pid, thread int, sig syscall.Signal) error { return unix.Tgkill(pid, thread, sig) }
