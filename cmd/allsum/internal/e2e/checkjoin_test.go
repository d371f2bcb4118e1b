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

// containerize moves a host behind another, as a container of Docker's with an address
// in 172.17.0.0/16. The outer host publishes the master port.
func containerize(n *netns.Network, container, outer *netns.Host, addr string) {
	outer.AddInterface("eth1", "172.17.0.1/16")
	n.Switch.Run("sh", "-ec", fmt.Sprintf(`ip link add in-%[1]s up type bridge; ip link set to-%[1]s-eth1 master in-%[1]s; ip link set to-%[2]s master in-%[1]s
		until [ "$(cat /sys/class/net/in-%[1]s/operstate)" = up ]; do sleep 0.05; done`, outer.Name, container.Name))
	outer.Run("sh", "-ec", fmt.Sprintf(`sysctl -qw net.ipv4.ip_forward=1
		nft 'add table ip t; add chain ip t in { type nat hook prerouting priority -100; }; add chain ip t out { type nat hook postrouting priority 100; }
			add rule ip t in ip daddr %s tcp dport 29500 dnat to %s; add rule ip t out ip saddr 172.17.0.0/16 masquerade'`, outer.IP, addr))
	container.Run("sh", "-ec", fmt.Sprintf("ip address flush eth0; ip address add %s/16 dev eth0; ip route add default via 172.17.0.1", addr))
	container.IP = outer.IP
}

func TestContainersBehindNAT(t *testing.T) {
	t.Parallel()
	n := netns.New(t, 5)
	a, b, c, d, e := n.Hosts[0], n.Hosts[1], n.Hosts[2], n.Hosts[3], n.Hosts[4]
	containerize(n, a, d, "172.17.0.2")
	containerize(n, b, e, "172.17.0.2")
	for _, job := range []struct {
		hosts           []*netns.Host
		culprits, shows string
	}{
		{[]*netns.Host{a, b}, "a b", "both hosts have that address"},
		{[]*netns.Host{c, b}, "b", "connections from b arrive from 10.77.0.5"},
		{[]*netns.Host{a, c}, "a", "connections from a arrive from 10.77.0.4"},
	} {
		diagnose(t, job.hosts, 1, "").finds("net.unreachable", job.culprits, "(NAT)", job.shows, "--network host")
	}
	for _, p := range benchByHand(t, []*netns.Host{a, b}) { // equal addresses are only a hint
		p.tells("was still running, the cause may be address translation (NAT)", "--network host")
	}
	for _, p := range benchByHand(t, []*netns.Host{c, b}) {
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
	const flags = " --world-size 2 --timeout-seconds 5"
	lost := check(t, hosts[1], "--rank 1 --master-addr a"+flags)
	check(t, hosts[0], "--rank 0 --master-addr localhost"+flags).tells("loopback")
	lost.tells("127.0.1.1 is a loopback address")
}

func TestHostsWithoutARoute(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 3).Hosts
	hosts[0].AddInterface("eth1", "10.78.0.1/24")
	hosts[2].Run("sh", "-ec", "ip address flush eth0; ip address add 10.78.0.3/24 dev eth0")
	check(t, hosts[2], "--rank 1 --world-size 2 --timeout-seconds 2 --master-addr 10.77.0.1").tells("no route to that address", "add a route")
	editEtcHosts(hosts[2], "10.77.0.1 a", "10.78.0.1 a")
	hosts[0].IP = "a"
	diagnose(t, hosts, 1, "").finds("net.unreachable", "b c", "add the missing routes")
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
