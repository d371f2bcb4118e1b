package hostinfo

import (
	"cmp"
	"errors"
	"io/fs"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

const (
	rdmaClass  = "sys/class/infiniband/"
	verbsClass = "sys/class/infiniband_verbs/"
	nodeDir    = "/dev/infiniband/" // has the device nodes of RDMA ports
)

func (m machine) ports() []Port {
	nodes := map[string]string{} // by device
	for _, node := range m.list(strings.TrimSuffix(verbsClass, "/")) {
		nodes[m.text(verbsClass+node+"/ibdev")] = node
	}
	var ports []Port
	m.eachPort(func(p Port, dir string) {
		pci := rdmaClass + p.Device + "/device/"
		p.State = parseState(m.text(dir + "state"))
		p.Layer = m.text(dir + "link_layer")
		p.Gbit = parseRate(m.text(dir + "rate"))
		// A virtual function has no lanes of its own, and shows 0 or 255.
		lanes := Lanes{Up: m.number(pci + "current_link_width"), Of: m.number(pci + "max_link_width")}
		if lanes.Up > 0 && lanes.Up <= lanes.Of && lanes.Of <= 32 {
			p.PCIe = lanes
		}
		p.Node = nodes[p.Device]
		p.NodeError = m.nodeError(p.Node, len(nodes) > 0)
		if p.Active() && p.Layer == "Ethernet" {
			p.GIDs = m.gids(dir)
		}
		ports = append(ports, p)
	})
	return ports
}

// eachPort visits each port, with only its name filled in, and its directory.
func (m machine) eachPort(visit func(p Port, dir string)) {
	for _, device := range m.list(strings.TrimSuffix(rdmaClass, "/")) {
		for _, name := range m.list(rdmaClass + device + "/ports") {
			if number, err := strconv.Atoi(name); err == nil {
				visit(Port{Device: device, Number: number}, rdmaClass+device+"/ports/"+name+"/")
			}
		}
	}
}

// nodeError says why a device's node cannot be used. If sysfs names no nodes
// at all, any node will do.
func (m machine) nodeError(node string, sysfsHasNodes bool) string {
	if node == "" {
		nodes := m.list(strings.Trim(nodeDir, "/"))
		i := slices.IndexFunc(nodes, func(name string) bool { return strings.HasPrefix(name, "uverbs") })
		if sysfsHasNodes || i < 0 {
			return "missing"
		}
		node = nodes[i]
	}
	switch err := m.access(nodeDir + node); {
	case err == nil:
		return ""
	case errors.Is(err, fs.ErrNotExist):
		return "missing"
	default:
		return "not permitted"
	}
}

// parseState reads "4: ACTIVE".
func parseState(text string) string {
	_, name, _ := strings.Cut(text, ":")
	return cmp.Or(strings.ToLower(strings.TrimSpace(name)), "unknown")
}

// parseRate reads "400 Gb/sec (4X NDR)" or "2.5 Gb/sec (1X)".
func parseRate(text string) float64 {
	number, _, _ := strings.Cut(text, " ")
	if rate, err := strconv.ParseFloat(number, 64); err == nil && rate > 0 && rate < 1e6 {
		return rate
	}
	return 0
}

// gids reads the entries in use of a port's GID table. A container sees only its own, so there are gaps.
func (m machine) gids(dir string) []GID {
	var gids []GID
	for _, entry := range m.list(dir + "gids") {
		index, err := strconv.Atoi(entry)
		addr, used := parseGID(m.text(dir + "gids/" + entry))
		if err == nil && used {
			version := map[string]int{"IB/RoCE v1": 1, "RoCE v2": 2}[m.text(dir+"gid_attrs/types/"+entry)]
			gids = append(gids, GID{Index: index, RoCE: version, Addr: addr})
		}
	}
	return gids
}

func parseGID(text string) (addr netip.Addr, used bool) {
	addr, err := netip.ParseAddr(text)
	switch {
	case err != nil || addr.IsUnspecified() || addr == netip.MustParseAddr("fe80::"): // as older kernels show a free entry
		return netip.Addr{}, false
	case linkLocal6(addr.Unmap()):
		return netip.Addr{}, true
	}
	return addr.Unmap(), true
}
