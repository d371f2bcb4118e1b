package hostinfo

import (
	"cmp"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
)

// This file reads what sysfs and procfs say of the GPUs: their driver, and their nearest NICs.

var driverRelease = regexp.MustCompile(`\b\d{3,}\.\d+(\.\d+)?\b`)

// peerMemoryFiles are the files that NCCL looks for to detect a peer memory module.
var peerMemoryFiles = []string{
	"sys/module/nvidia_peermem/version", "sys/kernel/mm/memory_peers/nv_mem/version", "sys/kernel/mm/memory_peers/nv_mem_nc/version",
}

// driver reads the version of the GPUs' kernel module, and its support for GPUDirect.
func (m machine) driver(h *Host) {
	banner := m.field("proc/driver/nvidia/version", "NVRM version:")
	h.Driver = cmp.Or(m.text("sys/module/nvidia/version"), driverRelease.FindString(banner), m.text("sys/module/amdgpu/version"))

	var major, minor int
	_, _ = fmt.Sscanf(m.text("proc/sys/kernel/osrelease"), "%d.%d", &major, &minor) // 0.0 is not known
	switch {
	case len(h.RDMA) == 0:
	case slices.ContainsFunc(peerMemoryFiles, m.exists):
		h.GPUDirect = PeerMemory
	case banner == "": // not NVIDIA's driver
	case !strings.Contains(banner, "Open Kernel Module"):
		h.GPUDirect = NoGPUDirect
	case major > 5 || major == 5 && minor >= 12:
		h.GPUDirect = DMABuf
	default: // not known, since a vendor may have added DMA-BUF to an older kernel
	}
}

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
