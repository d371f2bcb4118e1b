package hostinfo

import (
	"io/fs"
	"slices"
	"strings"

	gpubackend "github.com/allsum-go/allsum/internal/backend/gpu"
)

const pciDevices = "sys/bus/pci/devices/"

// gpusOnBus returns the bus ids of a vendor's GPUs, in order.
func (m machine) gpusOnBus(vendor string) []string {
	all := m.list(strings.TrimSuffix(pciDevices, "/"))
	return slices.DeleteFunc(all, func(bus string) bool { return gpubackend.VendorOf(m.root, pciDevices+bus) != vendor })
}

// A pciDevice is a device's place on the PCI bus.
type pciDevice struct {
	name string
	path []string // the host bridge, each bridge below it, and the device
	numa int
}

func (m machine) pciDevice(name, bus string) (pciDevice, bool) {
	target, _ := fs.ReadLink(m.root, pciDevices+bus)
	_, path, found := strings.Cut(target, "/devices/")
	parts := strings.Split(path, "/")
	bridge := slices.IndexFunc(parts, func(part string) bool { return strings.HasPrefix(part, "pci") })
	return pciDevice{name, parts[max(bridge, 0):], m.number(pciDevices + bus + "/numa_node")}, found && bridge >= 0
}

// rootPort returns the bridge by which the device's branch leaves the CPU, or "" if it has none.
func (s pciDevice) rootPort() string {
	if len(s.path) < 3 {
		return ""
	}
	return s.path[1]
}

// bridgeAbove returns the bus id of the bridge that a device is plugged into, or "".
func (m machine) bridgeAbove(bus string) string {
	s, ok := m.pciDevice("", bus)
	if !ok || s.rootPort() == "" {
		return ""
	}
	return s.path[len(s.path)-2]
}

// inSlot lowers a device's most lanes to those of its slot. A slot that claims fewer
// lanes than are up is a hypervisor's, and is not believed.
func (m machine) inSlot(bus string, lanes Lanes) Lanes {
	if slot := m.number(pciDevices + m.bridgeAbove(bus) + "/max_link_width"); slot >= lanes.Up {
		lanes.Of = min(lanes.Of, slot)
	}
	return lanes
}

// lanes reads the width of the link of the PCI device in a directory. A virtual function
// has no lanes of its own, and shows 0 or 255.
func (m machine) lanes(dir string) Lanes {
	l := Lanes{Up: m.number(dir + "current_link_width"), Of: m.number(dir + "max_link_width")}
	if l.Up == 0 || l.Up > l.Of || l.Of > 32 {
		return Lanes{}
	}
	return l
}

// generation reads the speed of the link of the PCI device in a directory, which has a bus id.
func (m machine) generation(dir, bus string) Generation {
	read := func(file string) int { // such as "16.0 GT/s PCIe"
		return 1 + slices.Index([]float64{2.5, 5, 8, 16, 32, 64}, parseRate(m.text(file)))
	}
	g := Generation{Now: read(dir + "current_link_speed"), Of: read(dir + "max_link_speed")}
	if g.Now == 0 || g.Now > g.Of {
		return Generation{}
	}
	if slot := read(pciDevices + m.bridgeAbove(bus) + "/max_link_speed"); slot >= g.Now {
		g.Of = min(g.Of, slot)
	}
	return g
}

// nearness returns a score that grows with each bridge that two devices share, and
// the value for [GPU.NICVia].
func (s pciDevice) nearness(to pciDevice) (score int, via string) {
	shared := 0
	for shared < min(len(s.path), len(to.path)) && s.path[shared] == to.path[shared] {
		shared++
	}
	switch {
	case shared > 1:
		return 1 + shared, "switch"
	case shared == 1:
		return 2, "bridge"
	case s.numa == to.numa:
		return 1, "node"
	}
	return 0, "system"
}
