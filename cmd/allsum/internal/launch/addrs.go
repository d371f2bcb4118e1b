package launch

import (
	"context"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/internal/wire/mesh"
)

const loopback = "127.0.0.1"

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && ip.IsLoopback()
}

// isRoutable reports whether an address can lead to another host. 0.0.0.0 acts as loopback.
func isRoutable(ip netip.Addr) bool { return !ip.IsLoopback() && !ip.IsUnspecified() }

// listenHost is where the master listens. That is loopback if the job is known to
// stay on this host. Otherwise it is "", which means every address.
func (a assignment) listenHost() string {
	switch addr := a.Job.MasterAddr; {
	case !a.OneHost:
	case addr == "" || addr == "localhost":
		return loopback
	case isLoopback(addr):
		return addr
	}
	return ""
}

// isThisHost reports whether a name or address means this host.
func isThisHost(ctx context.Context, host string) bool {
	if host == "" || host == hostname() || isLoopback(host) {
		return true
	}
	own := mesh.OwnAddrs()
	return slices.ContainsFunc(mesh.LookUp(ctx, host), func(ip netip.Addr) bool { return ip.IsLoopback() || slices.Contains(own, ip) })
}

// ownAddrs lists the addresses at which other hosts may reach this one,
// starting with the one that ssh came in by. The name that the user gave is of
// no use: it may be an alias that only their ssh knows.
func ownAddrs() []string {
	const maxAddrs = 16
	ips := mesh.OwnAddrs()
	var viaSSH netip.Addr
	if fields := strings.Fields(os.Getenv("SSH_CONNECTION")); len(fields) == 4 {
		viaSSH, _ = netip.ParseAddr(fields[2])
	}
	order := func(ip netip.Addr) int {
		switch {
		case ip == viaSSH:
			return 0
		case ip.Is4():
			return 1
		}
		return 2
	}
	slices.SortStableFunc(ips, func(a, b netip.Addr) int { return order(a) - order(b) })
	var addrs []string
	for _, ip := range ips {
		if ip.IsGlobalUnicast() && len(addrs) < maxAddrs {
			addrs = append(addrs, ip.String())
		}
	}
	return addrs
}
