package hostinfo

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/bits"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/allsum-go/allsum/internal/lists"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// Flags of a route, from linux/route.h and linux/ipv6_route.h.
const (
	routeUp      = 0x1
	routeReject  = 0x200
	routeAnycast = 0x100000
	routeCached  = 0x1000000
	routeLocal   = 0x80000000
)

func (m machine) routes(h *Host) {
	const maxRouteTableBytes = 16 << 20
	if !m.exists("proc/net/route") {
		h.skip("routes", "there is no /proc/net/route")
	}
	v4, truncated4 := m.readFile("proc/net/route", maxRouteTableBytes)
	v6, truncated6 := m.readFile("proc/net/ipv6_route", maxRouteTableBytes)
	if truncated4 || truncated6 {
		h.skip(fmt.Sprintf("routes past the first %d MiB of their table", maxRouteTableBytes>>20), "too many")
	}
	routes := append(parseRoutes4(v4), parseRoutes6(v6)...)
	h.Routes = widest(routes, maxRoutes)
	if len(routes) > maxRoutes {
		h.skip(fmt.Sprintf("%d narrower routes", len(routes)-maxRoutes), "too many")
	}
}

// hexParser reads a line's hexadecimal fields, and remembers whether any was malformed.
type hexParser struct{ bad bool }

func (p *hexParser) number(text string) uint32 {
	n, err := strconv.ParseUint(text, 16, 32)
	p.bad = p.bad || err != nil
	return uint32(n)
}

// addr4 reads an address that the kernel has printed as a number in this host's byte order.
func (p *hexParser) addr4(text string) netip.Addr {
	return netip.AddrFrom4([4]byte(binary.NativeEndian.AppendUint32(nil, p.number(text))))
}

func (p *hexParser) addr6(text string) netip.Addr {
	raw, err := hex.DecodeString(text)
	if err != nil || len(raw) != 16 {
		p.bad = true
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
		var p hexParser
		to := netip.PrefixFrom(p.addr4(f[1]), bits.OnesCount32(p.number(f[7])))
		metric, _ := strconv.ParseInt(f[6], 10, 64) // some kernels print it as signed
		r := Route{To: to, Via: p.addr4(f[2]), Interface: f[0], Metric: int(uint32(metric))}
		flags := p.number(f[3])
		if !p.bad {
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
		var p hexParser
		to := netip.PrefixFrom(p.addr6(f[0]), int(p.number(f[1])))
		r := Route{To: to, Via: p.addr6(f[4]), Interface: f[9], Metric: int(p.number(f[5]))}
		flags := p.number(f[8])
		if !p.bad && !mesh.LinkLocal6(to.Addr()) && !to.Addr().IsMulticast() {
			routes = addRoute(routes, r, flags)
		}
	}
	return routes
}

// addRoute adds a route, unless it is down, rejects packets, or leads to this host itself.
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
func widest(routes []Route, n int) (kept []Route) {
	// IPv4 prefixes are scaled to the length of IPv6's, so that the two can be compared.
	length := func(i int) int { return routes[i].To.Bits() * 128 / routes[i].To.Addr().BitLen() }
	order := lists.UpTo(len(routes))
	slices.SortStableFunc(order, func(i, j int) int { return length(i) - length(j) })
	for _, i := range slices.Sorted(slices.Values(order[:min(n, len(order))])) {
		kept = append(kept, routes[i])
	}
	return kept
}
