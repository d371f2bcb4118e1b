package hostinfo

import (
	"context"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/hosttest"
)

// collectListing returns the facts of a tree whose NVML lists only some of its GPUs, from number 0.
func collectListing(t *testing.T, tree hosttest.Tree, listed ...int) Host {
	m := machineOf(tree)
	m.load = func(context.Context, loadRequest) (l libraries) {
		for i, gpu := range listed {
			l.GPUs = append(l.GPUs, healthy(i, hosttest.GPUBus(gpu)))
		}
		return l
	}
	return m.collect(t.Context(), Options{})
}

func TestGPUsThatNVMLDoesNotList(t *testing.T) {
	last := hosttest.GPUBus(2)
	for name, c := range map[string]struct {
		change  func(hosttest.Tree)
		missing bool
	}{
		"it failed to start":    {func(hosttest.Tree) {}, true},
		"it failed to attach":   {func(tree hosttest.Tree) { tree.Remove("dev/nvidia2").Put(tree.Dir(last), "uevent", "PCI_CLASS=30200") }, true},
		"a container lacks it":  {func(tree hosttest.Tree) { tree.Remove("dev/nvidia2") }, false},
		"a cgroup withholds it": {func(tree hosttest.Tree) { tree["dev/nvidia2"].Mode = 0 }, false},
		"a guest has it":        {func(tree hosttest.Tree) { tree.Put(tree.Dir(last), "uevent", "DRIVER=vfio-pci") }, false},
		"it drives the display": {func(tree hosttest.Tree) { tree.Put(tree.Dir(last), "device", "0x128b") }, false},
	} {
		t.Run(name, func(t *testing.T) {
			tree := hosttest.Tree{}.GPUs(3)
			c.change(tree)
			h := collectListing(t, tree, 0, 1)
			if c.missing {
				same(t, slices.Concat(h.MissingGPUs, h.NotChecked), []string{last})
			} else {
				same(t, slices.Concat(h.MissingGPUs, h.NotChecked), []string{"the health of some GPUs: this job cannot see 1 of the 3 on the PCI bus"})
			}
		})
	}
}

func TestGPUsOfSeveralTasksAreMerged(t *testing.T) {
	tree := hosttest.Tree{}.GPUs(3).Remove("dev/nvidia1").Remove("dev/nvidia2")
	h := collectListing(t, tree, 1)
	h.MergeGPUs(slices.Concat(collectListing(t, tree, 2).GPUs, collectListing(t, tree, 0, 1).GPUs))
	same(t, h, collectListing(t, tree, 0, 1, 2))
}

func TestLostGPUDoesNotRenumberTheOthers(t *testing.T) {
	tree := hosttest.Tree{}.GPUs(3)
	lost := GPU{Index: 1, Error: "GPU is lost"}
	h := collectListing(t, tree, 0, 1, 2)
	later := []GPU{h.GPUs[0], lost, h.GPUs[2]}
	h.MergeGPUs(later)
	same(t, h.GPUs, later)

	h = collectListing(t, tree, 0) // each task sees one
	h.MergeGPUs(append(collectListing(t, tree, 1).GPUs, GPU{Error: lost.Error}))
	same(t, h.GPUs, append(collectListing(t, tree, 0, 1).GPUs, GPU{Index: 2, Error: lost.Error}))
}

func TestLanesAreThoseOfTheSlot(t *testing.T) {
	m := machineOf(hosttest.ThreeCards().Tree)
	same(t, m.inSlot(hosttest.GPUBus(2), Lanes{4, 16}), Lanes{4, 4})
	same(t, m.inSlot(hosttest.GPUBus(2), Lanes{16, 16}), Lanes{16, 16}) // a hypervisor's slot
	same(t, m.inSlot(hosttest.GPUBus(1), Lanes{4, 16}), Lanes{4, 16})
}

func TestPCIeGenerationOfAPort(t *testing.T) {
	tree := hosttest.InfiniBand(1).Put("sys/class/infiniband/mlx5_0/device", "current_link_speed", "8.0 GT/s PCIe", "max_link_speed", "32 GT/s")
	tree.Put(tree.Dir(tree.BridgeAbove("0000:14:00.0")), "max_link_speed", "16.0 GT/s PCIe")
	same(t, topic(machineOf(tree).collect(t.Context(), Options{}), "rdma")[0], "mlx5_0:1: active, InfiniBand, 400 Gbit/s, PCIe x16, PCIe generation 3 of 4, uverbs0")
}

func TestAMDGPUs(t *testing.T) {
	tree := hosttest.MI300X().Remove("dev/dri/renderD184")
	tree.Put(tree.Dir(hosttest.GPUBus(1)), "current_compute_partition", "CPX", "xgmi_num_links", "01 00 01 00 01 01 01 01 ", "ras/umc_err_count", "ue: 1\nce: 0")
	inner := tree.BridgeAbove(tree.BridgeAbove(hosttest.GPUBus(2))) // the switch inside the GPU
	tree.Put(tree.Dir(inner), "vendor", "0x1022", "current_link_width", "8", "max_link_width", "16")
	tree.Put(tree.Dir(hosttest.GPUBus(2)), "ras/aca_umc", "Query currently inaccessible", "product_name", "")

	h := machineOf(tree).collect(t.Context(), Options{})
	same(t, topic(h, "gpu")[:3], []string{
		"0: AMD Instinct MI300X OAM, 0000:13:00.0, PCIe x16, XGMI to 7 of 7 GPUs, corrected ECC errors: 3, nearest bnxt_re0:1 (one PCIe switch)",
		"1: AMD Instinct MI300X OAM, 0000:23:00.0, partitioned as CPX, PCIe x16, XGMI to 6 of 7 GPUs, uncorrected ECC errors: 1, nearest bnxt_re1:1 (one PCIe switch)",
		"2: AMD GPU 0x74a1, 0000:33:00.0, PCIe x8 of x16, XGMI to 7 of 7 GPUs, ECC not reported, nearest bnxt_re2:1 (one PCIe switch)",
	})
	same(t, h.NotChecked, []string{"the GPUs' throttling and PCIe speed: allsum cannot read these on AMD GPUs", "the health of some GPUs: this job cannot see 1 of the 8 on the PCI bus"})
}

func TestEFAPorts(t *testing.T) {
	h := machineOf(hosttest.EFA().Tree).collect(t.Context(), Options{})
	same(t, topic(h, "rdma")[0], "rdmap16s27:1: active, EFA, 100 Gbit/s, PCIe x16, uverbs0")
}

func TestNVSwitchPortsAreNoFabricPorts(t *testing.T) {
	for device, want := range map[string]int{"0x1021": 4, "0x101e": 0} { // a ConnectX-7, and its virtual function
		tree := hosttest.InfiniBand(1)
		for function := range 4 {
			bus := fmt.Sprint("0000:05:00.", function)
			tree.Put(pciDevices+bus, "device", device, "class", "0x020700")
			tree.Device(fmt.Sprint("mlx5_", 1+function), "mlx5_core", bus, "InfiniBand", "100 Gb/sec (1X NDR)")
		}
		h := machineOf(tree).collect(t.Context(), Options{})
		same(t, []int{len(h.NVSwitchPorts), len(h.RDMA)}, []int{want, 5 - want})
	}
}

func TestPortWhoseStateCannotBeRead(t *testing.T) {
	h := machineOf(hosttest.InfiniBand(2).Remove("sys/class/infiniband/mlx5_1/ports/1/state")).collect(t.Context(), Options{})
	same(t, h.FailedReads(), []string{"RDMA ports: the driver gives an error"})
}

// A countingFS counts the GIDs that are read.
type countingFS struct {
	fs.FS
	gids *int
}

func (c countingFS) Open(name string) (fs.File, error) {
	if strings.Contains(name, "/gids/") {
		*c.gids++
	}
	return c.FS.Open(name)
}

func TestFewGIDsAreRead(t *testing.T) {
	tree := hosttest.Tree{}
	port := tree.Port(0, 0, "Ethernet", "2.5 Gb/sec (1X SDR)")
	for i := range 1024 {
		tree.Put(port, fmt.Sprint("gids/", i), "0000:0000:0000:0000:0000:0000:0000:0000")
	}
	tree.Put(port, "gids/40", "::ffff:10.0.0.1", "gids/600", "::ffff:10.0.0.2") // as in a container
	m := machineOf(tree)
	m.env = map[string]string{"NCCL_IB_GID_INDEX": "600"}
	read := 0
	m.root = countingFS{m.root, &read}
	if gids := m.collect(t.Context(), Options{}).RDMA[0].GIDs; len(gids) != 2 || read > 100 {
		t.Errorf("read %d files, and got %v", read, gids)
	}
}
