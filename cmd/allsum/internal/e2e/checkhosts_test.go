package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/testenv/hosttest"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// checkEach runs a check with one rank on each host, and returns the report once all
// have exited with code. Env has more variables for each of the first ranks.
func checkEach(t *testing.T, hosts []*netns.Host, code int, flags string, env ...[]string) checkReport {
	t.Helper()
	ranks := make([]*process, len(hosts))
	for rank, h := range hosts {
		var own []string
		if rank < len(env) {
			own = env[rank]
		}
		ranks[rank] = check(t, h, fmt.Sprintf("--rank %d --world-size %d --master-addr %s --json %s %s", rank, len(hosts), hosts[0].IP, quick, flags), own...)
	}
	allExit(code, ranks)
	return ranks[0].checkReport()
}

// tells checks for a finding, written as "warning hosts.mtu [c]",
// whose message or fix has the phrases.
func (v checkReport) tells(want string, phrases ...string) checkReport {
	v.t.Helper()
	i := slices.IndexFunc(v.Findings, func(f report.Finding) bool { return fmt.Sprint(f.Severity, " ", f.ID, " ", f.Hosts) == want })
	if i < 0 {
		v.t.Fatalf("got %+v\nwant %s", v.Findings, want)
	}
	for _, phrase := range phrases {
		if f := v.Findings[i]; !strings.Contains(f.Message+"\n"+f.Fix, phrase) {
			v.t.Errorf("no %q in %+v", phrase, f)
		}
	}
	return v
}

func (v checkReport) findsOnly(n int) {
	v.t.Helper()
	if len(v.Findings) != n {
		v.t.Errorf("got %+v\nwant %d findings", v.Findings, n)
	}
}

func TestCheckWarnsOfAnOddMTU(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 3).Hosts
	hosts[1].Run("ip", "link", "set", "eth0", "mtu", "9000")
	checkEach(t, hosts, 0, "").tells("warning hosts.mtu [b]", "9000 on b, but 1500 on a, c", "`ip link set eth0 mtu 1500`").findsOnly(1)
	checkEach(t, hosts, 1, "--strict").tells("warning hosts.mtu [b]")
	checkEach(t, hosts[:2], 0, "").tells("warning hosts.mtu []", "9000 on b, but 1500 on a").findsOnly(1)

	hosts[1].Run("ip", "link", "set", "eth0", "mtu", "1500")
	checkEach(t, hosts, 0, "--strict").findsOnly(0)
}

func TestCheckNamesAnInterfaceWithoutACarrier(t *testing.T) {
	t.Parallel()
	network := netns.New(t, 3)
	for i, h := range network.Hosts {
		h.AddInterface("eth1", fmt.Sprintf("10.78.0.%d/24", i+1))
	}
	network.Switch.Run("ip", "link", "set", "to-c-eth1", "down")
	eventually(t, "the loss of the carrier", func() bool { return strings.Contains(network.Hosts[2].Run("ip", "link", "show", "eth1"), "state DOWN") })
	v := checkEach(t, network.Hosts, 0, "").tells("warning hosts.interface-down [c]", "eth1 is down or has no carrier", "2 other hosts in 10.78.0.0/24")
	v.findsOnly(1)
	if v.Findings[0].Interface != "eth1" {
		t.Errorf("got %+v", v.Findings)
	}
}

func TestFactsThatCannotBeReadAreNoPass(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 2).Hosts
	tree := hosttest.Tree{}
	state := tree.Port(0, 0, "InfiniBand", "200 Gb/sec (4X HDR)") + "/state"
	equip(t, hosts[0], hosttest.Tree{})
	equip(t, hosts[1], tree.Remove(state))
	hosts[1].Run("mkfifo", "/"+state) // which blocks its reader

	doctor := examine(t, hosts[1], "--strict")
	v := checkEach(t, hosts, 1, "--strict").tells("warning hosts.not-checked [b]", "RDMA ports: no answer in time")
	v.findsOnly(1)
	if facts := v.Stages[len(v.Stages)-1]; !slices.Contains(v.NotTested, "RDMA ports on b (no answer in time)") || strings.Contains(facts.Detail, "nothing odd") {
		t.Errorf("not tested: %q; %+v", v.NotTested, facts)
	}
	doctor.exits(1).shows("FAIL some facts could not be read on b", "not checked RDMA ports: no answer in time")
}

func TestCheckWarnsOfOddSettings(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 3).Hosts
	home := t.TempDir()
	write(t, home+"/.nccl.conf", "NCCL_P2P_DISABLE=1\n")
	checkEach(t, hosts, 0, "", []string{"NCCL_ALGO=Ring"}, []string{"NCCL_ALGO=Ring"}, []string{"NCCL_ALGO=Tree", "HOME=" + home}).
		tells("warning hosts.settings [c]", `NCCL_ALGO is "Tree" on c, but "Ring" on a, b`, `NCCL_P2P_DISABLE is "1" on c, but unset on a, b`).findsOnly(1)

	v := checkEach(t, hosts, 0, "--strict", []string{"NCCL_HOSTID=a", "NCCL_DEBUG=WARN", "HF_TOKEN=hush"}, []string{"NCCL_HOSTID=b", "NCCL_SOCKET_IFNAME=eth0"})
	if settings := v.Hosts[0].Facts.Settings; settings["NCCL_HOSTID"] != "a" || settings["HF_TOKEN"] != "" {
		t.Errorf("host a has the settings %v", settings)
	}
}

// The fake GPU libraries cannot run kernels, so the check ends with "no usable GPU". It
// compares the hosts all the same.
func TestCheckNamesOddGPUHosts(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 4).Hosts
	usual, older := hosttest.Libraries(t, 22809), hosttest.Libraries(t, 22705)
	env := make([][]string, len(hosts))
	for i, own := range []string{"DOUBLE_FAULT=lost", "DOUBLE_DRIVER=580.95.05", "LD_LIBRARY_PATH=" + older, "DOUBLE_GPUS=7"} {
		equip(t, hosts[i], hosttest.Tree{}.GPUs(8))
		env[i] = []string{"CUDA_VISIBLE_DEVICES=0", "LD_LIBRARY_PATH=" + usual, own}
	}
	checkEach(t, hosts, 2, "", env...).
		tells("error gpu.lost [a]", "GPU 1").
		tells("warning hosts.driver-version [b]", "580.95.05 on b, but 580.65.06 on a, c, d").
		tells("error hosts.nccl-version [c]", "2.27.5 on c, but 2.28.9 on a, b, d").
		tells("warning hosts.gpus [d]", "7 x NVIDIA H100 80GB HBM3 on d, but 8 x")
	checkEach(t, hosts, 0, "--backend cpu --strict", env...).findsOnly(0)
}

func TestCheckNamesWhatRDMALacks(t *testing.T) {
	t.Parallel()
	needLockedMemory(t)
	hosts := netns.New(t, 3).Hosts
	for _, h := range hosts {
		tree := hosttest.Tree{}
		tree.Port(0, 0, "InfiniBand", "200 Gb/sec (4X HDR)")
		if h.Name == "b" {
			tree.Remove("dev")
		}
		equip(t, h, tree)
	}
	complete, broken := hosttest.Libraries(t, 22809), hosttest.Libraries(t, 22809)
	hosttest.BreakLibrary(t, broken, "libibverbs.so.1")
	with, without := []string{"LD_LIBRARY_PATH=" + complete}, []string{"LD_LIBRARY_PATH=" + broken}

	checkEach(t, hosts, 0, "", with, with, without).
		tells("warning rdma.no-device-node [b]", "mlx5_0:1 is active, but /dev/infiniband/uverbs0 is missing").
		tells("warning rdma.no-libibverbs [c]", "libibverbs.so.1", "apt install").findsOnly(2)
	checkEach(t, hosts, 1, "--require-transport rdma", with, with, without).
		tells("error rdma.no-device-node [b]").tells("error rdma.no-libibverbs [c]")
	checkEach(t, []*netns.Host{hosts[0], hosts[2]}, 0, "--strict", with, with).findsOnly(0)
}

func TestCheckNamesAPortWhoseErrorsGrow(t *testing.T) {
	t.Parallel()
	needLockedMemory(t)
	hosts := netns.New(t, 3).Hosts
	env := make([][]string, len(hosts))
	libraries := hosttest.Libraries(t, 22809)
	var counter string
	for i, h := range hosts {
		tree := hosttest.Tree{}
		counter = tree.Port(0, 0, "InfiniBand", "200 Gb/sec (4X HDR)") + "/counters/symbol_error"
		equip(t, h, tree.Put("", counter, "12")) // from before the check
		env[i] = []string{"LD_LIBRARY_PATH=" + libraries}
	}
	// On c, every packet counts as an error.
	hosts[2].Run("sh", "-ec", `mkdir /run/sys; mount -n -t sysfs sysfs /run/sys; ln -sf /run/sys/class/net/eth0/statistics/rx_packets "/$0"`, counter)
	checkEach(t, hosts, 0, "", env...).tells("warning link.errors [c]", "symbol_error of mlx5_0:1 grew from").findsOnly(1)
}
