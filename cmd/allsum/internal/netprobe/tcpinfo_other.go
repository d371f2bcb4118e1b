//go:build !linux

package netprobe

import "net"

func tcpInfoOf(*net.TCPConn) tcpInfo { return tcpInfo{} }
