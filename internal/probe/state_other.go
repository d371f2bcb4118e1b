//go:build !linux

package probe

import "net"

func stateOf(*net.TCPConn) tcpState { return tcpState{} }
