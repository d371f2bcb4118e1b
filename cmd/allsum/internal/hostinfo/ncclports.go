package hostinfo

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// This file tells which RDMA ports NCCL's settings let it use.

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

// IsSet reports whether a setting is a number other than 0. NCCL too takes only numbers.
func (h *Host) IsSet(name string) bool {
	number, _ := strconv.ParseInt(h.Settings[name], 0, 64)
	return number != 0
}

// IsEFA tells the ports that NCCL uses through aws-ofi-nccl, which ignores all NCCL_IB_ settings.
func (p Port) IsEFA() bool { return p.Layer == "EFA" }

// ActivePorts returns the RDMA ports that can carry data.
func (h *Host) ActivePorts() []Port {
	return slices.DeleteFunc(slices.Clone(h.RDMA), func(p Port) bool { return !p.Active() })
}

// ChosenPorts returns the active ports that NCCL_IB_HCA allows.
func (h *Host) ChosenPorts() []Port {
	return slices.DeleteFunc(h.ActivePorts(), func(p Port) bool { return !p.IsEFA() && !hcaSelects(h.Settings["NCCL_IB_HCA"], p) })
}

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
