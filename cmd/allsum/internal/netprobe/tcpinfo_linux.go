package netprobe

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

func tcpInfoOf(conn *net.TCPConn) (s tcpInfo) {
	const optionTimestamps = 1
	raw, err := conn.SyscallConn()
	if err != nil {
		return s
	}
	_ = raw.Control(func(fd uintptr) { // it fails only on a closed connection
		if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			s = tcpInfo{
				mss: int(info.Snd_mss), timestamps: info.Options&optionTimestamps != 0,
				inFlight: int(info.Unacked), unsent: int(info.Notsent_bytes), acked: info.Bytes_acked,
				recovering: info.Ca_state != 0, retransmits: int(info.Total_retrans),
				sent: int(info.Bytes_sent), duplicates: int(info.Dsack_dups), minRTT: time.Duration(info.Min_rtt) * time.Microsecond,
			}
		}
	})
	return s
}
