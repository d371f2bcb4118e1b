package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// This file tests the addresses and ports with which ranks join.

// benchByHand starts a rank of a short benchmark on each host. Unlike a check, it has
// no probe, and so shows the errors that the library gives to any program.
func benchByHand(t *testing.T, hosts []*netns.Host, env ...string) (ranks []*process) {
	t.Helper()
	for rank, h := range hosts {
		place := []string{fmt.Sprint("RANK=", rank), fmt.Sprint("WORLD_SIZE=", len(hosts)), "MASTER_ADDR=" + hosts[0].IP, "MASTER_PORT=29500"}
		ranks = append(ranks, bench(t, h, "alltoall -b 64 -e 64 -n 1 -w 0", append(place, env...)...))
	}
	return ranks
}

// tells waits for a process to fail, and checks that its output has the phrases.
func (p *process) tells(phrases ...string) {
	p.t.Helper()
	p.exits(1)
	text := strings.Join(strings.Fields(p.stdout.String()+p.stderr.String()), " ")
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			p.t.Errorf("the output lacks %q", phrase)
		}
	}
}

// A dormant interface carries packets and is not marked as running, as is any in its first second.
func TestInterfaceThatIsNotYetMarkedAsRunning(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 3).Hosts
	for _, h := range hosts {
		bridge(h, "docker0", "172.17.0.1/16", 90)
		h.Run("sh", "-ec", `ip link set eth0 down; ip link set eth0 mode dormant; ip link set eth0 up
			until [ "$(cat /sys/class/net/eth0/operstate)" = dormant ]; do sleep 0.05; done`)
	}
	diagnose(t, hosts, 0, "")
}

// containerize puts a host's processes behind NAT, as in a container of Docker's. The
// switch gets the host's address, and publishes the master port.
func containerize(n *netns.Network, h *netns.Host, addr string) {
	n.Switch.Run("sh", "-ec", fmt.Sprintf(`sysctl -qw net.ipv4.ip_forward=1
		ip link set to-%[1]s nomaster; ip address add %[2]s/24 dev br0; ip address add 172.17.0.1/32 dev to-%[1]s
		nft 'add table ip %[1]s; add chain ip %[1]s in { type nat hook prerouting priority -100; }
			add chain ip %[1]s out { type nat hook postrouting priority 100; }
			add chain ip %[1]s through { type filter hook forward priority 0; }
			add rule ip %[1]s in ip daddr %[2]s tcp dport 29500 dnat to %[3]s
			add rule ip %[1]s out ip saddr %[3]s snat to %[2]s
			add rule ip %[1]s through ip daddr %[3]s ct state new ct status ! dnat reject'
		ip route add %[3]s dev to-%[1]s`, h.Name, h.IP, addr))
	h.Run("sh", "-ec", fmt.Sprintf("ip address flush eth0; ip address add %s/24 dev eth0; ip route add default via 172.17.0.1 dev eth0 onlink", addr))
}

func TestContainersBehindNAT(t *testing.T) {
	t.Parallel()
	n := netns.New(t, 2)
	hosts := n.Hosts
	containerize(n, hosts[1], "172.17.2.2")
	diagnose(t, hosts, 1, "").finds("net.unreachable", "b", "host b is behind address translation (NAT)", "arrive from 10.77.0.2", "--network host")
	benchByHand(t, hosts, "ALLSUM_SILENCE=3")[0].tells("NAT", "--network host")

	containerize(n, hosts[0], "172.17.1.2")
	diagnose(t, hosts, 1, "").finds("net.unreachable", "a b", "(NAT)", "the store on a is reached at 10.77.0.1", "--network host")
	for _, p := range benchByHand(t, hosts, "ALLSUM_SILENCE=3") {
		p.tells("NAT", "--network host")
	}
}

func TestLoopbackKeepsRanksApart(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 2).Hosts
	for _, setting := range []string{"ALLSUM_INTERFACE=lo", "LOCAL_WORLD_SIZE=2"} {
		for _, p := range benchByHand(t, hosts, setting) {
			p.tells("loopback", "ALLSUM_INTERFACE")
		}
	}
	diagnose(t, hosts, 1, "--interface lo").finds("net.unreachable", "a b", "listen only on loopback")

	// The master's name is on loopback for the other host; then rank 0 itself is given loopback.
	editEtcHosts(hosts[1], hosts[0].IP+" a", "127.0.1.1 a")
	const flags = " --world-size 2 --timeout-seconds 2"
	lost := check(t, hosts[1], "--rank 1 --master-addr a"+flags)
	check(t, hosts[0], "--rank 0 --master-addr localhost"+flags).tells("loopback")
	lost.tells("127.0.1.1 is a loopback address")
}

func TestHostWithFewLocalPorts(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 3).Hosts
	hosts[2].Run("sysctl", "-qw", "net.ipv4.ip_local_port_range=40000 40001")
	ranks := byHand(t, hosts, "--json"+quick)
	f := ranks[0].exits(1).checkReport().Findings[0]
	if strings.Join(f.Hosts, " ") != "c" || !strings.Contains(f.Message, "ip_local_port_range 40000-40001") {
		t.Fatalf("got %+v", f)
	}
	allExit(1, ranks)
	examine(t, hosts[2], "").exits(0).shows("net.few-ports", "ip_local_port_range is 40000-40001")
	f.Fix = f.Message
	applyFix(f, "sysctl", hosts[2])
	diagnose(t, hosts, 0, "").findsNothing()
}
