package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/testenv/hosttest"
	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// This file tests what check and doctor predict for NCCL, Gloo and torchrun.

// trials runs the real Gloo or torchrun on two hosts: see testdata/trials.py.
type trials struct {
	t     *testing.T
	dir   string
	nodes []*process
	count int
}

func startTrials(t *testing.T, hosts []*netns.Host) *trials {
	t.Helper()
	r := &trials{t: t, dir: t.TempDir()}
	for rank, h := range hosts {
		r.nodes = append(r.nodes, start(t, h, need.Peer(t, "torch", "python"), absolute(t, "testdata/trials.py"), r.dir, fmt.Sprint(rank), hosts[0].IP))
	}
	return r
}

// try returns the first failure of a trial, or "" if both nodes pass.
func (r *trials) try(env ...string) (failure string) {
	r.t.Helper()
	next := write(r.t, filepath.Join(r.dir, "next"), strings.Join(env, " "))
	if err := os.Rename(next, filepath.Join(r.dir, fmt.Sprint(r.count))); err != nil {
		r.t.Fatal(err)
	}
	label := fmt.Sprint("trial ", r.count)
	r.count++
	r.nodes[0].await(label, func() bool {
		out := r.nodes[0].stdout.String() + r.nodes[1].stdout.String()
		failure = regexp.MustCompile(label + " failed.*").FindString(out)
		return failure != "" || strings.Count(out, label+" passed") == 2
	})
	return failure
}

func (r *trials) fails(phrase string, env ...string) {
	r.t.Helper()
	if failure := r.try(env...); !strings.Contains(failure, phrase) {
		r.t.Errorf("with %q, got %q, want a failure with %q", env, failure, phrase)
	}
}

func (r *trials) passes(env ...string) {
	r.t.Helper()
	if failure := r.try(env...); failure != "" {
		r.t.Errorf("with %q, got %q", env, failure)
	}
}

// buildWithClockBehind builds an allsum whose probe reads a clock that is ten minutes
// behind. No namespace shifts the wall clock, and faketime does not reach Go.
func buildWithClockBehind(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	replace := map[string]string{}
	source := absolute(t, "../netprobe/greeting.go")
	text, err := os.ReadFile(source)
	if err != nil {
		t.Fatal(err)
	}
	text = bytes.ReplaceAll(text, []byte("= time.Now\n"), []byte("= func() time.Time { return time.Now().Add(-10 * time.Minute) }\n"))
	replace[source] = write(t, filepath.Join(dir, "greeting.go"), string(text))
	overlay, _ := json.Marshal(map[string]map[string]string{"Replace": replace})
	program := filepath.Join(dir, "allsum")
	if out, err := exec.Command("go", "build", "-overlay", write(t, filepath.Join(dir, "overlay"), string(overlay)), "-o", program, "../..").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return program
}

func TestClockThatIsBehind(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 3).Hosts
	var ranks []*process
	for rank, program := range []string{allsum, buildWithClockBehind(t), allsum} {
		flags := fmt.Sprintf("check --json --rank %d --world-size 3 --master-addr a%s", rank, quick)
		ranks = append(ranks, start(t, hosts[rank], slices.Concat([]string{noGPU, program}, strings.Fields(flags))...))
	}
	allExit(0, ranks)
	f := ranks[0].checkReport().finds("net.clock", "b", "--node-rank and --master-addr")
	if !regexp.MustCompile(`the clock on b is (10m0|9m5\d)s behind`).MatchString(f.Message) {
		t.Errorf("got %q", f.Message)
	}
}

// applyFix runs the commands in a finding's fix that begin with a word, on some hosts.
func applyFix(f report.Finding, word string, hosts ...*netns.Host) {
	for _, h := range hosts {
		h.Run("sh", "-ec", regexp.MustCompile("`(" + word + " [^`]*)`").FindStringSubmatch(f.Fix)[1])
	}
}

// The cases share two hosts, since PyTorch is slow to start.
func TestPredictionsHoldForPyTorch(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 2).Hosts
	torch := startTrials(t, hosts)

	for _, list := range []string{"enp9s0", "eth0,enp9s0"} {
		setting := "GLOO_SOCKET_IFNAME=" + list
		fix := testedSetting(t, diagnose(t, hosts, 0, "", setting).finds("net.gloo-address", "a b", "no address", "enp9s0"))
		torch.fails("Unable to find address for: enp9s0", setting)
		torch.passes(fix)
	}

	const c10d = "TORCHRUN=--rdzv-backend=c10d,--rdzv-endpoint=a:29400,--rdzv-id=1"
	torch.fails("failed", "BEHIND=1", c10d+",--rdzv-conf=join_timeout=3") // how it fails depends on who comes first
	torch.passes("BEHIND=1", "TORCHRUN=--node-rank=RANK,--master-addr=a")
	torch.passes(c10d)

	for i, h := range hosts {
		h.Run("ip", "address", "add", fmt.Sprintf("fd77::%d/64", i+1), "dev", "eth0", "nodad")
		editEtcHosts(h, hosts[1].IP+" b", "fd77::2 b")
	}
	fix := testedSetting(t, diagnose(t, hosts, 0, "").finds("net.gloo-address", "", "cannot mix", "IPv4 on a", "IPv6 on b"))
	torch.fails("ss_family")
	torch.passes(fix)

	for _, h := range hosts {
		firewall(h, "29500-29699", "reject with tcp reset")
	}
	const ports = "ALLSUM_PORTS=29600-29699"
	f := diagnose(t, hosts, 0, "", fix, ports).finds("net.closed-ports", "a b", "are refused", "32768-60999")
	torch.fails("refused", fix)
	applyFix(f, "sysctl", hosts...)
	torch.passes(fix)
	diagnose(t, hosts, 0, "", fix, ports).findsNothing()
}

func TestInterfaceThatIsNotThereOnOneHost(t *testing.T) {
	t.Parallel()
	h := netns.New(t, 1).Hosts[0]
	equip(t, h, hosttest.Tree{})
	for setting, id := range map[string]string{
		"GLOO_SOCKET_IFNAME=enp9s0": "net.gloo-address", "NCCL_SOCKET_IFNAME=enp9s0": "net.nccl-address", "NCCL_COMM_ID=10.9.0.1:4000": "net.nccl-address",
	} {
		name, _, _ := strings.Cut(setting, "=")
		examine(t, h, "--strict", setting).exits(1).shows(id, "finds no address on a", "unset "+name, "eth0, lo")
		check(t, h, "--json"+quick, setting).exits(0).checkReport().finds(id, "a", setting)
	}
	// Without a link, an IPv6 address stays tentative.
	h.Run("sh", "-ec", "ip link add eth1 up type veth; ip address add fd78::1/64 dev eth1")
	examine(t, h, "", "GLOO_SOCKET_IFNAME=eth1").exits(0).shows("net.gloo-address", "cannot listen at fd78::1")
}

func TestNetworkThatTheUserNames(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 3).Hosts
	for i, h := range hosts {
		h.AddInterface("eth1", fmt.Sprintf("10.78.0.%d/24", i+1))
		nft(h, "ip daddr 10.78.0.0/24 ip protocol tcp reject with tcp reset")
	}
	v := diagnose(t, hosts, 0, "")
	v.findsNothing()
	if !strings.Contains(v.Stages[1].Detail, "nothing passes on eth1") {
		t.Errorf("got %+v", v.Stages[1])
	}
	diagnose(t, hosts, 0, "--interface eth0,eth1").finds("net.unreachable", "", "a second network (eth1) fails")
	diagnose(t, hosts, 0, "", "GLOO_SOCKET_IFNAME=eth0,eth1").finds("net.gloo-address", "a b c", "on eth1", "GLOO_SOCKET_IFNAME=eth0 ")
	diagnose(t, hosts, 0, "", "NCCL_SOCKET_IFNAME=eth").finds("net.nccl-address", "a b c", "on eth1", "NCCL_SOCKET_IFNAME=eth0 ")
	diagnose(t, hosts, 0, "", "NCCL_COMM_ID=10.78.0.1:4000", "NCCL_SOCKET_IFNAME=eth0").finds("net.nccl-address", "a b c", "on eth1", "unset NCCL_COMM_ID, and")
	diagnose(t, hosts, 0, "", "NCCL_COMM_ID=10.77.0.9:4000").finds("net.nccl-address", "a b c", "no host has that address", "unset NCCL_COMM_ID, and")
	diagnose(t, hosts, 0, "", "NCCL_COMM_ID=a:4000").findsNothing()
	// Of two hosts, one that cannot use a network leaves no path on it.
	hosts[0].Run("nft", "flush ruleset")
	hosts[1].Run("nft", "flush chain inet t in; add rule inet t in ip daddr 10.78.0.2 drop")
	diagnose(t, hosts[:2], 0, "").finds("net.unreachable", "a b", "a second network (eth1) fails", "cannot be told")
}

func TestInterfaceWithoutALinkThatOldNCCLWouldChoose(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 2).Hosts
	for i, h := range hosts {
		h.Run("sh", "-ec", fmt.Sprintf("ip link add ib0 up type veth; ip address add 10.78.0.%d/24 dev ib0", i+1))
	}
	f := diagnose(t, hosts, 0, "").finds("net.nccl-address", "a b", "NCCL before 2.28 will fail", "on ib0", "no link")
	diagnose(t, hosts, 0, "", testedSetting(t, f)).findsNothing()

	// If the hosts have an NCCL, its version decides.
	for _, h := range hosts {
		equip(t, h, hosttest.InfiniBand(1))
	}
	for version, want := range map[int]bool{22707: true, 22809: false} {
		ranks := byHand(t, hosts, "--json"+quick, "CUDA_VISIBLE_DEVICES=0", "LD_LIBRARY_PATH="+hosttest.Libraries(t, version))
		v := ranks[0].checkReport()
		allExit(v.ExitCode(), ranks)
		if got := slices.ContainsFunc(v.Findings, func(f report.Finding) bool { return f.ID == "net.nccl-address" }); got != want {
			t.Errorf("with NCCL %d, got %+v", version, v.Findings)
		}
	}
}

func TestLinkLocalAddressThatNCCLWouldChoose(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 2).Hosts
	for i, h := range hosts {
		h.Run("sh", "-ec", "ip link delete eth0; sysctl -qw net.ipv6.conf.default.accept_dad=0")
		bridge(h, "tnl0", fmt.Sprintf("fe80::%d/64", i+1), 2)
		h.AddInterface("eth0", fmt.Sprintf("fd77::%d/64", i+1))
		h.IP = fmt.Sprintf("fd77::%d", i+1)
		editEtcHosts(h, `10.77.0.\(.*\)`, `fd77::\1`)
	}
	f := diagnose(t, hosts, 0, "").finds("net.nccl-address", "a b", "fe80::", "on tnl0")
	diagnose(t, hosts, 0, "", testedSetting(t, f)).findsNothing()
}

func TestHostsCabledInATriangle(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 3).Hosts
	for i, h := range hosts {
		// Cable n joins host n to the next, and has the subnet 10.78.n.0/24.
		next, previous := (i+1)%3, (i+2)%3
		h.Run("ip", "link", "delete", "eth0")
		h.AddInterface("eth1", fmt.Sprintf("10.78.%d.1/24", i))
		h.AddInterface("eth2", fmt.Sprintf("10.78.%d.2/24", previous))
		for host, addr := range map[int]string{i: fmt.Sprint(i, ".1"), next: fmt.Sprint(i, ".2"), previous: fmt.Sprint(previous, ".1")} {
			editEtcHosts(h, hosts[host].IP+" "+hosts[host].Name, "10.78."+addr+" "+hosts[host].Name)
		}
	}
	hosts[0].IP = "a"
	v := diagnose(t, hosts, 0, "")
	if len(v.Findings) == 0 {
		t.Fatal("no finding")
	}
	for _, f := range v.Findings {
		routes := regexp.MustCompile("on (.), `(ip route) add ([^`]*)`").FindAllStringSubmatch(f.Fix, -1)
		if len(f.Hosts) > 0 || len(routes) != 3 {
			t.Errorf("got %+v", f)
		}
		for _, route := range routes {
			hosts[route[1][0]-'a'].Run("sh", "-ec", route[2]+" replace "+route[3])
		}
	}
	diagnose(t, hosts, 0, "").findsNothing()
}
