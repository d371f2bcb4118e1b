package hostinfo

import (
	"crypto/sha256"
	"fmt"
	"time"
	"unsafe"
)

// This file asks NVML where a GPU's NVLinks lead.

// Values from nvml.h.
const (
	nvmlMaxLinks     = 36
	nvmlLinkToSwitch = 2

	nvmlFabricNotStarted, nvmlFabricInProgress, nvmlFabricCompleted = 1, 2, 3
)

// fabricTimeout is how long the GPUs have to register with the fabric manager. Without
// persistence mode, they begin that only when NVML wakes them.
const fabricTimeout = 3 * time.Second

// nvmlFabricInfo is nvmlGpuFabricInfo_t.
type nvmlFabricInfo struct {
	cluster [16]byte
	status  int32
	clique  uint32
	state   uint8
}

// nvmlFabricInfoV2 is nvmlGpuFabricInfo_v2_t.
type nvmlFabricInfoV2 struct {
	version uint32
	nvmlFabricInfo
	_ uint32
}

func (d *nvmlDevice) addNVLinks(g *GPU) {
	for link := range uintptr(nvmlMaxLinks) {
		var active, remoteType uint32
		if !d.query("nvmlDeviceGetNvLinkState", link, uintptr(unsafe.Pointer(&active))) {
			continue
		}
		g.NVLinks.Of++
		if active == 0 {
			continue
		}
		g.NVLinks.Up++
		var remote nvmlPCIInfo
		switch {
		case d.query("nvmlDeviceGetNvLinkRemoteDeviceType", link, uintptr(unsafe.Pointer(&remoteType))) && remoteType == nvmlLinkToSwitch:
			g.NVSwitch = true
		case d.query("nvmlDeviceGetNvLinkRemotePciInfo_v2", link, uintptr(unsafe.Pointer(&remote))):
			if g.NVLinkPeers == nil {
				g.NVLinkPeers = map[string]int{}
			}
			g.NVLinkPeers[remote.busID()]++
		}
	}
}

// fabric returns nil for a GPU that need not register with a fabric manager.
func (d *nvmlDevice) fabric() *Fabric {
	info := d.fabricInfo()
	for info.state == nvmlFabricInProgress && time.Now().Before(d.fabricDeadline) {
		time.Sleep(100 * time.Millisecond)
		info = d.fabricInfo()
	}
	switch {
	case info.state == nvmlFabricNotStarted:
		return &Fabric{Error: "its registration has not started"}
	case info.state == nvmlFabricInProgress:
		return &Fabric{Error: "its registration does not end"}
	case info.state != nvmlFabricCompleted:
		return nil
	case info.status != nvmlSuccess:
		return &Fabric{Error: "its registration failed with " + d.explain(info.status)}
	case info.cluster == [16]byte{}: // the fabric ends at this host
		return new(Fabric)
	}
	hash := sha256.Sum256(fmt.Append(nil, info.cluster, info.clique))
	return &Fabric{Domain: fmt.Sprintf("%x", hash[:4])}
}

func (d *nvmlDevice) fabricInfo() nvmlFabricInfo {
	var info nvmlFabricInfoV2
	info.version = uint32(unsafe.Sizeof(info)) | 2<<24
	if d.query("nvmlDeviceGetGpuFabricInfoV", uintptr(unsafe.Pointer(&info))) ||
		d.query("nvmlDeviceGetGpuFabricInfo", uintptr(unsafe.Pointer(&info.nvmlFabricInfo))) { // in older drivers
		return info.nvmlFabricInfo
	}
	return nvmlFabricInfo{}
}
