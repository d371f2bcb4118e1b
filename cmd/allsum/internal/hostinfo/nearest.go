package hostinfo

import (
	"io/fs"
	"slices"
	"strings"
)

// A slot is a device's place on the PCI bus.
type slot struct {
	name string
	path []string // the host bridge, each bridge below it, and the device
	numa string
}

func (m machine) slot(name, bus string) (slot, bool) {
	dir := "sys/bus/pci/devices/" + bus
	target, _ := fs.ReadLink(m.root, dir)
	_, path, found := strings.Cut(target, "/devices/")
	parts := strings.Split(path, "/")
	bridge := slices.IndexFunc(parts, func(part string) bool { return strings.HasPrefix(part, "pci") })
	return slot{name, parts[max(bridge, 0):], m.text(dir + "/numa_node")}, found && bridge >= 0
}

// nearness grows with each bridge that two devices share.
func (s slot) nearness(to slot) (score int, via string) {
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

// nearestNICs gives each GPU its nearest NIC; of several as near, the least taken.
func (m machine) nearestNICs(h *Host) {
	var nics []slot
	add := func(name, dir string) {
		if s, ok := m.slot(name, m.field(dir+"/device/uevent", "PCI_SLOT_NAME=")); ok {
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
		g, best := &h.GPUs[i], -1
		own, ok := m.slot("", g.Bus)
		if !ok {
			continue
		}
		for _, nic := range nics {
			if score, via := own.nearness(nic); score > best || score == best && taken[nic.name] < taken[g.NIC] {
				best, g.NIC, g.NICVia = score, nic.name, via
			}
		}
		taken[g.NIC]++
	}
}
