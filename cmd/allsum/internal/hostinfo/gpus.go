package hostinfo

import (
	"cmp"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
)

// This file reads what sysfs and procfs say of the GPUs: their driver, and their places on the PCI bus.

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

// placeGPUs gives each GPU its slot and its nearest NIC. Of several NICs that are equally
// near, it takes the one that the fewest GPUs have so far.
func (m machine) placeGPUs(h *Host) {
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
		g.RootPort = own.rootPort()
		g.NUMA = own.numa
		g.PCIe = m.inSlot(g.Bus, g.PCIe)
		g.PCIeIdle = g.PCIeIdle && g.pcieReduced()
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

// pcieReduced reports whether the GPU's link is narrower or slower than it can be.
func (g GPU) pcieReduced() bool {
	return g.PCIe.Up < g.PCIe.Of || g.PCIeGeneration.Now < g.PCIeGeneration.Of
}

// missingGPUs returns the GPUs on the bus that are of the same model as one that NVML
// lists, and that nothing explains to be absent from its list.
func (m machine) missingGPUs(listed []GPU) (missing []string) {
	model := func(bus string) string { return m.text(pciDevices+bus+"/vendor") + m.text(pciDevices+bus+"/device") }
	models := map[string]bool{}
	for _, g := range listed {
		if g.Bus == "" { // a lost GPU may be any of those on the bus
			return nil
		}
		models[model(g.Bus)] = true
	}
	// A container or a cgroup withholds a GPU by its device node.
	nodes, _ := fs.Glob(m.root, "dev/nvidia[0-9]*")
	usable := slices.DeleteFunc(slices.Clone(nodes), func(node string) bool { return m.access("/"+node) != nil })
	withheld := len(nodes) > 0 && len(usable) <= len(listed)

	for _, bus := range m.gpusOnBus("NVIDIA") {
		if !models[model(bus)] || slices.ContainsFunc(listed, func(g GPU) bool { return g.Bus == bus }) {
			continue
		}
		driver := m.field(pciDevices+bus+"/uevent", "DRIVER=")
		failedToAttach := driver == "" && m.exists(pciDevices+bus+"/uevent")
		otherDriver := driver != "" && driver != "nvidia" // such as vfio-pci, for a virtual machine
		if failedToAttach || !withheld && !otherDriver {
			missing = append(missing, bus)
		}
	}
	return missing
}

// MergeGPUs adds GPUs that were collected later, or by other processes of the host. Under
// Slurm, for example, each task may see only its own.
func (h *Host) MergeGPUs(more []GPU) {
	h.GPUs = slices.Clone(h.GPUs)
	complete := len(h.GPUs) >= h.GPUsOnBus // so the numbers are the host's own
	renumber := false
	for _, g := range more {
		// A lost GPU has no bus id. Unless its number tells which it is, all those count as one.
		same := func(old GPU) bool {
			if complete && (old.Bus == "" || g.Bus == "") {
				return old.Index == g.Index
			}
			return old.Bus == g.Bus
		}
		if i := slices.IndexFunc(h.GPUs, same); i >= 0 {
			g.Index = h.GPUs[i].Index
			h.GPUs[i] = g
		} else {
			h.GPUs = append(h.GPUs, g)
			renumber = renumber || g.Bus != ""
		}
		h.MissingGPUs = slices.DeleteFunc(slices.Clone(h.MissingGPUs), func(bus string) bool { return bus == g.Bus })
	}
	if renumber { // each process has numbered its own from 0
		const last = "~" // sorts after every bus id
		slices.SortFunc(h.GPUs, func(a, b GPU) int { return strings.Compare(cmp.Or(a.Bus, last), cmp.Or(b.Bus, last)) })
		for i := range h.GPUs {
			h.GPUs[i].Index = i
		}
	}
	h.noteUncheckedGPUs()
}
