package hostinfo

import (
	"io/fs"
	"slices"
	"strings"
)

// A pciDevice is a device's place on the PCI bus.
type pciDevice struct {
	name string
	path []string // the host bridge, each bridge below it, and the device
	numa string
}

func (m machine) pciDevice(name, bus string) (pciDevice, bool) {
	dir := "sys/bus/pci/devices/" + bus
	target, _ := fs.ReadLink(m.root, dir)
	_, path, found := strings.Cut(target, "/devices/")
	parts := strings.Split(path, "/")
	bridge := slices.IndexFunc(parts, func(part string) bool { return strings.HasPrefix(part, "pci") })
	return pciDevice{name, parts[max(bridge, 0):], m.text(dir + "/numa_node")}, found && bridge >= 0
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

// nearestNICs gives each GPU its nearest NIC. Of several that are equally near, it
// takes the one that the fewest GPUs have so far.
func (m machine) nearestNICs(h *Host) {
	var nics []pciDevice
	add := func(name, dir string) {
		if s, ok := m.pciDevice(name, m.field(dir+"/device/uevent", "PCI_SLOT_NAME=")); ok {
			nics = append(nics, s)
		}
	}
	for _, p := range h.RDMA {
		if p.Active() {
			add(p.Name(), rdmaClass+p.Device)
		}
	}
	if len(nics) == 0 {
		for _, in := range h.Interfaces {
			if in.Up {
				add(in.Name, "sys/class/net/"+in.Name)
			}
		}
	}
	h.GPUs = slices.Clone(h.GPUs)
	taken := map[string]int{}
	for i := range h.GPUs {
		g := &h.GPUs[i]
		own, ok := m.pciDevice("", g.Bus)
		if !ok {
			continue
		}
		best := -1
		for _, nic := range nics {
			score, via := own.nearness(nic)
			if score > best || score == best && taken[nic.name] < taken[g.NIC] {
				best = score
				g.NIC, g.NICVia = nic.name, via
			}
		}
		taken[g.NIC]++
	}
}
