// Package netns gives a test several hosts on one Linux machine.
//
// A host is a set of namespaces, with its own name, interfaces, /etc/hosts,
// /sys, /run and /dev/shm. Other files, and process ids, are the machine's. The
// hosts hang on one bridge, which is in a namespace too, so no packet leaves the
// lab and the machine's own network is never changed.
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

// A Lab is a network of hosts.
type Lab struct {
	Hosts []*Host

	// Switch has the bridge "br0", a port "to-a", "to-b", ... for each host, and no
	// address. Only its Command and Run are of use.
	Switch *Host

	t      testing.TB
	tools  tools
	userNS bool // the lab is in a user namespace, which is the switch's
}

// tools holds the paths of the programs that a lab is built with.
type tools struct{ sh, unshare, nsenter string }

// New builds a lab of up to 26 hosts: "a" at 10.77.0.1, "b" at 10.77.0.2 and so
// on, each on eth0 with an MTU of 1500. The switch passes frames of any size. If
// the machine cannot make a lab, the test ends as [need.Missing] says.
func New(t testing.TB, hosts int) *Lab {
	t.Helper()
	if hosts < 1 || hosts > 26 {
		t.Fatalf("lab: %d hosts; want 1 to 26", hosts)
	}
	if runtime.GOOS != "linux" {
		need.Missing(t, "Linux, for network namespaces")
	}
	l := &Lab{t: t, tools: tools{need.Program(t, "sh"), need.Program(t, "unshare"), need.Program(t, "nsenter")}}
	l.Switch = &Host{Name: "switch", lab: l}
	for i := range hosts {
		l.Hosts = append(l.Hosts, &Host{Name: string(rune('a' + i)), IP: fmt.Sprintf("10.77.0.%d", i+1), lab: l})
	}
	if err := l.startSwitch(); err != nil {
		need.Missing(t, "network namespaces with a bridge and veth pairs: %v", err)
	}
	for _, h := range l.Hosts {
		if err := h.start(l.Switch.enter()); err != nil {
			t.Fatalf("lab: starting host %s: %v", h.Name, err)
		}
		l.Switch.Run("ip", "link", "add", h.port(), "up", "mtu", "65535", "master", "br0",
			"type", "veth", "peer", "name", "eth0", "mtu", "1500", "netns", strconv.Itoa(h.pid))
		h.ip("link set lo up", "address add "+h.IP+"/24 dev eth0", "link set eth0 up")
	}
	for _, h := range l.Hosts {
		h.awaitLink()
	}
	return l
}

// startSwitch takes a user namespace only if it must: sshd and Slurm want the real root.
func (l *Lab) startSwitch() error {
	l.t.Helper()
	ip := need.Program(l.t, "ip")
	if os.Geteuid() != 0 || l.Switch.start(nil) != nil {
		l.userNS = true
		if err := l.Switch.start([]string{l.tools.unshare, "--user", "--map-root-user", "--"}); err != nil {
			return err
		}
	}
	_, err := l.Switch.output(batch("link add br0 up type bridge", "link add probe type veth", "link delete probe"), ip, "-batch", "-")
	return err
}

// hostsFile returns the first contents of every /etc/hosts.
func (l *Lab) hostsFile() string {
	var b strings.Builder
	b.WriteString("127.0.0.1 localhost\n::1 localhost ip6-localhost\n")
	for _, h := range l.Hosts {
		fmt.Fprintf(&b, "%s %s\n", h.IP, h.Name)
	}
	return b.String()
}
