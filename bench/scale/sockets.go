//go:build linux

package main

import (
	"net"
	"os"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// countSockets asks the kernel about this process's TCP connections. What one end
// has received, another has sent.
func countSockets() (r response) {
	descriptors, _ := os.ReadDir("/proc/self/fd") // without them, the figures are 0
	for _, d := range descriptors {
		fd, _ := strconv.Atoi(d.Name())
		if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil && info.State == unix.BPF_TCP_ESTABLISHED {
			r.Sockets++
			r.Bytes += int(info.Bytes_received)
			r.Busiest = max(r.Busiest, int(info.Bytes_received))
		}
	}
	return r
}

// A meter is a listener that adds up the traffic of its connections as they close.
type meter struct {
	*net.TCPListener
	bytes atomic.Uint64
}

func listen() (*meter, error) {
	ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	return &meter{TCPListener: ln}, err
}

func (m *meter) Accept() (net.Conn, error) {
	conn, err := m.AcceptTCP()
	return metered{conn, m}, err
}

type metered struct {
	*net.TCPConn
	meter *meter
}

func (c metered) Close() error {
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // it fails on a second Close
			if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
				c.meter.bytes.Add(info.Bytes_received + info.Bytes_acked)
			}
		})
	}
	return c.TCPConn.Close()
}
