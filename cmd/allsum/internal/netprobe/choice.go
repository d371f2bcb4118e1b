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

// An Address is an IP address of an interface that is running.
type Address struct {
	Interface string
	Prefix    netip.Prefix
}

// Addresses lists a host's addresses in the order of getifaddrs: IPv4, then IPv6.
func Addresses(h *hostinfo.Host) (all []Address) {
	for _, in := range h.Interfaces {
		for _, prefix := range in.Addrs {
			if in.Up {
				all = append(all, Address{in.Name, prefix})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b Address) int { return a.Prefix.Addr().BitLen() - b.Prefix.Addr().BitLen() })
	return all
}

// A Choice is the address at which a library will expect its peers.
type Choice struct {
	Addr      netip.Addr `json:"address"` // not valid if the library will find none
	Interface string     `json:"interface"`
	Why       string     `json:"why"`
	Unknown   bool       `json:"unknown,omitempty"` // it depends on a lookup that got no answer
}

func (c Choice) String() string {
	if !c.Addr.IsValid() {
		return "no address, " + c.Why
	}
	return fmt.Sprintf("%v on %s, %s", c.Addr, c.Interface, c.Why)
}

// firstMatch chooses the first address that fits. If none does, the choice has no valid address.
func firstMatch(addrs []Address, why string, fits func(Address) bool) Choice {
	if i := slices.IndexFunc(addrs, fits); i >= 0 {
		return Choice{Addr: addrs[i].Prefix.Addr(), Interface: addrs[i].Interface, Why: why}
	}
	return Choice{Why: why}
}

// The variables that choose a library's interface.
const (
	NCCLSetting = "NCCL_SOCKET_IFNAME"
	GlooSetting = "GLOO_SOCKET_IFNAME"
)

// NCCL returns the address by which NCCL sets up its communicators.
func NCCL(addrs []Address, settings map[string]string) Choice {
	family := settings["NCCL_SOCKET_FAMILY"]
	addrs = slices.DeleteFunc(slices.Clone(addrs), func(a Address) bool {
		ip := a.Prefix.Addr()
		return ip == netip.IPv6Loopback() || family == "AF_INET" && !ip.Is4() || family == "AF_INET6" && ip.Is4()
	})
	named := func(filter string) func(Address) bool {
		return func(a Address) bool { return mesh.MatchInterface(filter, a.Interface) }
	}
	if filter := settings[NCCLSetting]; len(filter) > 1 {
		return firstMatch(addrs, "by "+NCCLSetting+"="+filter, named(filter))
	}
	host, _, _ := net.SplitHostPort(settings["NCCL_COMM_ID"])
	root, _ := netip.ParseAddr(host) // one that is not valid is in no subnet
	for _, class := range []struct {
		why  string
		fits func(Address) bool
	}{
		{"the first named ib*", named("ib")},
		{"in the subnet of NCCL_COMM_ID", func(a Address) bool { return a.Prefix.Contains(root) }},
		{"the first interface listed", named("^docker,lo,virbr")},
		{"as there is no better one", named("docker")},
		{"as there is no better one", named("lo")},
		{"as there is no better one", named("virbr")},
	} {
		if c := firstMatch(addrs, class.why, class.fits); c.Addr.IsValid() {
			return c
		}
	}
	return Choice{Why: "as no interface is running"}
}

// Gloo returns the address of Gloo's first device, given what the host's name
// resolves to on the host itself.
func Gloo(addrs []Address, settings map[string]string, own Lookup) Choice {
	if list := settings[GlooSetting]; len(list) > 1 {
		name, _, _ := strings.Cut(list, ",")
		return firstMatch(addrs, "by "+GlooSetting+"="+list, func(a Address) bool { return a.Interface == name })
	}
	const why = "which the host's name resolves to"
	for _, ip := range own.Addrs {
		if ip.IsLoopback() {
			return Choice{Addr: ip, Interface: "lo", Why: why}
		}
		if c := firstMatch(addrs, why, func(a Address) bool { return a.Prefix.Addr() == ip.WithZone("") }); c.Addr.IsValid() {
			return c
		}
	}
	if own.Unknown {
		return Choice{Why: "as the lookup of the host's name got no answer", Unknown: true}
	}
	return Choice{Addr: netip.AddrFrom4([4]byte{127, 0, 0, 1}), Interface: "lo", Why: "as the host's name resolves to none of its addresses"}
}

// Choices are what the usual programs will do on one host.
type Choices struct {
	NCCL Choice `json:"nccl"`
	Gloo Choice `json:"gloo"`
	// FullName is what torchrun's c10d rendezvous makes MASTER_ADDR, if this host
	// becomes node 0. It is empty if that is not known.
	FullName string `json:"torchrun_master_addr"`
}

// Predict looks up the host's own name, and sends nothing else.
func Predict(ctx context.Context, h *hostinfo.Host) Choices {
	addrs := Addresses(h)
	own := lookup(ctx, h.Name)
	return Choices{NCCL(addrs, h.Settings), Gloo(addrs, h.Settings, own), fullName(ctx, h.Name, own)}
}
