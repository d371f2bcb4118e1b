package netns

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// port returns the name of the switch's end of the host's link.
func (h *Host) port() string { return "to-" + h.Name }

// LinkDown disconnects the host from the switch: eth0 loses its carrier, and keeps its address and routes.
func (h *Host) LinkDown() {
	h.network.t.Helper()
	h.network.Switch.Run("ip", "link", "set", h.port(), "down")
}

// LinkUp undoes LinkDown, and returns once packets pass again.
func (h *Host) LinkUp() {
	h.network.t.Helper()
	h.network.Switch.Run("ip", "link", "set", h.port(), "up")
	h.awaitLink()
	for _, each := range h.network.Hosts {
		each.Run("ip", "neighbour", "flush", "dev", "eth0") // forget ARP lookups that are about to fail
	}
}

// Shape limits what the host sends on eth0 to mbit Mbit/s. Zero lifts the limit.
func (h *Host) Shape(mbit int) {
	h.network.t.Helper()
	h.shape("eth0", mbit)
}

// ShapeInput is Shape for what the host receives.
func (h *Host) ShapeInput(mbit int) {
	h.network.t.Helper()
	h.network.Switch.shape(h.port(), mbit)
}

func (h *Host) shape(device string, mbit int) {
	h.network.t.Helper()
	if mbit == 0 {
		h.Run("tc", "qdisc", "replace", "dev", device, "root", "pfifo")
		return
	}
	burst := max(mbit*1250, 32<<10) // bytes in 10 ms, so that late timers do not lower the rate
	h.Run("tc", "qdisc", "replace", "dev", device, "root", "tbf",
		"rate", fmt.Sprintf("%dmbit", mbit), "burst", strconv.Itoa(burst), "latency", "50ms")
}

// AddInterface gives the host another interface on the switch, with an address such as "10.78.0.1/24".
func (h *Host) Plug(name, address string) {
	h.network.t.Helper()
	port := h.port() + "-" + name
	h.network.Switch.Run("ip", "link", "add", port, "up", "master", "br0", "type", "veth", "peer", "name", name, "netns", strconv.Itoa(h.pid))
	h.ip("address add "+address+" dev "+name, "link set "+name+" up")
	h.awaitPort(name, port)
}

// PortMTU makes the switch silently drop packets to and from the host that are
// larger than mtu. It is certain to hold only for connections made afterwards.
func (h *Host) PortMTU(mtu int) {
	h.network.t.Helper()
	h.network.Switch.Run("ip", "link", "set", h.port(), "mtu", strconv.Itoa(mtu))
	for _, each := range h.network.Hosts {
		// The kernel does not apply the MTU to a batch of TCP segments, so switch batching off.
		each.Run("ip", "link", "set", "eth0", "gso_max_segs", "1")
	}
}

// awaitLink waits until both ends of eth0's link have a carrier. The kernel may
// take a second to report that.
func (h *Host) awaitLink() {
	h.network.t.Helper()
	h.awaitPort("eth0", h.port())
}

func (h *Host) awaitPort(name, port string) {
	h.network.t.Helper()
	const forwarding = "3"
	deadline := time.Now().Add(timeout)
	for h.netFile(name+"/operstate") != "up" || h.network.Switch.netFile(port+"/brport/state") != forwarding {
		if time.Now().After(deadline) {
			h.network.t.Fatalf("netns: the link of host %s did not come up", h.Name)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// netFile reads a file under the host's /sys/class/net.
func (h *Host) netFile(name string) string {
	h.network.t.Helper()
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/root/sys/class/net/%s", h.pid, name))
	if err != nil {
		h.network.t.Fatalf("netns: %v", err)
	}
	return strings.TrimSpace(string(data))
}
