package hostinfo

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/allsum-go/allsum/internal/testenv/hosttest"
)

func TestMain(m *testing.M) {
	Child()
	m.Run()
}

func same[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{}), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func up(name string, mtu int, addrs ...string) Interface {
	in := Interface{Name: name, Up: true, MTU: mtu}
	for _, addr := range addrs {
		in.Addrs = append(in.Addrs, netip.MustParsePrefix(addr))
	}
	return in
}

// machineOf returns a machine with a tree's files. Its NVML lists each GPU on the tree's PCI bus.
func machineOf(tree hosttest.Tree, interfaces ...Interface) machine {
	root := fstest.MapFS(tree.Put("proc/net", "route", "Iface\tDestination"))
	return machine{
		root: root, name: "a",
		interfaces: func() ([]Interface, error) { return interfaces, nil },
		limits: func() Limits {
			return Limits{Files: new(Limit(1 << 20)), Locked: new(Limit(64 << 10)), ShmFree: new(Limit(1536 << 20))}
		},
		access: func(path string) error {
			info, err := fs.Stat(root, path[1:])
			if err == nil && info.Mode()&0o006 != 0o006 {
				return fs.ErrPermission
			}
			return err
		},
		load: func(_ context.Context, request loadRequest) (l libraries) {
			if request.Verbs {
				l.Verbs = &Library{Path: "/usr/lib/libibverbs.so.1"}
			}
			buses, _ := fs.Glob(root, "sys/bus/pci/devices/0000:?3:00.0")
			for i, bus := range buses {
				if request.GPUs {
					l.GPUs = append(l.GPUs, GPU{
						Index: i, Model: "NVIDIA H100 80GB HBM3", Bus: strings.TrimPrefix(bus, "sys/bus/pci/devices/"),
						Celsius: 35, PCIe: Lanes{16, 16}, NVLinks: Lanes{18, 18}, ECC: new(ECC),
					})
				}
			}
			return l
		},
	}
}

func topic(h Host, name string) (texts []string) {
	for _, row := range h.Rows() {
		if row.Topic == name {
			texts = append(texts, row.Text)
		}
	}
	return texts
}

func TestInfiniBandNode(t *testing.T) {
	tree := hosttest.InfiniBand(8).Put("sys/module/nvidia_peermem", "version", "580.65.06")
	tree.Put(tree.Port(10, 0, "Ethernet", "40 Gb/sec (4X QDR)"), "state", "1: DOWN", "counters/symbol_error", "N/A (no PMA)", "counters/link_downed", "N/A (no PMA)")
	tree.Put("sys/class/infiniband/mlx5_2", "ports/1/counters/symbol_error", "17", "device/current_link_width", "8")
	h := machineOf(tree, up("lo", 65536, "127.0.0.1/8"), up("ib0", 4092, "10.1.0.1/16")).collect(t.Context(), Options{})

	if h.GPUsOnBus != 8 || len(h.GPUs) != 8 || len(h.RDMA) != 9 || h.Driver != "580.65.06" || h.GPUDirect != PeerMemory || h.Verbs == nil || h.NotChecked != nil {
		t.Fatalf("got %+v", h)
	}
	same(t, h.RDMA[2], Port{Device: "mlx5_2", Number: 1, State: "active", Layer: "InfiniBand", Gbit: 400, Bus: "0000:34:00.0", PCIe: Lanes{8, 16}, RootPort: "0000:30:01.0", Node: "uverbs2"})
	for i, g := range h.GPUs {
		same(t, g.NIC+" "+g.NICVia, fmt.Sprintf("mlx5_%d:1 switch", i))
	}
	if _, read := h.Counters["mlx5_10:1"]; read || h.Counters["mlx5_1:1"] == nil {
		t.Errorf("counters that are zero must differ from those that cannot be read: %v", h.Counters)
	}
	same(t, topic(h, "errors"), []string{"mlx5_2:1: symbol_error 17"})
	same(t, topic(h, "limits"), []string{"open files 1048576, locked memory 64 KiB, free in /dev/shm 1.5 GiB"})
	same(t, topic(h, "gpu")[7], "7: NVIDIA H100 80GB HBM3, 0000:83:00.0, 35 C, PCIe x16, 18 of 18 NVLinks up, no ECC errors, nearest mlx5_7:1 (one PCIe switch)")
	same(t, topic(h, "rdma")[8:], []string{"mlx5_10:1: down, Ethernet, PCIe x16, uverbs10", "GPUDirect: peermem"})

	text, err := json.Marshal(h)
	if err != nil || len(text) > 5120 {
		t.Errorf("%d bytes of JSON, error %v", len(text), err)
	}
	var back Host
	if err := json.Unmarshal(text, &back); err != nil {
		t.Fatal(err)
	}
	same(t, back, h)
}

func TestRoCENode(t *testing.T) {
	tree := hosttest.Tree{}.GPUs(8).Put("proc/sys/kernel", "osrelease", "5.15.0-1063-azure")
	tree.Port(1, 5, "Ethernet", "100 Gb/sec (2X HDR)")
	tree.Put(tree.Port(0, 0, "Ethernet", "2.5 Gb/sec (1X)"),
		"gids/0", "fe80:0000:0000:0000:0e42:a1ff:fe12:3456", "gid_attrs/types/0", "IB/RoCE v1",
		"gids/1", "0000:0000:0000:0000:0000:0000:0000:0000",
		"gids/2", "fe80:0000:0000:0000:0000:0000:0000:0000",
		"gids/3", "0000:0000:0000:0000:0000:ffff:0a00:0001", "gid_attrs/types/3", "RoCE v2",
		"gids/11", "fd00:0000:0000:0000:0000:0000:0000:0007", "gid_attrs/types/11", "RoCE v2")
	h := machineOf(tree).collect(t.Context(), Options{})
	same(t, h.RDMA[0].GIDs, []GID{{0, 1, netip.Addr{}}, {3, 2, netip.MustParseAddr("10.0.0.1")}, {11, 2, netip.MustParseAddr("fd00::7")}})
	same(t, topic(h, "rdma")[0], "mlx5_0:1: active, Ethernet, 2.5 Gbit/s, PCIe x16, uverbs0, GID 3 is 10.0.0.1, GID 11 is fd00::7")
	same(t, h.GPUDirect, DMABuf)
	var nearest []string
	for _, g := range h.GPUs {
		nearest = append(nearest, g.NIC[5:6]+g.NICVia)
	}
	same(t, nearest, []string{"0switch", "0node", "0node", "0node", "1node", "1switch", "1node", "1node"})
}

func TestGPUDirect(t *testing.T) {
	const closed = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.104.05  Sat Aug 19 01:15:15 UTC 2023"
	for want, tree := range map[GPUDirect]hosttest.Tree{
		NoGPUDirect: hosttest.InfiniBand(1).Put("proc/driver/nvidia", "version", closed),
		PeerMemory:  hosttest.InfiniBand(1).Put("", "proc/driver/nvidia/version", closed, "sys/kernel/mm/memory_peers/nv_mem/version", "1.3"),
		"":          hosttest.InfiniBand(1).Put("proc/sys/kernel", "osrelease", "4.18.0-553.el8_10.x86_64"),
	} {
		same(t, machineOf(tree).collect(t.Context(), Options{}).GPUDirect, want)
	}
}

func TestDeviceNodesOfAContainer(t *testing.T) {
	nodeErrors := func(tree hosttest.Tree) (all []string) {
		for _, p := range machineOf(tree).collect(t.Context(), Options{}).RDMA {
			all = append(all, p.NodePath()+" "+p.NodeError)
		}
		return all
	}
	tree := hosttest.InfiniBand(3).Remove("dev/infiniband/uverbs0")
	tree["dev/infiniband/uverbs1"].Mode = 0o600
	same(t, nodeErrors(tree), []string{"/dev/infiniband/uverbs0 missing", "/dev/infiniband/uverbs1 not permitted", "/dev/infiniband/uverbs2 "})
	same(t, nodeErrors(hosttest.InfiniBand(1).Remove("sys/class/infiniband_verbs")), []string{"/dev/infiniband/uverbs* "})
	same(t, nodeErrors(hosttest.InfiniBand(1).Remove("sys/class/infiniband_verbs").Remove("dev")), []string{"/dev/infiniband/uverbs* missing"})
}

func TestLibrariesAreLoadedOnlyForHardware(t *testing.T) {
	for name, c := range map[string]struct {
		tree       hosttest.Tree
		env        map[string]string
		opts       Options
		gpu        string
		notChecked []string
	}{
		"none":      {tree: hosttest.Tree{}, gpu: "none"},
		"named":     {tree: hosttest.Tree{}, opts: Options{Library: "x.so"}, gpu: "none", notChecked: []string{"NCCL: this host has no GPU"}},
		"not asked": {tree: hosttest.Tree{}.GPUs(2), opts: Options{NoGPUs: true}, gpu: "2 on the PCI bus", notChecked: []string{"GPUs: not asked for"}},
		"hidden": {
			tree: hosttest.Tree{}.GPUs(1), env: map[string]string{"CUDA_VISIBLE_DEVICES": ""}, gpu: "1 on the PCI bus",
			notChecked: []string{`GPUs: 1 NVIDIA GPU, hidden by CUDA_VISIBLE_DEVICES=""`},
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := machineOf(c.tree)
			m.env = c.env
			m.load = func(context.Context, loadRequest) libraries {
				t.Error("a child was started")
				return libraries{}
			}
			h := m.collect(t.Context(), c.opts)
			same(t, topic(h, "gpu"), []string{c.gpu})
			same(t, topic(h, "not checked"), c.notChecked)
		})
	}
}

func TestRatedSpeeds(t *testing.T) {
	tree := hosttest.Tree{}.Put("sys/class/net",
		"eth0/device/uevent", "DRIVER=mlx5_core", "eth0/speed", "100000", "eth1/device/uevent", "DRIVER=ice", "eth1/speed", "25000",
		"bond0/uevent", "DEVTYPE=bond", "bond0/speed", "125000", "bond0/lower_eth0", "", "bond0/lower_eth1", "",
		"bond0.7/uevent", "DEVTYPE=vlan", "bond0.7/lower_bond0", "",
		"br0/uevent", "DEVTYPE=bridge", "br0/speed", "10000", "br0/lower_eth0", "", "veth1/speed", "10000",
		"ens3/device/uevent", "DRIVER=vmxnet3", "ens3/speed", "10000", "wlan0/device/uevent", "DRIVER=iwlwifi", "wlan0/speed", "-1")
	want := map[string]int{"eth0": 100000, "eth1": 25000, "bond0": 100000, "bond0.7": 100000, "br0": 0, "veth1": 0, "ens3": 0, "wlan0": 0}
	var interfaces []Interface
	for name := range want {
		interfaces = append(interfaces, up(name, 1500))
	}
	got := map[string]int{}
	for _, in := range machineOf(tree, interfaces...).collect(t.Context(), Options{}).Interfaces {
		got[in.Name] = in.Mbit
	}
	same(t, got, want)
}

func TestKubernetesNodeStaysSmall(t *testing.T) {
	services := up("kube-ipvs0", 1500)
	interfaces, routes := []Interface{}, ""
	for i := range 250 {
		interfaces = append(interfaces, up(fmt.Sprint("cali", i), 1450, "fe80::ecee:eeff:feee:eeee/64"))
		services.Addrs = append(services.Addrs, netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 96, 0, byte(i)}), 32))
		routes += fmt.Sprintf("cali%d %02X01F40A 00000000 0005 0 0 0 FFFFFFFF 0 0 0\n", i, i)
	}
	tree := hosttest.Tree{}
	m := machineOf(tree, append(interfaces, services, up("eth0", 1500, "10.0.0.1/24"))...)
	tree.Put("proc/net", "route", routes+"eth0 00000000 FE00000A 0003 0 0 0 00000000 0 0 0")
	h := m.collect(t.Context(), Options{})
	same(t, h.Interfaces[len(h.Interfaces)-1].Name, "eth0")
	same(t, h.Routes[len(h.Routes)-1].String(), "default via 10.0.0.254 on eth0")
	same(t, h.NotChecked, []string{"218 more addresses of kube-ipvs0: too many", "234 more interfaces without an address: too many", "123 narrower routes: too many"})
}

func TestSettings(t *testing.T) {
	m := machineOf(hosttest.Tree{}.Put("",
		"etc/nccl.conf", "NCCL_ALGO=Ring\nNCCL_PROTO=LL\nNCCL_IB_TC=41\nNCCL_IB_TC=42\n#NCCL_DEBUG=INFO\nGLOO_SOCKET_IFNAME=eth9",
		"home/u/.nccl.conf", "NCCL_ALGO=Tree\nNCCL_PROTO=Simple", "opt/job.conf", "NCCL_PROTO=LL128"))
	m.env = map[string]string{
		"HOME": "/home/u", "NCCL_ALGO": "NVLS", "NCCL_IB_PKEY": "3", "CUDA_VISIBLE_DEVICES": "0", "TORCH_NCCL_BLOCKING_WAIT": "1",
		"ALLSUM_TOKEN": "s", "AWS_SECRET_ACCESS_KEY": "s", "MY_NCCL_X": "s", "NCCL_PLUGIN_API_KEY": "s", "NCCL_HF_TOKEN": "s", "NCCL_SINK": "https://u:s@h/",
	}
	want := map[string]string{
		"NCCL_ALGO": "NVLS", "NCCL_PROTO": "Simple", "NCCL_IB_TC": "41", "NCCL_IB_PKEY": "3", "CUDA_VISIBLE_DEVICES": "0", "TORCH_NCCL_BLOCKING_WAIT": "1",
	}
	same(t, m.begin(t.Context()).host.Settings, want)
	m.env["NCCL_CONF_FILE"] = "/opt/job.conf"
	same(t, m.begin(t.Context()).host.Settings["NCCL_PROTO"], "LL128")
}

func TestEndlessSettingsAreCut(t *testing.T) {
	m := machineOf(hosttest.Tree{})
	m.root = os.DirFS("/")
	m.env = map[string]string{"NCCL_CONF_FILE": "/dev/zero"}
	for i := range maxSettings + 1 {
		m.env[fmt.Sprint("NCCL_X", i)] = "1"
	}
	var h Host
	m.settings(&h)
	if len(h.Settings) != maxSettings || len(h.NotChecked) != 2 || h.NotChecked[0] != "settings past the first 1 MiB of /dev/zero: too many" {
		t.Errorf("%d settings, and not checked: %q", len(h.Settings), h.NotChecked)
	}
}

func TestLongFileIsCutAtALine(t *testing.T) {
	m := machineOf(hosttest.Tree{}.Put("", "f", "ab\ncd"))
	for limit, want := range map[int]string{2: " true", 5: "ab\n true", 6: "ab\ncd\n false"} {
		text, cut := m.readFile("f", limit)
		same(t, fmt.Sprint(text, " ", cut), want)
	}
}

func TestFinishLeavesThePartialFactsUnchanged(t *testing.T) {
	m := machineOf(hosttest.InfiniBand(1), up("eth0", 1500, "10.0.0.1/24"))
	d := m.begin(t.Context())
	early := d.Host()
	whole := m.finish(t.Context(), d, Options{NoGPUs: true})
	same(t, early.NotChecked, []string{"libraries: the check ended first"})
	same(t, whole.NotChecked, []string{"GPUs: not asked for"})
	same(t, early.Interfaces, whole.Interfaces)
}

func TestCapabilityLiftsTheLimitOnLockedMemory(t *testing.T) {
	for _, c := range []struct {
		capabilities, users string
		limited             bool
	}{{"a80425fb", "0 0 4294967295", true}, {"a80465fb", "0 0 4294967295", false}, {"a80465fb", "0 1000 1", true}} {
		m := machineOf(hosttest.Tree{}.Put("proc/self", "uid_map", c.users, "status", "CapPrm:\t000001ffffffffff\nCapEff:\t00000000"+c.capabilities))
		same(t, m.effectiveLimits().Locked.Under(1<<20), c.limited)
	}
}

// A blockingFS blocks whoever opens a file with a prefix.
type blockingFS struct {
	fs.FS
	prefix  string
	release chan struct{}
}

func (s blockingFS) Open(name string) (fs.File, error) {
	if strings.HasPrefix(name, s.prefix) {
		<-s.release
	}
	return s.FS.Open(name)
}

func TestDeviceThatBlocksItsReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := machineOf(hosttest.InfiniBand(2), up("eth0", 1500, "10.0.0.1/24"))
		blocking := blockingFS{m.root, "sys/class/infiniband/mlx5_1/ports/1", make(chan struct{})}
		defer close(blocking.release)
		m.root = blocking
		h := m.collect(t.Context(), Options{})
		same(t, h.NotChecked, []string{"RDMA ports: no answer in time", "error counters: no answer in time"})
		same(t, h.FailedReads(), h.NotChecked)
		if len(h.Interfaces) != 1 || len(h.GPUs) != 2 || topic(h, "rdma") != nil {
			t.Errorf("got %v", h.Rows())
		}
	})
}

func TestThisHost(t *testing.T) {
	h := Collect(t.Context(), Options{NoGPUs: true})
	loopback := func(in Interface) bool {
		return in.Up && slices.Contains(in.Addrs, netip.MustParsePrefix("127.0.0.1/8"))
	}
	if !slices.ContainsFunc(h.Interfaces, loopback) || h.Limits.Files == nil || h.Limits.Files.Under(20) || h.Settings == nil {
		t.Errorf("got %+v", h)
	}
	same(t, len(h.CountersNow()), len(h.Counters))
}
