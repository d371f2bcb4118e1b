package hosttest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/gputest"
)

// A Machine is a whole healthy host. A test plants a fault by changing its files or its variables.
type Machine struct {
	Tree
	GPUs int
	AMD  bool
	// Env describes its GPUs and links to the doubles. The rates of the links are in
	// their real proportions, but so low that a busy machine can keep to them.
	Env []string
}

// Set sets variables, each given as NAME=value.
func (m *Machine) Set(variables ...string) { m.Env = append(m.Env, variables...) }

// Doubles returns the variables that make a process load all the doubles that a kind of
// machine needs. Libraries is the result of [Libraries]. The hosts of a job share the result.
func (m *Machine) Doubles(t testing.TB, libraries string) []string {
	t.Helper()
	double := gputest.Double
	if m.AMD {
		double = gputest.DoubleAMD
	}
	env := double(t)
	for i, variable := range env {
		if strings.HasPrefix(variable, "LD_LIBRARY_PATH=") {
			env[i] += ":" + libraries
		}
	}
	return append(env, fmt.Sprint(gputest.GPUs, "=", m.GPUs))
}

// H100 has 8 H100 on NVSwitches, an InfiniBand port for each, and a storage card with a spare port.
func H100() *Machine {
	t := InfiniBand(8)
	t.RoCE(t.Port(8, 0, "Ethernet", "100 Gb/sec (2X HDR)"), "192.0.2.1")
	t.Down(t.Port(9, 4, "Ethernet", "40 Gb/sec (4X QDR)"))
	return &Machine{Tree: t, GPUs: 8, Env: []string{
		"DOUBLE_MODEL=NVIDIA H100 80GB HBM3", "DOUBLE_LOCAL=NVLS", "DOUBLE_NET=IBext_v8/GDRDMA", "DOUBLE_GBIT=gpus=36,net=4",
	}}
}

// EFA is AWS's p4d: 8 A100 on NVSwitches, and 4 EFA devices, which NCCL uses through libfabric.
func EFA() *Machine {
	t := Tree{}.GPUs(8)
	for i := range 4 {
		t.Device(fmt.Sprintf("rdmap%ds27", 16*(i+1)), "efa", t.PCI(2*i, 4, "0x1d0f", "0x020000"), "Unknown", "100 Gb/sec (4X EDR)")
	}
	return &Machine{Tree: t, GPUs: 8, Env: []string{
		"DOUBLE_MODEL=NVIDIA A100-SXM4-40GB", "DOUBLE_NVLINKS=ampere", "DOUBLE_LOCAL=P2P", "DOUBLE_NET=Libfabric/GDRDMA", "DOUBLE_GBIT=gpus=36,net=2",
		"FI_PROVIDER=efa",
	}}
}

// Spark is the nth DGX Spark. Its one cable appears as two RoCE devices, and it has no GPUDirect by design.
func Spark(n int) *Machine {
	t := Tree{}.GPUs(1)
	for i, card := range []string{"rocep1s0", "roceP2p1s0"} {
		t.Down(t.Device(card+"f0", "mlx5_core", t.PCI(1+i, 4, "0x15b3", "0x020000"), "Ethernet", "40 Gb/sec (4X QDR)"))
		t.RoCE(t.Device(card+"f1", "mlx5_core", t.PCI(1+i, 5, "0x15b3", "0x020000"), "Ethernet", "200 Gb/sec (2X NDR)"), fmt.Sprintf("169.254.%d.%d", i, n+1))
	}
	return &Machine{Tree: t, GPUs: 1, Env: []string{
		"DOUBLE_MODEL=NVIDIA GB10", "DOUBLE_NVLINKS=none", "DOUBLE_LANES=1", "DOUBLE_NO_ECC=1", "DOUBLE_NET=NCCL RDMA Plugin v10", "DOUBLE_GBIT=net=4",
	}}
}

// ThreeCards has three RTX 3090. A bridge joins the first two, and the third is in a slot of 4 lanes.
func ThreeCards() *Machine {
	t := Tree{}.GPUs(3)
	t.Put(t.Dir(t.BridgeAbove(GPUBus(2))), "max_link_width", "4")
	return &Machine{Tree: t, GPUs: 3, Env: []string{
		"DOUBLE_MODEL=NVIDIA GeForce RTX 3090", "DOUBLE_NVLINKS=bridge", "DOUBLE_LANES=16,16,4", "DOUBLE_NO_ECC=1",
		"DOUBLE_LOCAL=P2P", "DOUBLE_GBIT=gpus=50,2=12",
	}}
}

// MI300X has 8 MI300X, each with an XGMI link to every other, and a RoCE port for each.
func MI300X() *Machine {
	t := Tree{}.Put("sys/module/amdgpu", "version", "6.12.12")
	for i := range 8 {
		links := []byte(strings.Repeat("01 ", 8))
		links[3*i+1] = '0' // to itself
		node := fmt.Sprint("renderD", 128+8*i)
		t.Put("dev/dri", node, "").Put(t.Dir(t.PCI(i, 3, "0x1002", "0x120000")),
			"device", "0x74a1", "product_name", "AMD Instinct MI300X OAM", "drm/"+node+"/dev", "226:128", "current_compute_partition", "SPX",
			"current_link_width", "16", "max_link_width", "16", "xgmi_num_links", string(links), "ras/aca_umc", "ue: 0\nce: 3\nde: 0")
		t.RoCE(t.Device(fmt.Sprint("bnxt_re", i), "bnxt_en", t.PCI(i, 4, "0x14e4", "0x020000"), "Ethernet", "400 Gb/sec (4X NDR)"), fmt.Sprintf("192.0.2.%d", i+1))
	}
	return &Machine{Tree: t, GPUs: 8, AMD: true, Env: []string{
		"DOUBLE_MODEL=AMD Instinct MI300X", "DOUBLE_LOCAL=P2P", "DOUBLE_NET=IB/GDRDMA", "DOUBLE_GBIT=gpus=36,net=4",
	}}
}
