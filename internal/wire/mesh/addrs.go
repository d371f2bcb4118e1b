package mesh

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
)

// maxAddrs is the most addresses that a rank offers.
const maxAddrs = 8

// LocalAddrs returns the addresses of this host's running interfaces. With a
// filter in NCCL_SOCKET_IFNAME's syntax, it returns those of the interfaces
// that match, and fails if there are none. Without, it leaves loopback out.
func LocalAddrs(filter string) ([]netip.Addr, error) {
	interfaces, err := net.Interfaces()
	if err != nil && filter != "" {
		return nil, err
	}
	var addrs []netip.Addr
	var names []string
	for _, in := range interfaces {
		if !Running(in) {
			continue
		}
		prefixes, _ := in.Addrs() // an interface that just went away has none
		for _, prefix := range prefixes {
			parsed, err := netip.ParsePrefix(prefix.String())
			addr := parsed.Addr()
			if err != nil || LinkLocal6(addr) {
				continue
			}
			names = append(names, in.Name)
			wanted := !addr.IsLoopback()
			if filter != "" {
				wanted = MatchInterface(filter, in.Name)
			}
			if wanted {
				addrs = append(addrs, addr)
			}
		}
	}
	if filter != "" && len(addrs) == 0 {
		// A report may quote this, and could not redact a host's name in it.
		return nil, fmt.Errorf("interface %q matches no running interface with an address; the host has %s",
			filter, strings.Join(slices.Compact(names), ", "))
	}
	return addrs, nil
}

// Running reports whether an interface is up, and has a link. Linux sets the flag for
// that up to a second late, so in a container that has just started only sysfs shows it.
func Running(in net.Interface) bool {
	is := func(file, value string) bool {
		text, _ := os.ReadFile("/sys/class/net/" + in.Name + "/" + file) // without sysfs, the flag decides
		return strings.TrimSpace(string(text)) == value
	}
	return in.Flags&net.FlagUp != 0 && (in.Flags&net.FlagRunning != 0 || is("carrier", "1") && !is("operstate", "dormant"))
}

// Offer returns the addresses at which a rank's peers should try it, the likeliest
// first. Unless a filter decides, they include the one that has just reached the
// store, whatever its interface says of its link.
func Offer(filter string, toStore netip.Addr) []netip.Addr {
	addrs, _ := LocalAddrs(filter) // if the interface has gone, there are none
	usable := toStore.IsValid() && !toStore.IsLoopback() && toStore.Zone() == ""
	if filter == "" && usable && !slices.Contains(addrs, toStore) {
		addrs = append(addrs, toStore)
	}
	return OrderAddrs(addrs, toStore)
}

// LinkLocal6 reports whether an address is one of IPv6 that can be dialed only together with an interface.
func LinkLocal6(addr netip.Addr) bool { return addr.Is6() && addr.IsLinkLocalUnicast() }

// LookUp returns the addresses of a name, or none.
func LookUp(ctx context.Context, host string) []netip.Addr {
	ips, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for i, ip := range ips {
		ips[i] = ip.Unmap()
	}
	return ips
}

// OwnAddrs returns the addresses of all of this host's interfaces, running or not.
func OwnAddrs() (own []netip.Addr) {
	addrs, _ := net.InterfaceAddrs() // without them, none is known
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			own = append(own, prefix.Addr())
		}
	}
	return own
}

// IsOwnAddr reports whether an interface of this host has an address.
func IsOwnAddr(addr netip.Addr) bool { return slices.Contains(OwnAddrs(), addr.Unmap().WithZone("")) }

// DownInterface returns the name of the interface at this end of a connection, if
// that has lost its link or was taken down.
func DownInterface(conn net.Conn) string {
	local, ok := conn.LocalAddr().(*net.TCPAddr)
	if !ok || local.IP.IsLoopback() {
		return ""
	}
	interfaces, _ := net.Interfaces() // without them, nothing is known to be down
	for _, in := range interfaces {
		if Running(in) {
			continue
		}
		addrs, _ := in.Addrs()
		for _, addr := range addrs {
			if prefix, ok := addr.(*net.IPNet); ok && prefix.IP.Equal(local.IP) {
				return in.Name
			}
		}
	}
	return ""
}

// MatchInterface reports whether an interface passes a filter in NCCL_SOCKET_IFNAME's
// syntax: a list of prefixes. A leading ^ excludes them, and a leading = asks for whole names.
func MatchInterface(filter, name string) bool {
	filter, exclude := strings.CutPrefix(filter, "^")
	filter, exact := strings.CutPrefix(filter, "=")
	for item := range strings.SplitSeq(filter, ",") {
		item = strings.TrimSpace(item)
		matches := name == item || !exact && strings.HasPrefix(name, item)
		if item != "" && matches {
			return !exclude
		}
	}
	return exclude
}

// OrderAddrs orders a host's addresses for its peers to try: the likely ones first,
// then IPv4 before IPv6. It keeps only the first maxAddrs.
func OrderAddrs(local []netip.Addr, likely ...netip.Addr) []netip.Addr {
	priority := func(a netip.Addr) int {
		switch {
		case slices.Contains(likely, a):
			return 0
		case a.Is4():
			return 1
		}
		return 2
	}
	offer := slices.SortedStableFunc(slices.Values(local), func(a, b netip.Addr) int { return priority(a) - priority(b) })
	return offer[:min(len(offer), maxAddrs)]
}
