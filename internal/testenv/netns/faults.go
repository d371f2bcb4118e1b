package netns

import (
	"fmt"
	"strings"
	"time"

	"github.com/allsum-go/allsum/internal/testenv/need"
)

// ResetConnections aborts the TCP connections that the host now has with a peer, of
// which there must be one. Both ends get an error, and new connections work.
func (h *Host) ResetConnections(peer *Host) {
	h.network.t.Helper()
	if aborted := h.Run("ss", "--no-header", "--numeric", "--tcp", "--kill", "dst", peer.IP); aborted == "" {
		need.Missing(h.network.t, "a kernel with CONFIG_INET_DIAG_DESTROY: ss --kill aborted no connection")
	}
}

// A Rejection is how a firewall answers a packet, in the words of nftables.
type Rejection string

// The usual rejections. The ICMP error fails a dial, but an open connection only stalls.
const (
	WithReset Rejection = "tcp reset"
	WithICMP  Rejection = "icmp type port-unreachable"
)

// Reject makes the host reject all TCP packets to and from a peer, until [Host.StopRejecting].
// Resets pass, since they are its answers.
func (h *Host) Reject(peer *Host, with Rejection) {
	h.network.t.Helper()
	h.Run("nft", fmt.Sprintf(`table ip rejecting {
		chain in { type filter hook input priority 0; ip saddr %[1]s tcp flags & rst == 0 reject with %[2]s; }
		chain out { type filter hook output priority 0; ip daddr %[1]s tcp flags & rst == 0 reject with %[2]s; }
	}`, peer.IP, with))
}

// StopRejecting undoes Reject, if that was called.
func (h *Host) StopRejecting() {
	h.network.t.Helper()
	h.Run("nft", "add table ip rejecting; delete table ip rejecting")
}

// DropFor makes the switch drop all IP packets between the host and its peers for a while, in
// place of any earlier such outage. It returns at once. The kernel ends the outage, so that
// it lasts no longer on a busy machine.
func (h *Host) DropFor(d time.Duration, peers ...*Host) {
	h.network.t.Helper()
	var pairs []string
	for _, peer := range peers {
		pairs = append(pairs, h.IP+" . "+peer.IP, peer.IP+" . "+h.IP)
	}
	h.network.Switch.Run("nft", fmt.Sprintf(`add table bridge outage; delete table bridge outage
	table bridge outage {
		set pairs { type ipv4_addr . ipv4_addr; timeout %dms; elements = { %s }; }
		chain pass { type filter hook forward priority 0; ip saddr . ip daddr @pairs drop; }
	}`, d.Milliseconds(), strings.Join(pairs, ", ")))
}
