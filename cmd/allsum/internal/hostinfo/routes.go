package hostinfo

import (
	"encoding/binary"
	"encoding/hex"
	"math/bits"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Flags of a route, from linux/route.h and linux/ipv6_route.h.
const (
	routeUp      = 0x1
	routeReject  = 0x200
	routeAnycast = 0x100000
	routeCached  = 0x1000000
	routeLocal   = 0x80000000
)

// hexWords reads a line's hexadecimal fields. It keeps the first error.
type hexWords struct{ bad bool }

func (w *hexWords) number(text string) uint32 {
	n, err := strconv.ParseUint(text, 16, 32)
	w.bad = w.bad || err != nil
	return uint32(n)
}

// addr4 reads an address that the kernel has printed as a number in memory.
func (w *hexWords) addr4(text string) netip.Addr {
	return netip.AddrFrom4([4]byte(binary.NativeEndian.AppendUint32(nil, w.number(text))))
}

func (w *hexWords) addr6(text string) netip.Addr {
	raw, err := hex.DecodeString(text)
	if err != nil || len(raw) != 16 {
		w.bad = true
		return netip.Addr{}
	}
	return netip.AddrFrom16([16]byte(raw))
}

// parseRoutes4 reads /proc/net/route.
func parseRoutes4(text string) []Route {
	var routes []Route
	for line := range strings.Lines(text) {
		f := strings.Fields(line) // interface, destination, gateway, flags, two counts, metric, mask
		if len(f) < 8 || f[0] == "*" {
			continue
		}
		var w hexWords
		r := Route{To: netip.PrefixFrom(w.addr4(f[1]), bits.OnesCount32(w.number(f[7]))), Via: w.addr4(f[2]), Interface: f[0]}
		metric, _ := strconv.ParseInt(f[6], 10, 64)
		r.Metric = int(uint32(metric)) // some kernels print it as signed
		if flags := w.number(f[3]); !w.bad {
			routes = addRoute(routes, r, flags)
		}
	}
	return routes
}

// parseRoutes6 reads /proc/net/ipv6_route, which has the local table too.
func parseRoutes6(text string) []Route {
	var routes []Route
	for line := range strings.Lines(text) {
		f := strings.Fields(line) // destination and length, source and length, gateway, metric, two counts, flags, interface
		if len(f) < 10 {
			continue
		}
		var w hexWords
		r := Route{To: netip.PrefixFrom(w.addr6(f[0]), int(w.number(f[1]))), Via: w.addr6(f[4]), Metric: int(w.number(f[5])), Interface: f[9]}
		if flags := w.number(f[8]); !w.bad && !linkLocal6(r.To.Addr()) && !r.To.Addr().IsMulticast() {
			routes = addRoute(routes, r, flags)
		}
	}
	return routes
}

// addRoute adds a route if packets leave by it.
func addRoute(routes []Route, r Route, flags uint32) []Route {
	if flags&(routeUp|routeReject|routeAnycast|routeCached|routeLocal) != routeUp || !r.To.IsValid() {
		return routes
	}
	if r.Via.IsUnspecified() {
		r.Via = netip.Addr{}
	}
	return append(routes, r)
}

// widest returns the n routes with the shortest prefixes, in their old order.
func widest(routes []Route, n int) []Route {
	if len(routes) <= n {
		return routes
	}
	order := make([]int, len(routes))
	for i := range order {
		order[i] = i
	}
	share := func(i int) int { return routes[i].To.Bits() * 128 / routes[i].To.Addr().BitLen() }
	slices.SortStableFunc(order, func(i, j int) int { return share(i) - share(j) })
	kept := make([]Route, n)
	for to, from := range slices.Sorted(slices.Values(order[:n])) {
		kept[to] = routes[from]
	}
	return kept
}
