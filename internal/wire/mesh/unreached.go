package mesh

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
)

// This file tells why a rank that is alive cannot be dialed: its address is on
// loopback, or is translated.

// OnlyLoopback reports whether a rank that offers these addresses can be reached
// only from its own host.
func OnlyLoopback(offered []netip.Addr) bool {
	return !slices.ContainsFunc(offered, func(a netip.Addr) bool { return !a.IsLoopback() })
}

// The fixes for ranks whose addresses no other host can dial.
const (
	AvoidLoopback = "give --interface or ALLSUM_INTERFACE an interface that the hosts share, and MASTER_ADDR an address on it; " +
		"LOCAL_WORLD_SIZE must count only the ranks of one host"
	AvoidNAT = "use host networking (`docker run --network host`, or `hostNetwork: true` in Kubernetes), or one network for all containers; " +
		"published ports are not enough, since ranks dial each other's own addresses, as in NCCL and Gloo"
)

// noteSource remembers where a peer's connection comes from, if the peer has not offered that address.
func (e *Endpoint) noteSource(peer int, conn net.Conn) {
	source := conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
	e.mu.Lock()
	defer e.mu.Unlock()
	if !source.IsLoopback() && !slices.ContainsFunc(e.locate(peer), func(a netip.AddrPort) bool { return a.Addr() == source }) {
		e.translated[peer] = source
	}
}

// Unreached reports whether this rank has dialed a peer, and never had an answer.
func (e *Endpoint) Unreached(peer int) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.dialed[peer] && !e.knownAddrs[peer].IsValid()
}

// Translation returns the sign that an unreached peer is behind NAT, or "".
func (e *Endpoint) Translation(peer int) string {
	e.mu.Lock()
	source := e.translated[peer]
	e.mu.Unlock()
	if !source.IsValid() || !e.Unreached(peer) {
		return ""
	}
	return fmt.Sprintf("the connections of rank %d arrive from %v, which it has not offered, so it seems to be behind address translation (NAT)", peer, source)
}
