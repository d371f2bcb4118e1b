package netprobe

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/internal/wire"
	"github.com/allsum-go/allsum/internal/wire/auth"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// maxAddrs is how many addresses of a host are tried, besides those that allsum,
// NCCL, Gloo and torchrun will use.
const maxAddrs = 16

// An Endpoint is what a host publishes, so that the others can probe it.
type Endpoint struct {
	Host       int
	Port       uint16
	KernelPort uint16       `json:",omitempty"` // a second one that the kernel picked, if Port is from ALLSUM_PORTS
	Offered    []netip.Addr // those that allsum's ranks try, in their order
	Addrs      []Address
	Prediction

	// Named says that the user has named the interfaces of the offered addresses.
	Named bool `json:",omitempty"`
	// StoreAt is the address at which this host reached the store.
	StoreAt netip.Addr
	// HasStore says that the store's port is open on this host.
	HasStore bool `json:",omitempty"`
}

// A Result is what one host found when it probed another.
type Result struct {
	To      int
	Paths   []Path
	Name    Lookup       // what the other's FullName resolves to on this host
	Offered []netip.Addr // the addresses that allsum's ranks try, in their order
	// Hidden says that the other's ranks offer only loopback, and are not on this host's.
	Hidden bool `json:",omitempty"`
}

// Path returns the path to an address, or nil if that was not tried.
func (v *Result) Path(addr netip.Addr) *Path {
	if i := slices.IndexFunc(v.Paths, func(p Path) bool { return p.Addr == addr }); i >= 0 {
		return &v.Paths[i]
	}
	return nil
}

// DataPath returns the path that allsum's ranks take: the first that connects, or
// else the one that they try first. It is nil if none was tried.
func (v *Result) DataPath() *Path {
	var failed *Path
	for _, addr := range v.Offered {
		switch p := v.Path(addr); {
		case p == nil:
		case p.Connects():
			return p
		case failed == nil || failed.Outcome == OwnAddress:
			failed = p
		}
	}
	return failed
}

// Probe tests the paths from this host to another. It leaves alone the addresses
// of networks that this host is not on, unless some program will use them.
func Probe(ctx context.Context, job auth.Key, me *hostinfo.Host, s Endpoint) Result {
	p := &prober{ctx: ctx, job: job, own: Addresses(me), to: s, attempts: map[netip.Addr]*attempt{}}
	for _, c := range slices.Concat(s.AllNCCL(), s.AllGloo()) {
		p.start(c.Addr)
	}
	if s.Named {
		for _, addr := range s.Offered {
			p.start(addr)
		}
	}
	nearby := slices.DeleteFunc(slices.Clone(s.Addrs), func(a Address) bool {
		return a.Prefix.Addr().IsLoopback() || mesh.LinkLocal6(a.Prefix.Addr()) || !Routed(me, a.Prefix.Addr())
	})
	for _, a := range nearby[:min(len(nearby), maxAddrs)] {
		p.start(a.Prefix.Addr())
	}
	v := Result{To: s.Host, Offered: s.Offered}
	if s.FullName != "" {
		p.running.Go(func() {
			v.Name = lookup(ctx, s.FullName)
			for _, addr := range v.Name.Addrs {
				p.start(addr)
			}
		})
	}
	if mesh.OnlyLoopback(s.Offered) {
		here := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), s.Port)
		v.Hidden = outcomeAt(ctx, Target{job, s.Host, here}) != Passes
	}
	// Try the offered addresses as far as allsum's ranks will. The outcomes are in the paths.
	_, _, _ = wire.Race(ctx, s.Offered, p.awaitConnection, func(*attempt) {})

	p.running.Wait()
	for _, addr := range slices.SortedFunc(maps.Keys(p.attempts), netip.Addr.Compare) {
		v.Paths = append(v.Paths, p.attempts[addr].path)
	}
	return v
}

// A prober tests the addresses of one other host, each once and all at the same time.
type prober struct {
	ctx     context.Context
	job     auth.Key
	own     []Address
	to      Endpoint
	running sync.WaitGroup

	mu       sync.Mutex
	attempts map[netip.Addr]*attempt
}

// An attempt is the test of one address.
type attempt struct {
	settled   chan struct{} // closed once small packets have passed, or the test has ended without
	connected bool          // they have passed; written before settled is closed
	path      Path          // complete once the test has ended
}

// start returns the test of an address, or nil for one that cannot be dialed.
func (p *prober) start(addr netip.Addr) *attempt {
	if !addr.IsValid() || mesh.LinkLocal6(addr) && addr.Zone() == "" {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if a := p.attempts[addr]; a != nil {
		return a
	}
	a := &attempt{settled: make(chan struct{}), path: Path{To: p.to.Host, Addr: addr}}
	p.attempts[addr] = a
	p.running.Go(func() {
		settle := sync.OnceFunc(func() { close(a.settled) })
		defer settle()
		if addr.IsLoopback() || interfaceOf(p.own, addr) != "" {
			a.path.Outcome = OwnAddress
			return
		}
		a.path.Interface = interfaceOf(p.own, sourceAddr(addr))
		target := Target{p.job, p.to.Host, netip.AddrPortFrom(addr, p.to.Port)}
		a.path.try(p.ctx, target, func() {
			a.connected = true
			settle()
		})
		if a.path.Connects() && p.to.KernelPort != 0 {
			target.Addr = netip.AddrPortFrom(addr, p.to.KernelPort)
			a.path.AtKernelPort = outcomeAt(p.ctx, target)
		}
	})
	return a
}

// awaitConnection starts the test of an address, and waits until it has connected.
// The test goes on when ctx ends.
func (p *prober) awaitConnection(ctx context.Context, addr netip.Addr) (*attempt, error) {
	if a := p.start(addr); a != nil {
		select {
		case <-a.settled:
			if a.connected {
				return a, nil
			}
		case <-ctx.Done():
		}
	}
	return nil, errors.New("no connection")
}

// Routed reports whether a host is on an address's network, or has a route to it
// other than the default.
func Routed(h *hostinfo.Host, addr netip.Addr) bool {
	return slices.ContainsFunc(Addresses(h), func(a Address) bool { return a.Prefix.Contains(addr) }) ||
		slices.ContainsFunc(h.Routes, func(r hostinfo.Route) bool { return r.To.Bits() > 1 && r.To.Contains(addr) })
}

func interfaceOf(addrs []Address, ip netip.Addr) string {
	return firstMatch(addrs, "", func(a Address) bool { return a.Prefix.Addr() == ip.WithZone("") }).Interface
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
