//go:build !linux

package netprobe

import "net"

func stateOf(*net.TCPConn) tcpState { return tcpState{} }
