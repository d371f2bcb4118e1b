package hostinfo

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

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
