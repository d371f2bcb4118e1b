package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/hosttest"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// A machineCase is a check of one or two whole machines, with their files and on the doubles.
type machineCase struct {
	machine func(host int) *hosttest.Machine
	hosts   int
	ranks   int // on each host; 0 for one on each GPU
	flags   string
	// plant, unless nil, plants a fault on the last host.
	plant func(*hosttest.Machine)
	// rankEnv, unless nil, returns more variables for a rank of a host.
	rankEnv func(localRank int) []string
}

func alike(machine func() *hosttest.Machine) func(int) *hosttest.Machine {
	return func(int) *hosttest.Machine { return machine() }
}

func sets(variables ...string) func(*hosttest.Machine) {
	return func(m *hosttest.Machine) { m.Set(variables...) }
}

// run runs check --strict, and returns the report once all ranks have exited with code.
func (c machineCase) run(t *testing.T, libraries string, code int) checkReport {
	t.Helper()
	hosts := netns.New(t, max(c.hosts, 1)).Hosts
	doubles := c.machine(0).Doubles(t, libraries)
	var ranks []*process
	for i, h := range hosts {
		m := c.machine(i)
		if c.plant != nil && i == len(hosts)-1 {
			c.plant(m)
		}
		equip(t, h, m.Tree)
		h.Shape(fullRate)
		perHost := cmp.Or(c.ranks, m.GPUs)
		for local := range perHost {
			env := slices.Concat(doubles, m.Env)
			if c.rankEnv != nil {
				env = append(env, c.rankEnv(local)...)
			}
			flags := fmt.Sprintf("--strict --json --tensor-elements 16 --rank %d --world-size %d --master-addr %s %s",
				len(ranks), perHost*len(hosts), hosts[0].IP, c.flags)
			ranks = append(ranks, start(t, h, slices.Concat(env, []string{allsum, "check"}, strings.Fields(flags))...))
		}
	}
	allExit(code, ranks)
	return ranks[0].checkReport()
}

// machineLibraries returns the doubles of NVML and libibverbs, for a test of whole machines.
func machineLibraries(t *testing.T) string {
	t.Helper()
	if testing.Short() {
		t.Skip("-short leaves out the double")
	}
	needLockedMemory(t)
	return hosttest.Libraries(t, 22809)
}

const overRDMA = " --require-transport rdma"

func TestHealthyMachinesPass(t *testing.T) {
	t.Parallel()
	libraries := machineLibraries(t)
	for name, c := range map[string]struct {
		machineCase
		links int // through NCCL
	}{
		"H100":        {machineCase{machine: alike(hosttest.H100)}, 56},
		"two H100":    {machineCase{machine: alike(hosttest.H100), hosts: 2, ranks: 2, flags: overRDMA}, 8},
		"two EFA":     {machineCase{machine: alike(hosttest.EFA), hosts: 2, ranks: 2, flags: overRDMA}, 8},
		"two Sparks":  {machineCase{machine: hosttest.Spark, hosts: 2, flags: overRDMA}, 2},
		"three cards": {machineCase{machine: alike(hosttest.ThreeCards)}, 6},
		"two MI300X":  {machineCase{machine: alike(hosttest.MI300X), hosts: 2, ranks: 2, flags: overRDMA}, 8},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c.flags += " --links"
			v := c.run(t, libraries, 0)
			v.findsOnly(0)
			links := 0
			for _, l := range v.Links {
				if l.Over == "nccl" {
					links++
				}
			}
			gpus := c.machine(0).GPUs
			if links != c.links || len(v.Hosts[0].Facts.GPUs) != gpus {
				t.Errorf("%d links, and the GPUs %+v", links, v.Hosts[0].Facts.GPUs)
			}
			if c.ranks > 0 && !slices.Contains(v.NotTested, "12 GPUs that no rank used on a, b") {
				t.Errorf("not tested: %q", v.NotTested)
			}
		})
	}
}

func TestFaultyMachinesAreNamed(t *testing.T) {
	t.Parallel()
	libraries := machineLibraries(t)
	for name, c := range map[string]struct {
		machineCase
		want, phrase string
	}{
		"an H100's links are slow": {
			machineCase{machine: alike(hosttest.H100), ranks: 3, flags: "--links", plant: sets("DOUBLE_GBIT=gpus=36,5=12", "CUDA_VISIBLE_DEVICES=4,5,6")},
			"error link.slow-gpu [a]", "from GPU 4,5,6",
		},
		"a lone H100 host's port is down": {
			machineCase{machine: alike(hosttest.H100), ranks: 2, plant: func(m *hosttest.Machine) {
				m.Down("sys/class/infiniband/mlx5_3/ports/1")
				m.Set("NCCL_IB_HCA=^mlx5_8") // or NCCL might take the storage port in its place
			}},
			"warning rdma.gpu-port [a]", "mlx5_3:1 is down",
		},
		"all NVLinks are down on one of two hosts": {
			machineCase{machine: alike(hosttest.H100), hosts: 2, ranks: 1, plant: sets("DOUBLE_FAULT=nvlinks_down")},
			"warning gpu.nvlink [b]", "has 0 NVLinks up where others of its model have 18",
		},
		"a pod lacks EFA's device nodes": {
			machineCase{machine: alike(hosttest.EFA), hosts: 2, ranks: 1, plant: func(m *hosttest.Machine) {
				m.Remove("dev/infiniband")
				m.Set("DOUBLE_NET=Socket")
			}},
			"warning rdma.no-device-node [b]", "rdmap16s27:1",
		},
		"a card's riser is bad": {
			machineCase{machine: alike(hosttest.ThreeCards), plant: sets("DOUBLE_LANES=16,16,1")},
			"warning gpu.pcie-width [a]", "GPU 2 at 0000:33:00.0 has 1 PCIe lanes up",
		},
		"an MI300X's memory has failed": {
			machineCase{machine: alike(hosttest.MI300X), ranks: 2, plant: func(m *hosttest.Machine) {
				m.Put(m.Dir(hosttest.GPUBus(6)), "ras/aca_umc", "ue: 2\nce: 0\nde: 0")
			}},
			"error gpu.memory-errors [a]", "`amd-smi metric --ecc`",
		},
		"each task sees only its GPU, and the second needs a reboot": {
			machineCase{machine: alike(hosttest.H100), ranks: 2, plant: func(m *hosttest.Machine) {
				m.Remove("dev/nvidia").Put("dev", "nvidia0", "")
				m.Set("DOUBLE_FAULT=needs_reboot")
			}, rankEnv: func(rank int) []string {
				return []string{fmt.Sprint("DOUBLE_CGROUP=", rank), fmt.Sprint("CUDA_VISIBLE_DEVICES=", rank)}
			}},
			"error gpu.needs-recovery [a]", "GPU 1 at 0000:23:00.0 needs a reboot",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c.run(t, libraries, 1).tells(c.want, c.phrase).findsOnly(1)
		})
	}
}

func TestSparkWithADeviceDown(t *testing.T) {
	t.Parallel()
	down := func(m *hosttest.Machine) { m.Down("sys/class/infiniband/roceP2p1s0f1/ports/1") }
	machineCase{machine: hosttest.Spark, hosts: 2, plant: down}.run(t, machineLibraries(t), 1).
		tells("error rdma.port-down [b]", "roceP2p1s0f1:1 of b: it is down", "NCCL_IB_HCA==rocep1s0f1:1 (tested)").
		tells("warning hosts.rdma-ports []", "on b, roceP2p1s0f1:1 is down").findsOnly(2)
}

func TestIdleGPUIsReadAgainAfterTheTests(t *testing.T) {
	t.Parallel()
	idle := sets("DOUBLE_FAULT=idle", "DOUBLE_MARK="+t.TempDir()+"/woken")
	v := machineCase{machine: alike(hosttest.ThreeCards), ranks: 2, plant: idle}.run(t, machineLibraries(t), 0)
	if facts := v.Hosts[0].Facts; facts.GPUs[1].PCIe.Up != 16 || len(facts.NotChecked) > 0 {
		t.Errorf("got %+v", facts)
	}
}

func TestFabricIsReadAgainAfterTheTests(t *testing.T) {
	t.Parallel()
	late := sets("DOUBLE_FAULT=registers_late", "DOUBLE_MARK="+t.TempDir()+"/registered")
	machineCase{machine: alike(hosttest.H100), ranks: 2, plant: late}.run(t, machineLibraries(t), 0).findsOnly(0)
}
