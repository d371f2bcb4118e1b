package rdmalab

import (
	"fmt"
	"net/netip"
	"testing"
)

// A PortFault is what a switch port does wrong. The zero value is a healthy port.
type PortFault struct {
	MTU          int  // drops larger packets, in both directions
	BlockRoCE    bool // drops UDP port 4791, in both directions
	DropEvery    int  // drops every nth RoCE packet to the host
	CorruptEvery int  // flips a bit in every nth RoCE packet of over 1000 bytes to the host
	Mbit         int  // limits what the host sends, in Mbit/s
}

func (f PortFault) blocks(data frame) bool {
	tooLarge := f.MTU > 0 && len(data)-ethernetHeader > f.MTU
	return tooLarge || f.BlockRoCE && data.isRoCE()
}

// SetSwitchPort replaces the fault of the port that a rail is plugged into.
func (h *Host) SetSwitchPort(rail int, fault PortFault) {
	h.lab.fabric.mu.Lock()
	defer h.lab.fabric.mu.Unlock()
	p := h.rails[rail]
	p.fault = fault
	p.roceSeen, p.longSeen = 0, 0
}

// RouteOnly makes the rails' switches act like a routed fabric: they pass only
// IPv4 and ARP from sources in the prefix, and no IPv6. On a plain switch, an
// address in the wrong subnet still works.
func (l *Lab) RouteOnly(prefix netip.Prefix) {
	l.fabric.mu.Lock()
	defer l.fabric.mu.Unlock()
	l.fabric.routed = prefix
}

// JoinRails puts all rails on one switch. Direct cables stay as they are.
func (l *Lab) JoinRails() {
	l.fabric.mu.Lock()
	defer l.fabric.mu.Unlock()
	for _, p := range l.fabric.ports {
		p.segment = min(p.segment, firstRailSwitch)
	}
}

// Cable takes two ports off their switches, and connects them to each other.
func (l *Lab) Cable(a *Host, railA int, b *Host, railB int) {
	l.fabric.mu.Lock()
	defer l.fabric.mu.Unlock()
	l.fabric.cables++
	a.rails[railA].segment = segment(-l.fabric.cables)
	b.rails[railB].segment = segment(-l.fabric.cables)
}

// SwapCables plugs each of two rails in where the other one was.
func (h *Host) SwapCables(railA, railB int) {
	h.lab.fabric.mu.Lock()
	defer h.lab.fabric.mu.Unlock()
	a, b := h.rails[railA], h.rails[railB]
	a.segment, b.segment = b.segment, a.segment
}

// Unplug takes a rail's carrier away, and returns once its RDMA port is down.
func (h *Host) Unplug(t testing.TB, rail int) {
	t.Helper()
	h.setCarrier(t, rail, "off")
	h.onRail(t, rail, "await state_is DOWN")
}

// SetAddresses replaces a rail's IPv4 addresses with ones such as "10.1.1.3/24".
// It returns once the GID table has them, in this order.
func (h *Host) SetAddresses(t testing.TB, rail int, addresses ...string) {
	t.Helper()
	script := "ip -4 address flush dev $interface; await lacks_gid '*'"
	for _, address := range addresses {
		script += fmt.Sprintf("; ip address add %s dev $interface; await has_gid %s", address, gidSuffix(t, address))
	}
	h.onRail(t, rail, script)
}

// RemoveAddress removes one of a rail's IPv4 addresses, and returns once its
// slot in the GID table is empty. The other addresses keep their slots.
func (h *Host) RemoveAddress(t testing.TB, rail int, address string) {
	t.Helper()
	h.onRail(t, rail, fmt.Sprintf("ip address delete %s dev $interface; await lacks_gid %s", address, gidSuffix(t, address)))
}

// gidSuffix returns how the GID of an address ends in sysfs.
func gidSuffix(t testing.TB, address string) string {
	t.Helper()
	prefix, err := netip.ParsePrefix(address)
	if err != nil || !prefix.Addr().Is4() {
		t.Fatalf("rdmalab: address %q; want one like 10.1.0.1/24", address)
	}
	ip := prefix.Addr().As4()
	return fmt.Sprintf("%x:%x", ip[:2], ip[2:])
}

// onRail runs a script that has the functions of network.sh, and the rail's $interface and $port.
func (h *Host) onRail(t testing.TB, rail int, script string) {
	t.Helper()
	full := fmt.Sprintf("%s\ninterface=rail%d\nfind_port $interface\n%s", networkFunctions, rail, script)
	h.Start(t, full).mustSucceed(t, script)
}

// setCarrier asks QEMU to turn a rail's carrier "on" or "off", and does not wait for that.
func (h *Host) setCarrier(t testing.TB, rail int, state string) {
	t.Helper()
	if _, err := fmt.Fprintf(h.guest.monitor, "set_link nic%d %s\n", 1+rail, state); err != nil {
		t.Fatalf("rdmalab: QEMU of host %s: %v\nconsole: %s", h.Name, err, h.guest.read("console"))
	}
}
