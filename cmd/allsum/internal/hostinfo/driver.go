package hostinfo

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var driverRelease = regexp.MustCompile(`\b\d{3,}\.\d+(\.\d+)?\b`)

// peerMemoryFiles are those by which NCCL knows a peer memory module.
var peerMemoryFiles = []string{
	"sys/module/nvidia_peermem/version", "sys/kernel/mm/memory_peers/nv_mem/version", "sys/kernel/mm/memory_peers/nv_mem_nc/version",
}

// driver reads what the GPUs' kernel module tells without a library.
func (m machine) driver(h *Host) {
	banner := m.field("proc/driver/nvidia/version", "NVRM version:")
	h.Driver = cmp.Or(m.text("sys/module/nvidia/version"), driverRelease.FindString(banner), m.text("sys/module/amdgpu/version"))

	var major, minor int
	_, _ = fmt.Sscanf(m.text("proc/sys/kernel/osrelease"), "%d.%d", &major, &minor) // 0.0 is not known
	switch {
	case len(h.RDMA) == 0:
	case slices.ContainsFunc(peerMemoryFiles, m.exists):
		h.GPUDirect = PeerMemory
	case banner == "":
	case !strings.Contains(banner, "Open Kernel Module"):
		h.GPUDirect = NoGPUDirect
	case major > 5 || major == 5 && minor >= 12:
		h.GPUDirect = DMABuf
	} // a vendor may have added DMA-BUF to an older kernel
}
