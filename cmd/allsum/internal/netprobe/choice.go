package netprobe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"syscall"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// An Address is an IP address of an interface.
type Address struct {
	Interface string
	Prefix    netip.Prefix
	Down      bool `json:",omitempty"` // the interface is not running
}

// allAddresses lists a host's addresses in the order of getifaddrs: IPv4, then IPv6.
func allAddresses(h *hostinfo.Host) (all []Address) {
	for _, in := range h.Interfaces {
		for _, prefix := range in.Addrs {
			all = append(all, Address{Interface: in.Name, Prefix: prefix, Down: !in.Up})
		}
	}
	slices.SortStableFunc(all, func(a, b Address) int { return a.Prefix.Addr().BitLen() - b.Prefix.Addr().BitLen() })
	return all
}

// Addresses lists the addresses of a host's running interfaces, in the order of getifaddrs.
func Addresses(h *hostinfo.Host) []Address {
	return slices.DeleteFunc(allAddresses(h), func(a Address) bool { return a.Down })
}

// A Choice is an address at which a library will expect its peers.
type Choice struct {
	Addr      netip.Addr `json:"address"` // not valid if the library will find none
	Interface string     `json:"interface"`
	Why       string     `json:"why"`
	Unknown   bool       `json:"unknown,omitempty"`             // it cannot be predicted
	Versions  string     `json:"versions,omitempty" redact:"-"` // the versions that choose it, such as "before 2.28"; empty for all
}

// Fails reports whether the library will find no address, and so cannot start.
func (c Choice) Fails() bool { return !c.Addr.IsValid() && !c.Unknown }

func (c Choice) String() string {
	switch {
	case c.Unknown:
		return "unknown, " + c.Why
	case c.Fails():
		return "no address, " + c.Why
	}
	return fmt.Sprintf("%v on %s, %s", c.Addr, c.Interface, c.Why)
}

// Library returns the library's name, with the versions that make this choice.
func (c Choice) Library(name string) string {
	if c.Versions == "" {
		return name
	}
	return name + " " + c.Versions
}

func (a Address) choice(why string) Choice {
	if a.Down {
		why += ", although it has no link"
	}
	return Choice{Addr: a.Prefix.Addr(), Interface: a.Interface, Why: why}
}

// firstMatch chooses the first address that fits. If none does, the choice has no valid address.
func firstMatch(addrs []Address, why string, fits func(Address) bool) Choice {
	if i := slices.IndexFunc(addrs, fits); i >= 0 {
		return addrs[i].choice(why)
	}
	return Choice{Why: why}
}

// Choices are what the usual programs will do on one host.
type Choices struct {
	NCCL     Choice   `json:"nccl"` // for its bootstrap
	Gloo     Choice   `json:"gloo"` // for its first device
	MoreNCCL []Choice `json:"more_nccl,omitempty"`
	MoreGloo []Choice `json:"more_gloo,omitempty"`
	// FullName is what torchrun's c10d rendezvous makes MASTER_ADDR, if this host
	// becomes node 0. It is empty if that is not known.
	FullName string `json:"torchrun_master_addr"`
}

// AllNCCL returns all of NCCL's choices.
func (c Choices) AllNCCL() []Choice { return append([]Choice{c.NCCL}, c.MoreNCCL...) }

// AllGloo returns a choice for each of Gloo's devices.
func (c Choices) AllGloo() []Choice { return append([]Choice{c.Gloo}, c.MoreGloo...) }

// A Prediction is a host's choices, and what else decides whether they work.
type Prediction struct {
	Choices
	CommID      Lookup     // what the host in NCCL_COMM_ID resolves to
	KernelPorts mesh.Ports // those from which the kernel picks; zero if not known
}

// Predict returns the choices on this host, whose facts h has. It looks up the host's
// own name and that in NCCL_COMM_ID, and sends nothing else.
func Predict(ctx context.Context, h *hostinfo.Host) Prediction {
	own := lookup(ctx, h.Name)
	commID := lookupCommID(ctx, h.Settings[CommIDSetting])
	nccl := tryListening(NCCL(h, commID))
	gloo := tryListening(Gloo(h, own))
	choices := Choices{NCCL: nccl[0], MoreNCCL: nccl[1:], Gloo: gloo[0], MoreGloo: gloo[1:], FullName: fullName(ctx, h.Name, own)}
	return Prediction{Choices: choices, CommID: commID, KernelPorts: mesh.KernelPorts()}
}

// tryListening listens at each address for a moment, as the libraries will. That
// fails at an IPv6 address that the kernel has not yet accepted, or has found on another host.
func tryListening(choices []Choice) []Choice {
	for i, c := range choices {
		if !c.Addr.IsValid() {
			continue
		}
		// Both libraries send their peers a link-local address with the number of its
		// interface. A peer dials it on its own interface of that number.
		if in, err := net.InterfaceByName(c.Interface); err == nil && mesh.LinkLocal6(c.Addr) {
			choices[i].Addr = c.Addr.WithZone(strconv.Itoa(in.Index))
		}
		ln, err := net.Listen("tcp", netip.AddrPortFrom(choices[i].Addr, 0).String())
		if err == nil {
			ln.Close()
		} else if errors.Is(err, syscall.EADDRNOTAVAIL) {
			choices[i] = Choice{Why: fmt.Sprintf("as it cannot listen at %v", c), Versions: c.Versions}
		}
	}
	return choices
}
