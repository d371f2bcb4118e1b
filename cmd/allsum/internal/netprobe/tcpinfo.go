package netprobe

import "net/netip"

// A tcpInfo is what the kernel knows of a connection. Only Linux tells; elsewhere
// all is zero.
type tcpInfo struct {
	mss         int // the payload of a full segment
	timestamps  bool
	inFlight    int // segments
	unsent      bool
	recovering  bool // from a loss
	retransmits int
	acked       uint64 // bytes
}

// headerSize returns the bytes of a packet's IP and TCP headers.
func (info tcpInfo) headerSize(to netip.Addr) int {
	const ipv4, ipv6, tcp, timestampOption = 20, 40, 20, 12
	size := ipv4 + tcp
	if to.Is6() {
		size = ipv6 + tcp
	}
	if info.timestamps {
		size += timestampOption
	}
	return size
}
