package hostinfo

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// This file tells which RDMA ports NCCL's settings let it use, and with which GIDs.

// RDMATurnedOff returns the setting that keeps NCCL from the host's RDMA ports, if one does.
func (h *Host) RDMATurnedOff() string {
	is := func(name string, values ...string) string {
		value := h.Settings[name]
		return when(slices.Contains(values, strings.ToLower(value)), name+" is "+value)
	}
	active := h.ActivePorts()
	if slices.ContainsFunc(active, Port.IsEFA) {
		return cmp.Or(is("NCCL_NET", "socket"), is("NCCL_NET_PLUGIN", "none"), is("FI_PROVIDER", "tcp", "sockets"))
	}
	return cmp.Or(
		is("NCCL_NET", "socket"),
		when(len(active) > 0 && len(h.ChosenPorts()) == 0, "NCCL_IB_HCA="+h.Settings["NCCL_IB_HCA"]+" selects no active port"),
		when(h.IsSet("NCCL_IB_DISABLE"), "NCCL_IB_DISABLE is "+h.Settings["NCCL_IB_DISABLE"]+", which turns RDMA off unless a network plug-in is loaded"),
	)
}

// Number returns the value of a setting, or the default if it is no number. NCCL too takes only numbers.
func (h *Host) Number(name string, byDefault int) int {
	number, err := strconv.ParseInt(h.Settings[name], 0, 0)
	if err != nil {
		return byDefault
	}
	return int(number)
}

// IsSet reports whether a setting is a number other than 0.
func (h *Host) IsSet(name string) bool { return h.Number(name, 0) != 0 }

// NCCLMinor returns the 28 of NCCL 2.28.9, or 0 if the version is not known.
func (h *Host) NCCLMinor() (minor int) {
	if h.NCCL != nil {
		_, _ = fmt.Sscanf(h.NCCL.Version, "2.%d", &minor) // an error leaves it unknown
	}
	return minor
}

// IsEFA tells the ports that NCCL uses through aws-ofi-nccl, which ignores all NCCL_IB_ settings.
func (p Port) IsEFA() bool { return p.Layer == "EFA" }

// ActivePorts returns the RDMA ports that can carry data.
func (h *Host) ActivePorts() []Port {
	return slices.DeleteFunc(slices.Clone(h.RDMA), func(p Port) bool { return !p.Active() })
}

// ChosenPorts returns the active ports that NCCL_IB_HCA allows.
func (h *Host) ChosenPorts() []Port {
	return slices.DeleteFunc(h.ActivePorts(), func(p Port) bool { return !h.Allows(p) })
}

// Allows reports whether NCCL_IB_HCA lets NCCL use a port.
func (h *Host) Allows(p Port) bool { return p.IsEFA() || hcaSelects(h.Settings["NCCL_IB_HCA"], p) }

// hcaSelects applies NCCL_IB_HCA: prefixes, each perhaps with ":port". A leading
// ^ excludes them, and a leading = asks for whole names.
func hcaSelects(list string, p Port) bool {
	list, exclude := strings.CutPrefix(list, "^")
	list, exact := strings.CutPrefix(list, "=")
	items := strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
	listed := len(items) == 0 || slices.ContainsFunc(items, func(item string) bool {
		name, rest, _ := strings.Cut(item, ":")
		port, _, _ := strings.Cut(rest, ":") // a rail and a plane may follow
		return (name == p.Device || !exact && strings.HasPrefix(p.Device, name)) && (port == "" || port == strconv.Itoa(p.Number))
	})
	return listed != exclude
}

// IsRoCE tells the ports that are addressed by GID alone.
func (p Port) IsRoCE() bool { return p.Layer == "Ethernet" }

// GID returns an entry of a RoCE port's table, and whether that is in use.
func (p Port) GID(index int) (GID, bool) {
	i := slices.IndexFunc(p.GIDs, func(g GID) bool { return g.Index == index })
	if i < 0 {
		return GID{Index: index}, false
	}
	return p.GIDs[i], true
}

// ChosenGID returns the index of the GID that NCCL takes on a RoCE port. The entry may be empty.
func (h *Host) ChosenGID(p Port) int {
	const choosesItself = 21 // the first version that does
	if index := h.Number("NCCL_IB_GID_INDEX", -1); index >= 0 {
		return index
	}
	if minor := h.NCCLMinor(); minor > 0 && minor < choosesItself {
		return 0
	}
	wantIPv4 := h.Settings["NCCL_IB_ADDR_FAMILY"] != "AF_INET6"
	version := h.Number("NCCL_IB_ROCE_VERSION_NUM", 2)
	within, err := netip.ParsePrefix(h.Settings["NCCL_IB_ADDR_RANGE"])
	anywhere := err != nil || within.Addr().Is4() != wantIPv4

	chosen, _ := p.GID(0)
	for _, g := range p.GIDs {
		if !g.Addr.IsValid() || g.Addr.Is4() != wantIPv4 || !anywhere && !within.Contains(g.Addr) {
			continue
		}
		wrongFamily := chosen.Addr.Is4() != wantIPv4 // an empty or link-local entry counts as IPv6
		if wrongFamily || g.RoCE == version && (chosen.RoCE != version || !chosen.Addr.IsValid()) {
			chosen = g
		}
	}
	return chosen.Index
}
