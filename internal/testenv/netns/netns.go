// Package netns gives a test several hosts on one Linux machine.
//
// A host is a set of namespaces, with its own name, interfaces, /etc/hosts,
// /sys, /run and /dev/shm. Other files, and process ids, are the machine's. The
// hosts are attached to one bridge, which is in a namespace too, so no packet leaves the
// test network and the machine's own network is never changed.
//
// Programs on a host run as root: the real one if the test has that privilege,
// and otherwise that of a user namespace, in which no other user exists.
//
// When the test ends, or its process dies, every process on a host is killed.
package netns

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/need"
)

// A Network is a set of hosts on one switch.
type Lab struct {
	Hosts []*Host

	// Switch has the bridge "br0", a port "to-a", "to-b", ... for each host, and no
	// address. Only its Command and Run are of use.
	Switch *Host

	t      testing.TB
	tools  tools
	userNS bool // the network is in a user namespace, which is the switch's
}

// tools holds the paths of the programs that a network is built with.
type tools struct{ sh, unshare, nsenter string }

// New builds a network of up to 26 hosts: "a" at 10.77.0.1, "b" at 10.77.0.2 and so
// on, each on eth0 with an MTU of 1500. The switch passes frames of any size. If
// the machine cannot make one, the test ends as [need.Missing] says.
func New(t testing.TB, hosts int) *Lab {
	t.Helper()
	if hosts < 1 || hosts > 26 {
		t.Fatalf("netns: %d hosts; want 1 to 26", hosts)
	}
	if runtime.GOOS != "linux" {
		need.Missing(t, "Linux, for network namespaces")
	}
	n := &Lab{t: t, tools: tools{need.Program(t, "sh"), need.Program(t, "unshare"), need.Program(t, "nsenter")}}
	n.Switch = &Host{Name: "switch", network: n}
	for i := range hosts {
		n.Hosts = append(n.Hosts, &Host{Name: string(rune('a' + i)), IP: fmt.Sprintf("10.77.0.%d", i+1), network: n})
	}
	if err := n.startSwitch(); err != nil {
		need.Missing(t, "network namespaces with a bridge and veth pairs: %v", err)
	}
	for _, h := range n.Hosts {
		if err := h.start(n.Switch.enter()); err != nil {
			t.Fatalf("netns: starting host %s: %v", h.Name, err)
		}
		n.Switch.Run("ip", "link", "add", h.port(), "up", "mtu", "65535", "master", "br0",
			"type", "veth", "peer", "name", "eth0", "mtu", "1500", "netns", strconv.Itoa(h.pid))
		h.ip("link set lo up", "address add "+h.IP+"/24 dev eth0", "link set eth0 up")
	}
	for _, h := range n.Hosts {
		h.awaitLink()
	}
	return n
}

// startSwitch uses a user namespace only if it must, since sshd and Slurm need the real root.
func (n *Lab) startSwitch() error {
	n.t.Helper()
	ip := need.Program(n.t, "ip")
	if os.Geteuid() != 0 || n.Switch.start(nil) != nil {
		n.userNS = true
		if err := n.Switch.start([]string{n.tools.unshare, "--user", "--map-root-user", "--"}); err != nil {
			return err
		}
	}
	_, err := n.Switch.output(batch("link add br0 up type bridge", "link add probe type veth", "link delete probe"), ip, "-batch", "-")
	return err
}

// hostsFile returns the initial contents of every /etc/hosts.
func (n *Lab) hostsFile() string {
	var b strings.Builder
	b.WriteString("127.0.0.1 localhost\n::1 localhost ip6-localhost\n")
	for _, h := range n.Hosts {
		fmt.Fprintf(&b, "%s %s\n", h.IP, h.Name)
	}
	return b.String()
}
