package hostinfo

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// A Row is one line of a host's facts, in words. Its text may come from another
// host, so it must be escaped where it is shown.
type Row struct{ Topic, Text string }

// Rows returns the facts for display. Those of one topic are together.
func (h *Host) Rows() []Row {
	const maxRouteRows = 12 // so that they do not fill a screen; the JSON has all
	var rows []Row
	add := func(topic string, parts ...string) {
		if text := commas(parts...); text != "" {
			rows = append(rows, Row{topic, text})
		}
	}
	add("system", h.System)
	for _, in := range h.Interfaces {
		if in.hasAddress() || in.Mbit > 0 {
			add("interface", in.String())
		}
	}
	for i, r := range h.Routes {
		if i == maxRouteRows {
			add("route", fmt.Sprintf("and %d more", len(h.Routes)-i))
			break
		}
		add("route", r.String())
	}
	for _, g := range h.GPUs {
		add("gpu", g.String())
	}
	switch {
	case h.GPUsOnBus > len(h.GPUs):
		add("gpu", fmt.Sprintf("%d on the PCI bus", h.GPUsOnBus), when(len(h.MissingGPUs) > 0, "NVML lacks "+commas(h.MissingGPUs...)))
	case len(h.GPUs) == 0 && !h.Skipped(PartGPUs):
		add("gpu", "none")
	}
	for _, p := range h.RDMA {
		add("rdma", p.String())
	}
	add("rdma", when(len(h.NVSwitchPorts) > 0, "only to the NVSwitches: "+commas(h.NVSwitchPorts...)))
	if len(h.RDMA) == 0 && !h.Skipped(PartRDMA) {
		add("rdma", "none")
	}
	add("rdma", when(h.GPUDirect != "", "GPUDirect: "+string(h.GPUDirect)))
	add("library", when(h.Driver != "", "GPU driver "+h.Driver), when(h.CUDA != "", "for CUDA up to "+h.CUDA))
	add("library", h.NVML.describe("NVML"))
	add("library", h.NCCL.describe("NCCL"))
	add("library", h.Verbs.describe("libibverbs"))
	add("limits", when(h.Limits.Files != nil, "open files "+h.Limits.Files.count()),
		when(h.Limits.Locked != nil, "locked memory "+h.Limits.Locked.Bytes()),
		when(h.Limits.ShmFree != nil, "free in /dev/shm "+h.Limits.ShmFree.Bytes()))
	for _, device := range slices.Sorted(maps.Keys(h.Counters)) {
		var counts []string
		for _, name := range slices.Sorted(maps.Keys(h.Counters[device])) {
			// Every link was down once, before it came up.
			if n := h.Counters[device][name]; name != "carrier_down_count" || n > 1 {
				counts = append(counts, fmt.Sprint(name, " ", n))
			}
		}
		add("errors", when(len(counts) > 0, device+": "+commas(counts...)))
	}
	for _, name := range slices.Sorted(maps.Keys(h.Settings)) {
		add("setting", name+"="+h.Settings[name])
	}
	for _, what := range h.NotChecked {
		add("not checked", what)
	}
	return rows
}

// commas joins the parts that are not empty.
func commas(parts ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(parts), func(part string) bool { return part == "" }), ", ")
}

// when returns the text if the condition holds, and otherwise "".
func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func (in Interface) String() string {
	parts := []string{when(!in.Up, "down")}
	for _, prefix := range in.Addrs {
		parts = append(parts, when(!mesh.LinkLocal6(prefix.Addr()), prefix.String()))
	}
	parts = append(parts, fmt.Sprint("MTU ", in.MTU), when(in.Mbit > 0, fmt.Sprint(float64(in.Mbit)/1000, " Gbit/s")))
	return in.Name + ": " + commas(parts...)
}

func (r Route) String() string {
	return cmp.Or(when(r.To.Bits() == 0, "default"), r.To.String()) + when(r.Via.IsValid(), " via "+r.Via.String()) +
		" on " + r.Interface + when(r.Metric != 0, fmt.Sprint(", metric ", r.Metric))
}

// nicPaths has the words for each value of [GPU.NICVia].
var nicPaths = map[string]string{
	"switch": "one PCIe switch", "bridge": "one host bridge", "node": "one NUMA node", "system": "another NUMA node",
}

func (g GPU) String() string {
	parts := []string{
		g.Model, g.Bus, g.Error, when(g.Recovery != "", "needs "+string(g.Recovery)),
		when(g.MIG, "MIG on"), when(g.Partition != "", "partitioned as "+g.Partition),
		when(g.Celsius > 0, fmt.Sprint(g.Celsius, " C")), g.PCIe.pcie(), g.PCIeGeneration.ifSlow(), when(g.PCIeIdle, "idle"),
		when(g.NVLinks.Of > 0, fmt.Sprintf("%d of %d NVLinks up", g.NVLinks.Up, g.NVLinks.Of)),
		when(g.XGMI.Of > 0, fmt.Sprintf("XGMI to %d of %d GPUs", g.XGMI.Up, g.XGMI.Of)), g.Fabric.String(), g.ECC.String(),
	}
	for _, t := range g.Throttled {
		parts = append(parts, "throttled by "+string(t))
	}
	parts = append(parts, when(g.NIC != "", "nearest "+g.NIC+" ("+nicPaths[g.NICVia]+")"))
	return fmt.Sprint(g.Index, ": ", commas(parts...))
}

func (l Lanes) pcie() string {
	return when(l.Of > 0, fmt.Sprint("PCIe x", l.Up)+when(l.Up < l.Of, fmt.Sprint(" of x", l.Of)))
}

func (g Generation) ifSlow() string {
	return when(g.Now < g.Of, fmt.Sprintf("PCIe generation %d of %d", g.Now, g.Of))
}

func (f *Fabric) String() string {
	switch {
	case f == nil:
		return ""
	case f.Error != "":
		return "not in the NVLink fabric: " + f.Error
	}
	return when(f.Domain != "", "NVLink domain "+f.Domain)
}

func (e *ECC) String() string {
	if e == nil {
		return "ECC not reported"
	}
	return cmp.Or(commas(
		when(e.Uncorrected > 0, fmt.Sprint("uncorrected ECC errors: ", e.Uncorrected)),
		when(e.Corrected > 0, fmt.Sprint("corrected ECC errors: ", e.Corrected)),
		when(e.RepairPending, "a repair of its memory awaits a reset"),
		when(e.RepairFailed, "a row of its memory could not be remapped"),
	), "no ECC errors")
}

func (p Port) String() string {
	parts := []string{p.State, p.Layer, when(p.Active() && p.Gbit > 0, fmt.Sprint(p.Gbit, " Gbit/s")), p.PCIe.pcie(), p.PCIeGeneration.ifSlow()}
	parts = append(parts, cmp.Or(when(p.NodeError != "", p.NodePath()+" is "+p.NodeError), p.Node))
	for _, gid := range p.GIDs {
		parts = append(parts, when(gid.Addr.IsValid() && gid.RoCE != 1, fmt.Sprintf("GID %d is %v", gid.Index, gid.Addr)))
	}
	return p.Name() + ": " + commas(parts...)
}

// NodePath returns the port's device node, or a pattern if its name is not known.
func (p Port) NodePath() string { return nodeDir + cmp.Or(p.Node, "uverbs*") }

func (l *Library) describe(name string) string {
	switch {
	case l == nil:
		return ""
	case l.Error != "":
		return name + " is not usable: " + l.Error
	}
	return name + when(l.Version != "", " "+l.Version) + when(l.Path != "", " from "+l.Path)
}

func (l *Limit) count() string {
	switch {
	case l == nil:
		return "unknown"
	case *l == Unlimited:
		return "unlimited"
	}
	return fmt.Sprint(int64(*l))
}

// Bytes writes a limit on memory, as in "64 MiB".
func (l *Limit) Bytes() string {
	if l == nil || *l == Unlimited {
		return l.count()
	}
	n := float64(*l) / 1024
	units := []string{"KiB", "MiB", "GiB", "TiB"}
	for ; n >= 1024 && len(units) > 1; n /= 1024 {
		units = units[1:]
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", n), ".0") + " " + units[0]
}
