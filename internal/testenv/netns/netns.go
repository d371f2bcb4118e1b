// Package netns gives a test several hosts on one Linux machine.
//
// A host is a set of namespaces, with its own name, interfaces, /etc/hosts,
// /sys, /run and /dev/shm. Other files, and process ids, are the machine's. The
// hosts are attached to one bridge, which is in a namespace too, so no packet leaves the
// test network and the machine's own network is never changed.
//
// Programs on a host run as root: the real one if the test has that privilege,
// and otherwise that of a user namespace, in which no other user exists.
//
// When the test ends, or its process dies, every process on a host is killed.
package netns

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/allsum-go/allsum/internal/testenv/need"
)

// A Network is a set of hosts on one switch.
type Network struct {
	Hosts []*Host

	// Switch has the bridge "br0", a port "to-a", "to-b", ... for each host, and no
	// address. Only its Command and Run are of use.
	Switch *Host

	t                    testing.TB
	sh, unshare, nsenter string // the paths of those programs
	userNS               bool   // the network is in a user namespace, which is the switch's
}

// New builds a network of up to 26 hosts: "a" at 10.77.0.1, "b" at 10.77.0.2 and so
// on, each on eth0 with an MTU of 1500. The switch passes frames of any size. If
// the machine cannot make one, the test ends as [need.Missing] says.
func New(t testing.TB, hosts int) *Network {
	t.Helper()
	if hosts < 1 || hosts > 26 {
		t.Fatalf("netns: %d hosts; want 1 to 26", hosts)
	}
	if runtime.GOOS != "linux" {
		need.Missing(t, "Linux, for network namespaces")
	}
	n := &Network{t: t, sh: need.Program(t, "sh"), unshare: need.Program(t, "unshare"), nsenter: need.Program(t, "nsenter")}
	n.Switch = &Host{Name: "switch", network: n}
	for i := range hosts {
		n.Hosts = append(n.Hosts, &Host{Name: string(rune('a' + i)), IP: fmt.Sprintf("10.77.0.%d", i+1), network: n})
	}
	if err := n.startSwitch(); err != nil {
		need.Missing(t, "network namespaces with a bridge and veth pairs: %v", err)
	}
	for _, h := range n.Hosts {
		if err := h.start(n.Switch.enter()); err != nil {
			t.Fatalf("netns: starting host %s: %v", h.Name, err)
		}
		n.Switch.Run("ip", "link", "add", h.port(), "up", "mtu", "65535", "master", "br0",
			"type", "veth", "peer", "name", "eth0", "mtu", "1500", "netns", strconv.Itoa(h.pid))
		h.Run("sh", "-c", "ip link set lo up && ip address add "+h.IP+"/24 dev eth0 && ip link set eth0 up")
	}
	for _, h := range n.Hosts {
		h.awaitLink("eth0", h.port())
	}
	return n
}

// startSwitch uses a user namespace only if it must, since sshd and Slurm need the real root.
func (n *Network) startSwitch() error {
	n.t.Helper()
	need.Program(n.t, "ip")
	if os.Geteuid() != 0 || n.Switch.start(nil) != nil {
		n.userNS = true
		if err := n.Switch.start([]string{n.unshare, "--user", "--map-root-user", "--"}); err != nil {
			return err
		}
	}
	_, err := n.Switch.output(n.sh, "-c", "ip link add br0 up type bridge && ip link add probe type veth && ip link delete probe")
	return err
}

// hostsFile returns the initial contents of every /etc/hosts.
func (n *Network) hostsFile() string {
	text := "127.0.0.1 localhost\n::1 localhost ip6-localhost\n"
	for _, h := range n.Hosts {
		text += h.IP + " " + h.Name + "\n"
	}
	return text
}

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
	h.awaitLink("eth0", h.port())
	for _, each := range h.network.Hosts {
		each.Run("ip", "neighbour", "flush", "dev", "eth0") // forget ARP lookups that are about to fail
	}
}

// Shape limits what the host sends on eth0 to mbit Mbit/s. Zero lifts the limit.
func (h *Host) Shape(mbit int) {
	h.network.t.Helper()
	NIC{h, "eth0"}.Shape(mbit)
}

// ShapeInput is Shape for what the host receives.
func (h *Host) ShapeInput(mbit int) {
	h.network.t.Helper()
	NIC{h, "eth0"}.ShapeInput(mbit)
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
func (h *Host) AddInterface(name, address string) {
	h.network.t.Helper()
	h.addInterface(name, address, "br0")
}

func (h *Host) addInterface(name, address, bridge string) {
	h.network.t.Helper()
	port := NIC{h, name}.port()
	h.network.Switch.Run("ip", "link", "add", port, "up", "master", bridge, "type", "veth", "peer", "name", name, "netns", strconv.Itoa(h.pid))
	h.Run("ip", "address", "add", address, "dev", name)
	h.Run("ip", "link", "set", name, "up")
	h.awaitLink(name, port)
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

// awaitLink waits until an interface and its port on the switch both have a carrier.
// The kernel may take a second to report that.
func (h *Host) awaitLink(name, port string) {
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
