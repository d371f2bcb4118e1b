package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/hostfile"
	"github.com/allsum-go/allsum/internal/lists"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// This file says why nodes do not meet, and what to do about it.

const (
	reachableAddr = "an address of node 0 that all nodes reach"
	natFix        = "if containers or NAT are in between, " + mesh.AvoidNAT
)

// addrFlag names the flag that has the master's address.
func (l Layout) addrFlag() string {
	if l.NodeRank == OnArrival {
		return "--rdzv-endpoint"
	}
	return "--master-addr"
}

// portFlag names the flag that has the master's port.
func (l Layout) portFlag() string {
	if l.NodeRank == OnArrival {
		return "--rdzv-endpoint"
	}
	return "--master-port"
}

// loopbackCause says why an address keeps a host from all others, or returns "" if it does not.
func loopbackCause(ctx context.Context, addr, host string) string {
	if isLoopback(addr) {
		return fmt.Sprintf("%s is a loopback address, by which each host reaches only itself", addr)
	}
	if ips := mesh.LookUp(ctx, addr); len(ips) > 0 && !slices.ContainsFunc(ips, isRoutable) {
		return fmt.Sprintf("on %s, the name %s resolves to the loopback address %s (see /etc/hosts there)", host, addr, ips[0])
	}
	return ""
}

// An advertiseError is a failure to reach the master at its --local-addr.
type advertiseError struct{ error }

func (e advertiseError) Unwrap() error { return e.error }

// dialFix says what to do about a failure to reach the master. It returns "" if the
// address looks right.
func (n *node) dialFix(ctx context.Context, err error) string {
	if _, ok := errors.AsType[advertiseError](err); ok {
		return "on node 0, drop --local-addr or set it to " + reachableAddr + "; " + natFix
	}
	if len(n.Masters) > 0 || n.coordinator != nil {
		return ""
	}
	addr, flag := cmp.Or(n.Job.MasterAddr, loopback), n.Job.addrFlag()
	if errors.Is(err, errUnresolved) {
		return fmt.Sprintf("if the name belongs to a pod that is still starting, wait; otherwise correct %s, or give an IP address", flag)
	}
	if cause := loopbackCause(ctx, addr, n.Host); cause != "" {
		return fmt.Sprintf("%s: unless node 0 is on %s too, set %s to %s", cause, n.Host, flag, reachableAddr)
	}
	switch {
	case n.Job.NodeRank != OnArrival || errors.Is(err, errOtherJob):
		return ""
	case n.Job.Serve == Never && isThisHost(ctx, addr):
		return fmt.Sprintf("%s is this node, but it has is_host=0: drop that from --rdzv-conf", addr)
	}
	return fmt.Sprintf("only a node that has the address %s opens that port. If it is a translated address, "+
		"such as a Service's, give --rdzv-conf is_host=1 to the one node that it leads to", addr)
}

// masterFix says what keeps other hosts from this master, if its own address shows that.
func (n *node) masterFix(ctx context.Context) string {
	addr, flag := n.Job.MasterAddr, n.Job.addrFlag()
	if addr == "" || n.OneHost {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	// Many hosts resolve their own name to loopback, while all others resolve it rightly.
	ownName := !isLoopback(addr) && shortName(addr) == shortName(hostname())
	switch cause := loopbackCause(ctx, addr, n.Host); {
	case cause != "" && ownName:
	case cause != "":
		return fmt.Sprintf("%s: if the nodes are on several hosts, set %s to %s", cause, flag, reachableAddr)
	case len(mesh.LookUp(ctx, addr)) > 0 && !isThisHost(ctx, addr):
		return fmt.Sprintf("%s is no address of %s, which is node 0: correct %s. If it is a translated address, it must lead to port %d there; %s",
			addr, n.Host, flag, n.Job.MasterPort, natFix)
	}
	return ""
}

func shortName(host string) string {
	name, _, _ := strings.Cut(host, ".")
	return name
}

// translatedFix returns a fix if the first host is known by an address that it does not have.
func (l *launcher) translatedFix(ctx context.Context) string {
	first, own := l.job.Hosts[0], l.master.Addrs
	name := cmp.Or(l.job.MasterAddr, first.Name[strings.LastIndexByte(first.Name, '@')+1:])
	ips := mesh.LookUp(ctx, name) // it has none if only ssh knows the name
	isOwn := func(ip netip.Addr) bool {
		return slices.Contains(own, ip.String()) || !isRoutable(ip) && first.Port == 0
	}
	switch {
	case len(ips) == 0 || slices.ContainsFunc(ips, isOwn):
		return ""
	case l.job.MasterAddr != "":
		return fmt.Sprintf("%s is no address of %s, the first host: correct or drop --master-addr; %s", name, first.Name, natFix)
	}
	return fmt.Sprintf("ssh reaches %s at %s, but its own addresses are %s, so its address is translated: %s",
		name, ips[0], strings.Join(own, ", "), natFix)
}

// unreached says who is at fault if some of a launcher's hosts have not reached the
// master, which is the first of them. One node cannot tell that by itself. It returns
// nil if no node has a dial error.
func (l *launcher) unreached() *Failure {
	ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
	defer cancel()
	f := blameUnreached(l.job.Hosts, l.dials, l.master.Port)
	switch {
	case f == nil:
	case isLoopback(l.job.MasterAddr):
		f.Hosts = nil // the flag is at fault
	case f.Hosts[0] == l.job.Hosts[0].Name: // no host has reached it
		if fix := l.translatedFix(ctx); fix != "" {
			f.Fix = fix + "; otherwise, " + f.Fix
		}
	}
	return f
}

func blameUnreached(hosts []hostfile.Host, dials []dialStatus, port int) *Failure {
	var stuck []string
	var nodes []int
	var last dialStatus
	for node := 1; node < len(hosts); node++ {
		if dials[node].Error != "" {
			stuck = append(stuck, hosts[node].Name)
			nodes = append(nodes, node)
			last = dials[node]
		}
	}
	if stuck == nil {
		return nil
	}
	master := hosts[0].Name
	f := failf(NoJoin, "", "%s did not reach the master %s: %s", lists.Names(stuck), master, last.Error)
	switch {
	case len(stuck) < len(hosts)-1: // others have reached it
		f.Hosts = stuck
		f.Nodes = nodes
	case len(stuck) > 1: // none of several has
		f.Hosts = []string{master}
	default: // of two hosts, it can be either
		f.Hosts = []string{master, stuck[0]}
	}
	f.Reason = cmp.Or(last.Reason, f.Reason)
	f.Fix = cmp.Or(last.Fix, fmt.Sprintf("on %s, allow TCP to port %d of %s, or choose a port that is open with --master-port",
		lists.Names(f.Hosts), port, master))
	return f
}

// withFix adds a fix, unless that is empty, to a notice.
func withFix(text, fix string) string {
	if fix == "" {
		return text
	}
	return text + "\n  " + fix
}
