package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// diagnose checks a job with a rank on each host, all of which must exit with code.
func diagnose(t *testing.T, hosts []*netns.Host, code int, flags string, env ...string) checkReport {
	t.Helper()
	ranks := byHand(t, hosts, "--json"+quick+" "+flags, env...)
	allExit(code, ranks)
	return ranks[0].checkReport()
}

// finds checks that there is one finding, and its id, its hosts and some of its words.
func (v checkReport) finds(id, hosts string, phrases ...string) report.Finding {
	v.t.Helper()
	if len(v.Findings) != 1 || v.Findings[0].ID != id || strings.Join(v.Findings[0].Hosts, " ") != hosts {
		v.t.Fatalf("got %+v\nwant only %s on %q", v.Findings, id, hosts)
	}
	f := v.Findings[0]
	for _, phrase := range phrases {
		if text := strings.Join([]string{f.Summary, f.Message, f.Fix}, "\n"); !strings.Contains(text, phrase) {
			v.t.Errorf("%q is not in\n%s", phrase, text)
		}
	}
	return f
}

func (v checkReport) findsNothing() {
	v.t.Helper()
	if len(v.Findings) > 0 {
		v.t.Errorf("got %+v", v.Findings)
	}
}

// firewall makes a host accept connections only to some ports. The nftables action
// applies to the others.
func firewall(h *netns.Host, ports, action string) {
	nft(h, fmt.Sprintf("iifname eth0 tcp flags & (syn|ack) == syn tcp dport != { %s } %s", ports, action))
}

// outboundFirewall applies an nftables action to the matching connections that a host
// opens, except those to the master port.
func outboundFirewall(h *netns.Host, match, action string) {
	h.Run("nft", "add table inet t; add chain inet t out { type filter hook output priority 0; }; add rule inet t out "+
		"oifname eth0 tcp flags & (syn|ack) == syn tcp dport != 29500 "+match+" "+action)
}

func TestHealthyClusterHasNoFindings(t *testing.T) {
	t.Parallel()
	l := netns.New(t, 3)
	for i, h := range l.Hosts {
		h.AddInterface("eth1", fmt.Sprintf("10.78.0.%d/24", i+1))
		bridge(h, "docker0", "172.17.0.1/16", 90)
	}
	v := diagnose(t, slices.Concat(l.Hosts, l.Hosts[1:2]), 0, "--strict").passes("--rank", "a[0] b[1 3] c[2]")
	if net := v.Stages[1]; net.Name != "net" || net.Status != report.Passed || !strings.Contains(net.Detail, "6 paths") {
		t.Errorf("got %+v", net)
	}
	for _, h := range v.Hosts {
		if h.Facts == nil || h.Facts.Name != h.Name || len(h.Facts.Interfaces) < 4 {
			t.Errorf("host %s has the facts %+v", h.Name, h.Facts)
		}
	}
}

func TestFirewall(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		inject      func(hosts []*netns.Host)
		hosts, says string
	}{
		"drops":       {func(h []*netns.Host) { firewall(h[2], "29500", "drop") }, "c", "from a, b, d to c are dropped"},
		"refuses":     {func(h []*netns.Host) { firewall(h[2], "29500", "reject with tcp reset") }, "c", "to c are refused"},
		"rejects":     {func(h []*netns.Host) { firewall(h[2], "29500", "reject with icmpx admin-prohibited") }, "c", "to c are rejected"},
		"the master":  {func(h []*netns.Host) { firewall(h[0], "29500", "drop") }, "a", "host a cannot be reached"},
		"outward":     {func(h []*netns.Host) { outboundFirewall(h[1], "", "drop") }, "b", "host b cannot reach the others"},
		"both ways":   {func(h []*netns.Host) { outboundFirewall(h[3], "", "drop"); firewall(h[3], "29500", "drop") }, "d", "host d is cut off"},
		"two hosts":   {func(h []*netns.Host) { firewall(h[1], "29500", "drop"); firewall(h[3], "29500", "drop") }, "b d", "hosts b, d cannot be reached"},
		"of one pair": {func(h []*netns.Host) { outboundFirewall(h[1], "ip daddr "+h[2].IP, "drop") }, "b c", "both do well with other hosts"},
		"everywhere": {func(hosts []*netns.Host) {
			for _, h := range hosts {
				firewall(h, "29500", "drop")
			}
		}, "", "on all hosts, allow TCP"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hosts := netns.New(t, 4).Hosts
			c.inject(hosts)
			ranks := byHand(t, slices.Concat(hosts, hosts[2:3]), "--json"+quick)
			allExit(1, ranks)
			f := ranks[0].checkReport().finds("net.unreachable", c.hosts, c.says, "ALLSUM_PORTS=")
			ranks[3].exits(1, f.Summary).prints()
			ranks[0].leftNothing(hosts[0])
		})
	}
}

// The refused connections end the group at once. The dropped ones take seconds to
// show, and must still be reported.
func TestFirewallsOfTwoKinds(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 5).Hosts
	firewall(hosts[1], "29500", "reject with tcp reset")
	firewall(hosts[3], "29500", "drop")
	v := diagnose(t, hosts, 1, "")
	v.fails("net.unreachable", 1)
	if len(v.Findings) != 2 || !slices.Equal(v.Findings[1].Hosts, []string{"d"}) {
		t.Errorf("got %+v", v.Findings)
	}
}

func TestRankThatFreezesDuringTheProbe(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 3).Hosts
	for i, h := range hosts {
		h.AddInterface("eth1", fmt.Sprintf("10.78.0.%d/24", i+1))
		nft(h, "ip daddr 10.78.0.0/24 drop") // so that the probe takes seconds
	}
	ranks := byHand(t, hosts, "-v --json"+quick, "ALLSUM_SILENCE=5")
	ranks[1].says("net: begins")
	ranks[1].signal(syscall.SIGSTOP)
	ranks[0].exits(1).checkReport().finds("rank.silent", "b")
}

func TestNoPortLeftForTheProbe(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 2).Hosts
	ranks := byHand(t, append(hosts, hosts[1]), "--json"+quick, "ALLSUM_PORTS=4000-4001")
	allExit(1, ranks)
	ranks[0].checkReport().finds("rank.aborted", "b", "all of ports 4000-4001 are taken")
}

func TestPrintedPortsGetThroughAFirewall(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 3).Hosts
	hosts = append(hosts, hosts[2])
	firewall(hosts[2], "29500", "drop")
	f := diagnose(t, hosts, 1, "").finds("net.unreachable", "c")
	ports := regexp.MustCompile(`ALLSUM_PORTS=(\S+)`).FindStringSubmatch(f.Fix)
	if !slices.Equal(f.Ranks, []int{2, 3}) || f.Interface != "eth0" || ports == nil {
		t.Fatalf("got %+v", f)
	}
	hosts[2].Run("nft", "flush ruleset")
	firewall(hosts[2], "29500, "+ports[1], "drop")
	diagnose(t, hosts, 0, "", ports[0]).finds("net.closed-ports", "c")
	check(t, hosts[0], "--json --nproc 3", "ALLSUM_PORTS=4000-4001").exits(1).shows("all of ports 4000-4001 are taken")
	check(t, hosts[0], "", "ALLSUM_PORTS=9-1").exits(64, `ALLSUM_PORTS="9-1"`)
}

func TestSwitchPortWithASmallMTU(t *testing.T) {
	t.Parallel()
	for _, mtu := range []int{1500, 4321} {
		hosts := netns.New(t, 4).Hosts
		for _, h := range hosts {
			h.Run("ip", "link", "set", "eth0", "mtu", "9000")
		}
		hosts[3].PortMTU(mtu)
		f := diagnose(t, hosts, 1, "").finds("net.large-packets", "d", "small packets pass", "the hosts send 9000", "run jobs without d")
		fix := regexp.MustCompile("`(ip link set eth0 mtu (\\d+))`").FindStringSubmatch(f.Fix)
		// A veth lets a frame pass that is longer by a VLAN tag.
		if fix == nil || fix[2] != fmt.Sprint(mtu) && fix[2] != fmt.Sprint(mtu+4) {
			t.Fatalf("with an MTU of %d, got %+v", mtu, f)
		}
		for _, h := range hosts {
			h.Run(strings.Fields(fix[1])...)
		}
		diagnose(t, hosts, 0, "").findsNothing()
	}
}

// The sender's kernel learns of these losses at once, and so counts no retransmissions.
func TestLargePacketsDroppedAtTheSender(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 3).Hosts
	hosts[2].Run("nft", "add table inet t; add chain inet t out { type filter hook output priority 0; }; "+
		"add rule inet t out oifname eth0 meta length > 1300 tcp dport != 29500 tcp sport != 29500 drop")
	diagnose(t, hosts, 1, "").finds("net.large-packets", "c", "from c to a, b", "1300 bytes fit")
}

func TestSecondNetworkThatFailsOnOneHost(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 3).Hosts
	for i, h := range hosts {
		h.AddInterface("eth1", fmt.Sprintf("10.78.0.%d/24", i+1))
	}
	nft(hosts[1], "ip daddr 10.78.0.2 drop")
	if f := diagnose(t, hosts, 0, "").finds("net.unreachable", "b", "a second network (eth1) fails on b\n", "another network"); f.Interface != "eth1" {
		t.Errorf("got %+v", f)
	}
}

// bridge gives a host an interface that leads nowhere, with an index that
// decides its place in the kernel's list.
func bridge(h *netns.Host, name, address string, index int) {
	h.Run("sh", "-ec", fmt.Sprintf(`ip link add %[1]s index %[3]d up type bridge; ip address add %[2]s dev %[1]s
		ip link add v%[3]d index 1%[3]d up master %[1]s type veth peer name w%[3]d index 2%[3]d; ip link set w%[3]d up
		until [ "$(cat /sys/class/net/%[1]s/operstate)" = up ]; do sleep 0.05; done`, name, address, index))
}

var testedExport = regexp.MustCompile(`on all hosts, export (\S+) \(tested`)

// testedSetting returns the NAME=value that a finding's fix has tested.
func testedSetting(t *testing.T, f report.Finding) string {
	t.Helper()
	match := testedExport.FindStringSubmatch(f.Fix)
	if match == nil {
		t.Fatalf("no tested setting in %q", f.Fix)
	}
	return match[1]
}

func TestBridgeThatNCCLWouldChoose(t *testing.T) {
	t.Parallel()
	l := netns.New(t, 3)
	for _, h := range l.Hosts {
		h.Run("ip", "link", "delete", "eth0")
		bridge(h, "br-1f2e", "172.18.0.1/16", 2)
		h.AddInterface("eth0", h.IP+"/24")
	}
	f := diagnose(t, l.Hosts, 0, "").finds("net.nccl-address", "a b c", "172.18.0.1 on br-1f2e", "has that address itself", "NCCL_SOCKET_IFNAME=eth0 ")
	diagnose(t, l.Hosts, 0, "", testedSetting(t, f)).findsNothing()
	diagnose(t, l.Hosts, 1, "--strict", "NCCL_SOCKET_IFNAME=ib0").finds("net.nccl-address", "a b c", "no address, by NCCL_SOCKET_IFNAME=ib0")
}

// editEtcHosts replaces a line of a host's /etc/hosts.
func editEtcHosts(h *netns.Host, from, to string) {
	h.Run("sh", "-ec", fmt.Sprintf(`text=$(sed 's/^%s$/%s/' /etc/hosts); echo "$text" >/etc/hosts`, from, to))
}

const glooSum = `import datetime, torch, torch.distributed as d
d.init_process_group("gloo", timeout=datetime.timedelta(seconds=int(__import__("os").environ["TIMEOUT"])))
x = torch.ones(1); d.all_reduce(x); print(x.item()); d.destroy_process_group()`

func TestNameOnLoopbackBreaksGloo(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 2).Hosts
	for _, h := range hosts {
		editEtcHosts(h, h.IP+" "+h.Name, "127.0.1.1 "+h.Name)
	}
	fix := testedSetting(t, diagnose(t, hosts, 0, "").finds("net.gloo-address", "a b", "127.0.1.1", "GLOO_SOCKET_IFNAME=eth0 "))
	diagnose(t, hosts, 0, "", fix).findsNothing()

	python := need.Peer(t, "torch", "python")
	gloo := func(env ...string) (ranks []*process) {
		for rank, h := range hosts {
			place := []string{fmt.Sprint("RANK=", rank), "WORLD_SIZE=2", "MASTER_ADDR=" + hosts[0].IP, "MASTER_PORT=29500"}
			ranks = append(ranks, start(t, h, slices.Concat(place, env, []string{python, "-c", glooSum})...))
		}
		return ranks
	}
	// One of the two connects, and fails. The other would wait for it.
	broken := gloo("TIMEOUT=150")
	eventually(t, "Gloo's failure", func() bool {
		return slices.ContainsFunc(broken, func(p *process) bool { return strings.Contains(p.stderr.String(), "[127.0.1.1]") })
	})
	for _, p := range broken {
		_ = p.cmd.Process.Kill() // it may have ended
		<-p.exited
		p.prints()
	}
	for _, p := range gloo("TIMEOUT=150", fix) {
		p.exits(0).shows("2.0")
	}
}

func TestNameThatOthersCannotResolveBreaksTorchrun(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 3).Hosts
	editEtcHosts(hosts[1], hosts[1].IP+" b", hosts[1].IP+" b.rack.invalid b")
	diagnose(t, hosts, 0, "").finds("net.torchrun-address", "b", `"b.rack.invalid"`, "cannot resolve", "--local-addr "+hosts[1].IP)
}

func TestTwoInterfacesInOneSubnet(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 3).Hosts
	for i, h := range hosts {
		h.AddInterface("eth1", fmt.Sprintf("10.77.0.%d/24", 101+i))
	}
	diagnose(t, hosts, 0, "").findsNothing()
	hosts[1].Run("sh", "-ec", "ip route del 10.77.0.0/24 dev eth0; ip route append 10.77.0.0/24 dev eth0 src "+hosts[1].IP)
	diagnose(t, hosts, 0, "--interface eth1", "NCCL_SOCKET_IFNAME=eth1", "GLOO_SOCKET_IFNAME=eth1").
		finds("net.wrong-interface", "a c", "--interface eth1 asks for eth1", "leave by eth0")
	f := diagnose(t, hosts, 0, "").finds("net.wrong-interface", "b", "NCCL asks for eth0", "leave by eth1")
	hosts[1].Run("sh", "-ec", strings.Split(f.Fix, "`")[1])
	diagnose(t, hosts, 0, "").findsNothing()
}
