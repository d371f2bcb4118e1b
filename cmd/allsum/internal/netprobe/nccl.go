package netprobe

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// The variables that decide NCCL's addresses.
const (
	NCCLSetting   = "NCCL_SOCKET_IFNAME"
	FamilySetting = "NCCL_SOCKET_FAMILY"
	CommIDSetting = "NCCL_COMM_ID"
	OOBSetting    = "NCCL_OOB_NET_IFNAME"
)

// The minor versions of NCCL 2 in which its choice changed.
const (
	withOOBNet   = 23 // it can bootstrap through the network that carries its data
	skipsStopped = 28 // it passes over interfaces that are not running, and takes virbr* last
)

// NCCL returns the addresses at which NCCL listens, first that of its bootstrap. If
// the facts lack NCCL's version, the choices that only older versions make come last.
func NCCL(h *hostinfo.Host, commID Lookup) []Choice {
	if minor := h.NCCLMinor(); minor > 0 {
		return ncclChoices(h, commID, minor)
	}
	choices := ncclChoices(h, commID, skipsStopped)
	for _, old := range ncclChoices(h, commID, skipsStopped-1) {
		old.Versions = fmt.Sprintf("before 2.%d", skipsStopped)
		choices = appendNew(choices, old)
	}
	return choices
}

// DependsOnNCCLVersion reports whether NCCL's version is not known, and may change its choice.
func DependsOnNCCLVersion(h *hostinfo.Host) bool {
	return usesOOBNet(h) || slices.ContainsFunc(NCCL(h, Lookup{}), func(c Choice) bool { return c.Versions != "" })
}

func appendNew(choices []Choice, c Choice) []Choice {
	if slices.ContainsFunc(choices, func(old Choice) bool { return old.Addr == c.Addr && old.Unknown == c.Unknown }) {
		return choices
	}
	return append(choices, c)
}

func ncclChoices(h *hostinfo.Host, commID Lookup, minor int) (choices []Choice) {
	if h.Settings[CommIDSetting] != "" {
		choices = append(choices, byCommID(h, commID))
	}
	// Without NCCL_COMM_ID, the first interface is that of the bootstrap. With it, the
	// sockets for data or for setting up RDMA still take that interface.
	interfaces := ncclInterfaces(h, commID, minor)
	choices = appendNew(choices, interfaces[0])

	// Over sockets, NCCL spreads its data over the interfaces by the host's topology.
	// So those that the user has named must all work.
	if filter := h.Settings[NCCLSetting]; len(filter) > 1 && filter[0] != '^' && takesSockets(h) {
		for _, c := range interfaces[1:] {
			c.Why += ", for some of its data"
			if !mesh.LinkLocal6(c.Addr) {
				choices = appendNew(choices, c)
			}
		}
	}
	if usesOOBNet(h) && minor >= withOOBNet {
		for _, c := range byOOBNet(h, interfaces) {
			choices = appendNew(choices, c)
		}
	}
	return choices
}

// lookupCommID resolves the host in a value of NCCL_COMM_ID.
func lookupCommID(ctx context.Context, value string) Lookup {
	host, _, err := net.SplitHostPort(value)
	if err != nil {
		host = value // NCCL does not insist on a port
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		return Lookup{Addrs: []netip.Addr{addr}}
	}
	if host == "" {
		return Lookup{}
	}
	return lookup(ctx, host)
}

// byCommID returns the bootstrap's address if NCCL_COMM_ID is set. No other setting counts for it.
func byCommID(h *hostinfo.Host, commID Lookup) Choice {
	setting := CommIDSetting + "=" + h.Settings[CommIDSetting]
	if len(commID.Addrs) == 0 {
		return Choice{Why: "as the lookup of " + setting + " gave no address", Unknown: commID.Unknown}
	}
	return firstMatch(allAddresses(h), "by the subnet of "+setting, commID.inSubnetOf)
}

// inSubnetOf reports whether the first address of a lookup is in the subnet of a.
func (l Lookup) inSubnetOf(a Address) bool {
	return len(l.Addrs) > 0 && a.Prefix.Contains(l.Addrs[0].WithZone(""))
}

// ncclInterfaces returns the first address of each interface that NCCL selects for
// sockets. If it selects none, the one choice has no valid address.
func ncclInterfaces(h *hostinfo.Host, commID Lookup, minor int) []Choice {
	family := h.Settings[FamilySetting]
	addrs := slices.DeleteFunc(allAddresses(h), func(a Address) bool {
		ip := a.Prefix.Addr()
		otherFamily := family == "AF_INET" && !ip.Is4() || family == "AF_INET6" && ip.Is4()
		return otherFamily || ip == netip.IPv6Loopback() || a.Down && minor >= skipsStopped
	})
	named := func(filter string) func(Address) bool {
		return func(a Address) bool { return ncclMatch(filter, a.Interface) }
	}
	ordinary := "^docker,lo,virbr"
	if minor < skipsStopped {
		ordinary = "^docker,lo"
	}
	type class struct {
		why  string
		fits func(Address) bool
	}
	classes := []class{
		{"the first named ib*", named("ib")},
		{"in the subnet of " + CommIDSetting, commID.inSubnetOf},
		{"the first interface listed", named(ordinary)},
		{"as there is no better one", named("docker")},
		{"as there is no better one", named("lo")},
		{"as there is no better one", named("virbr")},
	}
	none := "as no interface is running"
	if filter := h.Settings[NCCLSetting]; len(filter) > 1 {
		none = "by " + NCCLSetting + "=" + filter
		classes = []class{{none, named(filter)}}
	}
	withFamily := ""
	if family != "" {
		withFamily = ", with " + FamilySetting + "=" + family
	}
	for _, class := range classes {
		var choices []Choice
		for _, a := range addrs {
			if class.fits(a) && !slices.ContainsFunc(choices, func(c Choice) bool { return c.Interface == a.Interface }) {
				choices = append(choices, a.choice(class.why+withFamily))
			}
		}
		if len(choices) > 0 {
			return choices
		}
	}
	return []Choice{{Why: none + withFamily}}
}

// ncclMatch is mesh.MatchInterface with two habits of NCCL: it ignores what follows
// a colon in an item, and takes a space as part of the name.
func ncclMatch(filter, name string) bool {
	items := strings.Split(filter, ",")
	for i, item := range items {
		item, _, _ = strings.Cut(item, ":")
		items[i] = strings.ReplaceAll(item, " ", "/") // no interface's name has a slash
	}
	return mesh.MatchInterface(strings.Join(items, ","), name)
}

// takesSockets reports whether NCCL is known to send its data between hosts over sockets.
func takesSockets(h *hostinfo.Host) bool {
	if network := h.Settings["NCCL_NET"]; network != "" {
		return strings.EqualFold(network, "Socket")
	}
	noRDMA := !h.Skipped(hostinfo.PartRDMA) && !slices.ContainsFunc(h.RDMA, hostinfo.Port.Active)
	return noRDMA || h.RDMATurnedOff() != ""
}

func usesOOBNet(h *hostinfo.Host) bool {
	return h.Settings["NCCL_OOB_NET_ENABLE"] == "1" && h.Settings[OOBSetting] != ""
}

// byOOBNet returns the choice that NCCL_OOB_NET_IFNAME makes among the devices that
// carry NCCL's data. An RDMA device has no address to try, and so gives no choice.
func byOOBNet(h *hostinfo.Host, interfaces []Choice) []Choice {
	filter := h.Settings[OOBSetting]
	why := "by " + OOBSetting + "=" + filter
	if !takesSockets(h) {
		matches := func(p hostinfo.Port) bool { return p.Active() && ncclMatch(filter, p.Device) }
		if len(h.RDMA) == 0 || slices.ContainsFunc(h.RDMA, matches) {
			return nil
		}
		return []Choice{{Why: why + ", which matches no active RDMA device"}}
	}
	for _, c := range interfaces {
		if ncclMatch(filter, c.Interface) {
			c.Why = why
			return []Choice{c}
		}
	}
	return []Choice{{Why: why + ", which matches none of the interfaces that NCCL has selected"}}
}
