package hostinfo

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// A Kubernetes node has an interface for each pod, an address for each service,
// and a route for each other node. These limits keep a report of many such nodes small.
const (
	maxUnaddressed = 16 // interfaces without an address that reaches beyond their link
	maxAddrs       = 32 // of one interface
	maxRoutes      = 128
)

// kernelInterfaces lists the interfaces. Each one's addresses are in the order of
// getifaddrs, which reads the same netlink dump: IPv4 first.
func kernelInterfaces() ([]Interface, error) {
	all, err := net.Interfaces()
	interfaces := make([]Interface, len(all))
	for i, in := range all {
		interfaces[i] = Interface{Name: in.Name, Up: mesh.Running(in), MTU: in.MTU, Addrs: []netip.Prefix{}}
		addrs, _ := in.Addrs() // an interface that just went away has none
		for _, addr := range addrs {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
				interfaces[i].Addrs = append(interfaces[i].Addrs, prefix)
			}
		}
	}
	return interfaces, err
}

// hasAddress reports whether the interface has an address, apart from the
// link-local one that IPv6 gives to all.
func (in Interface) hasAddress() bool {
	return slices.ContainsFunc(in.Addrs, func(p netip.Prefix) bool { return !mesh.LinkLocal6(p.Addr()) })
}

func (m machine) network(h *Host) {
	all, err := m.interfaces()
	if err != nil {
		h.skip("interfaces", err.Error())
	}
	unaddressed := 0
	for _, in := range all {
		if len(in.Addrs) > maxAddrs {
			h.skip(fmt.Sprintf("%d more addresses of %s", len(in.Addrs)-maxAddrs, in.Name), "too many")
			in.Addrs = in.Addrs[:maxAddrs]
		}
		if !in.hasAddress() {
			unaddressed++
			if unaddressed > maxUnaddressed {
				continue
			}
		}
		h.Interfaces = append(h.Interfaces, in)
	}
	if unaddressed > maxUnaddressed {
		h.skip(fmt.Sprintf("%d more interfaces without an address", unaddressed-maxUnaddressed), "too many")
	}
	m.routes(h)
}

func (m machine) speeds(h *Host) {
	h.Interfaces = slices.Clone(h.Interfaces)
	for i, in := range h.Interfaces {
		if in.Up {
			h.Interfaces[i].Mbit = m.ratedSpeed(in.Name, 3)
		}
	}
}

// virtualNICs are the drivers of virtual machines. The speed that they report is not
// what the hypervisor allows.
var virtualNICs = []string{"virtio_net", "vmxnet3", "hv_netvsc", "mana", "vif", "gve", "ena", "e1000", "iavf", "ixgbevf"}

// ratedSpeed returns what one connection could get, in Mbit/s. For a bond or a
// VLAN that is the speed of the fastest device at most depth levels under it.
func (m machine) ratedSpeed(name string, depth int) int {
	dir := "sys/class/net/" + name
	if m.exists(dir + "/device") {
		if slices.Contains(virtualNICs, m.field(dir+"/device/uevent", "DRIVER=")) {
			return 0
		}
		return m.number(dir + "/speed")
	}
	fastest := 0
	if kind := m.field(dir+"/uevent", "DEVTYPE="); depth > 0 && (kind == "bond" || kind == "vlan") {
		for _, entry := range m.list(dir) {
			if lower, ok := strings.CutPrefix(entry, "lower_"); ok {
				fastest = max(fastest, m.ratedSpeed(lower, depth-1))
			}
		}
	}
	return fastest
}
