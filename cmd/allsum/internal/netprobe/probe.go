package netprobe

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/internal/wire/auth"
)

// maxAddrs is how many addresses of a host are tried, beside those that allsum,
// NCCL, Gloo and torchrun will use.
const maxAddrs = 16

// A Station is what a host tells those who will probe it.
type Station struct {
	Host    int
	Port    uint16
	Offered []netip.Addr // those that allsum's ranks try, in their order
	Addrs   []Address
	Choices
}

// A Visit is what one host saw of another.
type Visit struct {
	To    int
	Paths []Path
	Name  Lookup       // of its FullName
	Tries []netip.Addr // as Station.Offered, in this host's order
}

// Path returns the path to an address, or nil if that was not tried.
func (v *Visit) Path(addr netip.Addr) *Path {
	if i := slices.IndexFunc(v.Paths, func(p Path) bool { return p.Addr == addr }); i >= 0 {
		return &v.Paths[i]
	}
	return nil
}

// Taken returns the path that allsum's ranks take: the first that connects, or
// else the one that they try first. It is nil if none was tried.
func (v *Visit) Taken() *Path {
	var failed *Path
	for _, addr := range v.Tries {
		switch p := v.Path(addr); {
		case p == nil:
		case p.Outcome == Passes || p.Outcome == Narrow:
			return p
		case failed == nil || failed.Outcome == Own:
			failed = p
		}
	}
	return failed
}

// headStart is how long a host's likeliest address is tried alone.
const headStart = 250 * time.Millisecond

// Call tries a station from this host. Addresses of networks that this host has
// no part in are left alone, unless something will use them.
func Call(ctx context.Context, job auth.Key, me *hostinfo.Host, s Station) Visit {
	v, mine := Visit{To: s.Host, Tries: s.Offered}, Addresses(me)
	var mu sync.Mutex
	var tries sync.WaitGroup
	tried, connected := map[netip.Addr]bool{}, make(chan struct{})
	connect := sync.OnceFunc(func() { close(connected) })
	try := func(addrs ...netip.Addr) {
		mu.Lock()
		defer mu.Unlock()
		for _, addr := range addrs {
			if tried[addr] || !addr.IsValid() || addr.Is6() && addr.IsLinkLocalUnicast() {
				continue
			}
			tried[addr] = true
			tries.Go(func() {
				p := Path{To: s.Host, Addr: addr, Outcome: Own}
				if !addr.IsLoopback() && interfaceOf(mine, addr) == "" {
					p.Interface = interfaceOf(mine, sourceAddr(addr))
					p.try(ctx, Target{job, s.Host, netip.AddrPortFrom(addr, s.Port)}, func() {
						if slices.Contains(s.Offered, addr) {
							connect()
						}
					})
				}
				mu.Lock()
				defer mu.Unlock()
				v.Paths = append(v.Paths, p)
			})
		}
	}
	try(s.Offered[:min(1, len(s.Offered))]...)
	try(s.NCCL.Addr, s.Gloo.Addr)
	near := 0
	for _, a := range s.Addrs {
		if addr := a.Prefix.Addr(); !addr.IsLoopback() && near < maxAddrs && routed(me, addr) {
			near++
			try(addr)
		}
	}
	if s.FullName != "" {
		tries.Go(func() {
			v.Name = lookup(ctx, s.FullName)
			try(v.Name.Addrs...)
		})
	}
	select {
	case <-connected:
	case <-time.After(headStart):
		try(s.Offered...)
	}
	tries.Wait()
	slices.SortFunc(v.Paths, func(a, b Path) int { return a.Addr.Compare(b.Addr) })
	return v
}

// routed reports whether a host is on an address's network, or has a route to it
// other than the default.
func routed(h *hostinfo.Host, addr netip.Addr) bool {
	return slices.ContainsFunc(Addresses(h), func(a Address) bool { return a.Prefix.Contains(addr) }) ||
		slices.ContainsFunc(h.Routes, func(r hostinfo.Route) bool { return r.To.Bits() > 1 && r.To.Contains(addr) })
}

func interfaceOf(addrs []Address, ip netip.Addr) string {
	c, _ := firstMatch(addrs, "", func(a Address) bool { return a.Prefix.Addr() == ip })
	return c.Interface
}

// sourceAddr asks the kernel from which address it would send. No packet leaves.
func sourceAddr(to netip.Addr) netip.Addr {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(to, 9)))
	if err != nil {
		return netip.Addr{}
	}
	defer conn.Close()
	return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
}
