package netprobe

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
)

// GlooSetting is the variable that lists Gloo's interfaces.
const GlooSetting = "GLOO_SOCKET_IFNAME"

// Gloo returns the address of each of Gloo's devices, given what the host's name
// resolves to on the host itself. Gloo does not ask whether an interface is running.
func Gloo(h *hostinfo.Host, own Lookup) (choices []Choice) {
	addrs := allAddresses(h)
	list := h.Settings[GlooSetting]
	if len(list) <= 1 {
		return []Choice{glooByHostName(addrs, own)}
	}
	for name := range strings.SplitSeq(strings.TrimSuffix(list, ","), ",") {
		why := "by " + GlooSetting + "=" + list
		if name != list {
			why = fmt.Sprintf("by %q in %s=%s", name, GlooSetting, list)
		}
		c := firstMatch(addrs, why, func(a Address) bool { return a.Interface == name })
		if strings.Contains(name, ":") {
			c = Choice{Why: "as allsum does not read aliases such as " + name, Unknown: true}
		}
		choices = append(choices, c)
	}
	return choices
}

func glooByHostName(addrs []Address, own Lookup) Choice {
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
