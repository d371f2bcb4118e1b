// Package hosttest simulates hosts with GPUs and RDMA devices for tests: their files
// in /sys, /proc and /dev, and test doubles of their libraries.
package hosttest

import (
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
	"github.com/allsum-go/allsum/internal/testenv/need"
)

// A Tree is a host's root directory.
type Tree fstest.MapFS

// Put adds files to a directory. The arguments alternate between name and content.
func (t Tree) Put(dir string, files ...string) Tree {
	for i := 0; i < len(files); i += 2 {
		t[path.Join(dir, files[i])] = &fstest.MapFile{Data: []byte(files[i+1] + "\n"), Mode: 0o666}
	}
	return t
}

// Remove removes the files whose paths have a prefix.
func (t Tree) Remove(prefix string) Tree {
	maps.DeleteFunc(t, func(name string, _ *fstest.MapFile) bool { return strings.HasPrefix(name, prefix) })
	return t
}

// PCI adds a device under one of eight switches, of which four are on each NUMA
// node. It returns the bus id.
func (t Tree) PCI(pcieSwitch, slot int, vendor, class string) string {
	base := 0x10 * (pcieSwitch + 1)
	bus := fmt.Sprintf("0000:%02x:00.0", base+slot)
	dir := fmt.Sprintf("devices/pci0000:%02x/0000:%02[1]x:01.0/0000:%02x:00.0/0000:%02x:%02x.0/%s", base, base+1, base+2, slot, bus)
	t["sys/bus/pci/devices/"+bus] = &fstest.MapFile{Data: []byte("../../../" + dir), Mode: fs.ModeSymlink}
	t.Put("sys/"+dir, "vendor", vendor, "class", class, "numa_node", fmt.Sprint(pcieSwitch/4))
	return bus
}

// Dir returns the directory of a PCI device.
func (t Tree) Dir(bus string) string {
	return path.Join("sys/bus/pci/devices", string(t["sys/bus/pci/devices/"+bus].Data))
}

// BridgeAbove lists on the bus the bridge that a device is plugged into, and returns its bus id.
func (t Tree) BridgeAbove(bus string) string {
	dir := path.Dir(string(t["sys/bus/pci/devices/"+bus].Data))
	t["sys/bus/pci/devices/"+path.Base(dir)] = &fstest.MapFile{Data: []byte(dir), Mode: fs.ModeSymlink}
	return path.Base(dir)
}

// GPUBus returns the bus id of a GPU, here and in the doubles.
func GPUBus(index int) string { return fmt.Sprintf("0000:%02x:00.0", 0x13+0x10*index) }

// GPUs adds NVIDIA GPUs and their driver.
func (t Tree) GPUs(n int) Tree {
	for i := range n {
		t.Put(t.Dir(t.PCI(i, 3, "0x10de", "0x030200")), "uevent", "DRIVER=nvidia").Put("dev", fmt.Sprint("nvidia", i), "")
	}
	return t.Put("proc/driver/nvidia", "version",
		"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build\nGCC version:  gcc version 12.3.0")
}

// Port adds the device mlx5_N under a switch, as [Tree.Device] does.
func (t Tree) Port(n, pcieSwitch int, layer, rate string) string {
	return t.device(fmt.Sprint("mlx5_", n), n, "mlx5_core", t.PCI(pcieSwitch, 4+n/8, "0x15b3", "0x020700"), layer, rate)
}

// Device adds an RDMA device, with an active port and a device node. It returns the port's directory.
func (t Tree) Device(name, driver, bus, layer, rate string) string {
	nodes, _ := fs.Glob(fstest.MapFS(t), "dev/infiniband/uverbs*")
	return t.device(name, len(nodes), driver, bus, layer, rate)
}

func (t Tree) device(name string, number int, driver, bus, layer, rate string) string {
	node := fmt.Sprint("uverbs", number)
	dir := "sys/class/infiniband/" + name
	t.Put(dir+"/device", "uevent", "DRIVER="+driver+"\nPCI_SLOT_NAME="+bus, "current_link_width", "16", "max_link_width", "16")
	t.Put(dir+"/ports/1", "state", "4: ACTIVE", "phys_state", "5: LinkUp", "link_layer", layer, "rate", rate,
		"counters/symbol_error", "0", "counters/link_downed", "0", "counters/port_rcv_data", "123456")
	t.Put("sys/class/infiniband_verbs", "abi_version", "6", node+"/ibdev", name).Put("dev/infiniband", node, "")
	return dir + "/ports/1"
}

// Down takes down the port in a directory.
func (t Tree) Down(port string) { t.Put(port, "state", "1: DOWN", "phys_state", "3: Disabled") }

// RoCE gives the port in a directory the GIDs for an IPv4 address: the link-local address
// and then that one, each for both versions of RoCE.
func (t Tree) RoCE(port, address string) {
	for i, addr := range []string{"fe80::e42:a1ff:fe12:3456", "::ffff:" + address} {
		for version, kind := range []string{"IB/RoCE v1", "RoCE v2"} {
			index := fmt.Sprint(2*i + version)
			t.Put(port, "gids/"+index, netip.MustParseAddr(addr).StringExpanded(), "gid_attrs/types/"+index, kind)
		}
	}
}

// InfiniBand returns a host with so many GPUs, and as many ports of 400 Gbit/s.
func InfiniBand(n int) Tree {
	t := Tree{}.GPUs(n).Put("proc/sys/kernel", "osrelease", "6.8.0-45-generic")
	for i := range n {
		t.Port(i, i, "InfiniBand", "400 Gb/sec (4X NDR)")
	}
	return t
}

// Libraries builds doubles of NVML and libibverbs, and of an NCCL with a version
// such as 22809. It returns their directory, for LD_LIBRARY_PATH. The variables
// and compiler flags that control them are at the top of the files in testdata.
func Libraries(t testing.TB, ncclVersion int, flags ...string) string {
	t.Helper()
	if err := dl.Supported(); err != nil {
		t.Skip(err)
	}
	dir := t.TempDir()
	compile := func(name string, args ...string) {
		cc := exec.Command(need.Program(t, "cc"), append([]string{"-shared", "-fPIC", "-o", filepath.Join(dir, name)}, args...)...)
		if out, err := cc.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
	}
	compile("libnccl.so.2", fmt.Sprint("-DVERSION=", ncclVersion), need.SourceFile(t, "internal/backend/gpu/nccl/testdata/double.c"))
	compile("libnvidia-ml.so.1", append(flags, need.SourceFile(t, "internal/testenv/hosttest/testdata/double.c"))...)
	compile("libibverbs.so.1.14.50.0", fmt.Sprintf("-DSHARED=%q", t.TempDir()), need.SourceFile(t, "internal/testenv/hosttest/testdata/verbs.c"))
	for _, name := range []string{"libibverbs.so", "libibverbs.so.1"} {
		if err := os.Symlink("libibverbs.so.1.14.50.0", filepath.Join(dir, name)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// BreakLibrary empties a library in dir, so that it fails to load. Unlike a missing file,
// it also hides any real one that the machine has.
func BreakLibrary(t testing.TB, dir, name string) {
	t.Helper()
	if err := os.Truncate(filepath.Join(dir, name), 0); err != nil {
		t.Fatal(err)
	}
}
