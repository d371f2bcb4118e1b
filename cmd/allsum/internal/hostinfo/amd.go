package hostinfo

import (
	"cmp"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// amdGPUs reads what the amdgpu driver says in sysfs of the GPUs that this process may use.
func (m machine) amdGPUs(h *Host) {
	for index, bus := range m.gpusOnBus("AMD") {
		dir := pciDevices + bus + "/"
		nodes, _ := fs.Glob(m.root, dir+"drm/renderD*")
		if !slices.ContainsFunc(nodes, func(node string) bool { return m.access("/dev/dri/"+path.Base(node)) == nil }) {
			continue
		}
		g := GPU{
			Index: index, Bus: bus, Model: cmp.Or(m.text(dir+"product_name"), "AMD GPU "+m.text(dir+"device")),
			PCIe: m.amdLanes(bus), XGMI: parseXGMILinks(m.text(dir + "xgmi_num_links")), ECC: m.amdECC(dir),
		}
		// A graphics card, which has no ECC, narrows its link whenever it is idle.
		g.PCIeIdle = g.ECC == nil && g.XGMI.Of == 0 && g.pcieReduced()
		if mode := m.text(dir + "current_compute_partition"); mode != "SPX" && strings.HasSuffix(mode, "PX") {
			g.Partition = mode
		}
		h.GPUs = append(h.GPUs, g)
	}
	if len(h.GPUs) == 0 {
		h.skip(PartGPUs, "this process may use none of their nodes in /dev/dri")
		return
	}
	h.skip("the GPUs' throttling and PCIe speed", "allsum cannot read these on AMD GPUs")
}

// amdLanes returns the lanes between a GPU and its slot. Most of AMD's GPUs have a PCIe
// switch inside, and their link to that is always whole.
func (m machine) amdLanes(bus string) Lanes {
	downstream := m.bridgeAbove(bus)
	upstream := m.bridgeAbove(downstream)
	if vendor := m.text(pciDevices + upstream + "/vendor"); vendor == "0x1002" || vendor == "0x1022" {
		bus = upstream
	}
	return m.inSlot(bus, m.lanes(pciDevices+bus+"/"))
}

// parseXGMILinks reads "00 01 01 01": the links to each GPU of the hive, of which one is itself.
func parseXGMILinks(text string) Lanes {
	counts := strings.Fields(text)
	peers := Lanes{Of: max(len(counts)-1, 0)}
	for _, count := range counts {
		if n, _ := strconv.ParseUint(count, 16, 8); n > 0 {
			peers.Up = min(peers.Up+1, peers.Of)
		}
	}
	return peers
}

// amdECC reads the counts of the memory controller, which are lines such as "ue: 0".
func (m machine) amdECC(dir string) *ECC {
	for _, file := range []string{"ras/umc_err_count", "ras/aca_umc"} { // the second is the MI300's
		uncorrected, err := strconv.ParseUint(m.field(dir+file, "ue:"), 10, 64)
		if err == nil {
			corrected, _ := strconv.ParseUint(m.field(dir+file, "ce:"), 10, 64)
			return &ECC{Corrected: corrected, Uncorrected: uncorrected}
		}
	}
	return nil
}
