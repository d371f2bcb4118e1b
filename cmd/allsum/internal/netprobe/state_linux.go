package netprobe

import (
	"net"

	"golang.org/x/sys/unix"
)

func stateOf(conn *net.TCPConn) (s tcpState) {
	const optionTimestamps = 1
	raw, err := conn.SyscallConn()
	if err != nil {
		return s
	}
	_ = raw.Control(func(fd uintptr) { // it fails only on a closed connection
		if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			s = tcpState{
				mss: int(info.Snd_mss), timestamps: info.Options&optionTimestamps != 0, inFlight: int(info.Unacked),
				unsent: info.Notsent_bytes > 0, recovering: info.Ca_state != 0, repeats: int(info.Total_retrans), acked: info.Bytes_acked,
			}
		}
	})
	return s
}
