package hostinfo

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/allsum-go/allsum/internal/wire/mesh"
)

const (
	rdmaClass  = "sys/class/infiniband/"
	verbsClass = "sys/class/infiniband_verbs/"
	nodeDir    = "/dev/infiniband/" // has the device nodes of RDMA ports

	unknownState = "unknown" // of a port whose driver does not answer
)

func (m machine) ports(h *Host) {
	nodes := map[string]string{} // by device
	for _, node := range m.list(strings.TrimSuffix(verbsClass, "/")) {
		nodes[m.text(verbsClass+node+"/ibdev")] = node
	}
	m.eachPort(func(p Port, dir string) {
		pci := rdmaClass + p.Device + "/device/"
		bus := m.field(pci+"uevent", "PCI_SLOT_NAME=")
		p.State = parseState(m.text(dir + "state"))
		p.Layer = m.text(dir + "link_layer")
		p.Gbit = parseRate(m.text(dir + "rate"))
		if m.field(pci+"uevent", "DRIVER=") == "efa" { // for which the kernel says "Unknown"
			p.Layer = "EFA"
		}
		if m.managesNVSwitches(p, bus) {
			h.NVSwitchPorts = append(h.NVSwitchPorts, p.Name())
			return
		}
		if p.State == unknownState && !h.Skipped(PartRDMA) {
			h.skip(PartRDMA, unreadable)
		}
		p.Bus = bus
		p.PCIe = m.inSlot(bus, m.lanes(pci))
		p.PCIeGeneration = m.generation(pci, bus)
		if place, ok := m.pciDevice("", bus); ok {
			p.RootPort = place.rootPort()
		}
		p.Node = nodes[p.Device]
		p.NodeError = m.nodeError(p.Node, len(nodes) > 0)
		h.RDMA = append(h.RDMA, p)
	})
}

// managesNVSwitches recognizes the bridge to the NVSwitches of an HGX B200 or B300: one
// ConnectX-7 with four physical InfiniBand functions, which no network card has. Its
// vital product data would say so too, but only root can read that.
func (m machine) managesNVSwitches(p Port, bus string) bool {
	const connectX7, infiniBand, maxGbit = "0x1021", "0x0207", 100
	card, _, _ := strings.Cut(bus, ".")
	fourth := pciDevices + card + ".3/"
	return p.Gbit <= maxGbit && m.text(fourth+"device") == connectX7 && strings.HasPrefix(m.text(fourth+"class"), infiniBand)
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
	return cmp.Or(strings.ToLower(strings.TrimSpace(name)), unknownState)
}

// parseRate reads "400 Gb/sec (4X NDR)" or "2.5 Gb/sec (1X)".
func parseRate(text string) float64 {
	number, _, _ := strings.Cut(text, " ")
	if rate, err := strconv.ParseFloat(number, 64); err == nil && rate > 0 && rate < 1e6 {
		return rate
	}
	return 0
}

// gidTables reads the GIDs of the active RoCE ports.
func (m machine) gidTables(h *Host) {
	chosen, _ := strconv.Atoi(h.Settings["NCCL_IB_GID_INDEX"])
	h.RDMA = slices.Clone(h.RDMA)
	for i, p := range h.RDMA {
		if p.Active() && p.IsRoCE() {
			h.RDMA[i].GIDs = m.gids(fmt.Sprintf("%s%s/ports/%d/", rdmaClass, p.Device, p.Number), chosen)
		}
	}
}

// gids reads the entries in use of a port's GID table, and always the one at the index chosen.
//
// A table has up to 1,024 files, and the kernel fills it from the start. But a container
// sees only its own entries, so there are gaps. The search therefore ends at a long
// gap, or at a shorter one once it has found an address.
func (m machine) gids(dir string, chosen int) []GID {
	const longGap, shortGap = 256, 16
	var gids []GID
	gap, end := longGap, longGap
	for _, entry := range m.list(dir + "gids") {
		index, err := strconv.Atoi(entry)
		if err != nil || index > end && index != chosen {
			continue
		}
		addr, used := parseGID(m.text(dir + "gids/" + entry))
		if !used {
			continue
		}
		version := map[string]int{"IB/RoCE v1": 1, "RoCE v2": 2}[m.text(dir+"gid_attrs/types/"+entry)]
		gids = append(gids, GID{Index: index, RoCE: version, Addr: addr})
		if addr.IsValid() {
			gap = shortGap
		}
		end = index + gap
	}
	return gids
}

func parseGID(text string) (addr netip.Addr, used bool) {
	addr, err := netip.ParseAddr(text)
	switch {
	case err != nil || addr.IsUnspecified() || addr == netip.MustParseAddr("fe80::"): // as older kernels show a free entry
		return netip.Addr{}, false
	case mesh.LinkLocal6(addr.Unmap()):
		return netip.Addr{}, true
	}
	return addr.Unmap(), true
}
