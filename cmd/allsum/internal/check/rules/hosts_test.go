package rules

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

func addresses(texts ...string) (prefixes []netip.Prefix) {
	for _, text := range texts {
		prefixes = append(prefixes, netip.MustParsePrefix(text))
	}
	return prefixes
}

// gpuCluster returns healthy hosts n0, n1, ..., each with 8 GPUs, 8 RoCE ports and
// a spare one, and with what rightly differs between hosts.
func gpuCluster(size int) []report.Host {
	hosts := make([]report.Host, size)
	for i := range hosts {
		name := fmt.Sprint("n", i)
		h := &hostinfo.Host{
			Name: name, GPUsOnBus: 8, Driver: "570.86.15", GPUDirect: hostinfo.DMABuf,
			NVML: new(hostinfo.Library), Verbs: new(hostinfo.Library), NCCL: &hostinfo.Library{Version: "2.28.9", Path: "/tmp/" + name},
			Limits:   hostinfo.Limits{Locked: new(hostinfo.Unlimited), ShmFree: new(hostinfo.Limit(1 << 30))},
			Counters: hostinfo.Counters{"eth0": {"rx_errors": 40}, "mlx5_0:1": {}},
			Interfaces: []hostinfo.Interface{
				{Name: "lo", Up: true, MTU: 65536 - i, Addrs: addresses("127.0.0.1/8")},
				{Name: "eth0", Up: true, MTU: 9000, Mbit: 100000, Addrs: addresses(fmt.Sprintf("10.0.%d.%d/16", i/200, i%200+1), fmt.Sprintf("fd00::%x/64", i+1), "fe80::1/64")},
				{Name: "docker0", Up: true, MTU: 1500 - i, Addrs: addresses("172.17.0.1/16")},
				{Name: "cni0", Up: true, MTU: 1450 - i, Addrs: addresses(fmt.Sprintf("100.%d.%d.1/24", 64+i/200, i%200))},
			},
			Settings: map[string]string{
				"NCCL_ALGO": "Ring", "NCCL_HOSTID": name, "NCCL_DEBUG_FILE": name, "CUDA_VISIBLE_DEVICES": name,
				"NCCL_SOCKET_IFNAME": "eth0," + name, "NCCL_IB_HCA": "^" + name, "NCCL_IB_GID_INDEX": "3",
			},
		}
		for n := range 8 {
			h.GPUs = append(h.GPUs, hostinfo.GPU{
				Index: n, Model: "H100", Celsius: 40, Throttled: []hostinfo.Throttle{hostinfo.PowerCap},
				PCIeGeneration: hostinfo.Generation{Now: 5, Of: 5}, RootPort: fmt.Sprint(n),
				PCIe: hostinfo.Lanes{Up: 16, Of: 16}, NVLinks: hostinfo.Lanes{Up: 12, Of: 18}, ECC: &hostinfo.ECC{Corrected: uint64(i)},
			})
			h.RDMA = append(h.RDMA, hostinfo.Port{
				Device: fmt.Sprint("mlx5_", n), Number: 1, State: "active", Layer: "Ethernet", Gbit: 400,
				PCIeGeneration: hostinfo.Generation{Now: 5, Of: 5}, RootPort: fmt.Sprint(n),
				PCIe: hostinfo.Lanes{Up: 16, Of: 16}, Node: fmt.Sprint("uverbs", n), GIDs: []hostinfo.GID{{Index: 0}, {Index: 3, RoCE: 2, Addr: netip.MustParseAddr("192.0.2.1")}},
			})
		}
		h.RDMA = append(h.RDMA, hostinfo.Port{Device: "mlx5_10", Number: 1, State: "down", Layer: "InfiniBand", Gbit: 10})
		hosts[i] = report.Host{Name: name, Facts: h}
	}
	hosts[0].Facts.Settings["NCCL_DEBUG"], hosts[0].Facts.Settings["GLOO_SOCKET_IFNAME"] = "INFO", "eth0"
	return hosts
}

// onlyFinding checks that there is one finding, written as "error gpu.lost [n2]",
// whose message or fix has the phrases. An empty want asks for none.
func onlyFinding(t *testing.T, findings []report.Finding, want string, phrases ...string) {
	t.Helper()
	var got []string
	for _, f := range findings {
		got = append(got, fmt.Sprint(f.Severity, " ", f.ID, " ", f.Hosts))
	}
	if strings.Join(got, "; ") != want {
		t.Fatalf("got %+v\nwant %q", findings, want)
	}
	for _, f := range findings {
		if f.Summary == "" || f.Fix == "" || len(f.Summary) > 100 || len(f.Message) > 600 {
			t.Errorf("got %+v", f)
		}
		for _, phrase := range phrases {
			if !strings.Contains(fmt.Sprint(f.Message, "\n", f.Fix, "\nexclude ", f.Exclude), phrase) {
				t.Errorf("no %q in %+v", phrase, f)
			}
		}
	}
}

type hostFault struct {
	name   string
	inject func(*hostinfo.Host)
	want   string // the severity and the id
	phrase string // with n2 at fault, of n0 to n3
}

func eachPort(change func(*hostinfo.Port)) func(*hostinfo.Host) {
	return func(h *hostinfo.Host) {
		for i := range h.RDMA {
			change(&h.RDMA[i])
		}
	}
}

func setting(name, value string) func(*hostinfo.Host) {
	return func(h *hostinfo.Host) { h.Settings[name] = value }
}

// hostDifferences can be told only by comparison.
var hostDifferences = []hostFault{
	{"driver", func(h *hostinfo.Host) { h.Driver = "550.54.15" }, "warning hosts.driver-version", "the driver is 550.54.15 on n2, but 570.86.15 on n[0,1,3]"},
	{"NCCL", func(h *hostinfo.Host) { h.NCCL.Version = "2.21.5" }, "error hosts.nccl-version", "NCCL is 2.21.5 on n2, but 2.28.9 on n[0,1,3]"},
	{"count", func(h *hostinfo.Host) { h.GPUs = h.GPUs[:7] }, "warning hosts.gpus", "7 x H100 on n2, but 8 x H100"},
	{"no GPU", func(h *hostinfo.Host) { h.GPUs, h.GPUsOnBus, h.NVML, h.NCCL, h.Driver = nil, 0, nil, nil, "" }, "warning hosts.gpus", "none on n2"},
	{"model", func(h *hostinfo.Host) { h.GPUs[0].Model = "A100" }, "warning hosts.gpus", "1 x A100 and 7 x H100 on n2"},
	{"value", setting("NCCL_ALGO", "Tree"), "warning hosts.settings", `NCCL_ALGO is "Tree" on n2, but "Ring" on n[0,1,3]`},
	{"extra", setting("NCCL_P2P_DISABLE", "1"), "warning hosts.settings", `"1" on n2, but unset on`},
	{"MTU", func(h *hostinfo.Host) { h.Interfaces[1].MTU = 1500 }, "warning hosts.mtu", "in 10.0.0.0/16, the MTU is 1500 on n2, but 9000 on n[0,1,3]\n"},
	{"speed", func(h *hostinfo.Host) { h.Interfaces[1].Mbit = 25000 }, "warning hosts.rated-speed", "25000 on n2, but 100000"},
	{"port down", func(h *hostinfo.Host) { h.RDMA[3].State = "down" }, "warning hosts.rdma-ports", "on n2, mlx5_3:1 is down"},
	{"port gone", func(h *hostinfo.Host) { h.RDMA = h.RDMA[1:] }, "warning hosts.rdma-ports", "on n2, mlx5_0:1 is absent"},
	{"port slow", func(h *hostinfo.Host) { h.RDMA[3].Gbit = 100 }, "warning hosts.rdma-ports", "mlx5_3:1 runs at 100 Gbit/s"},
}

var singleHostFaults = []hostFault{
	{"lost setting", setting("NCCL_SOCKET_IFNAME", ""), "warning hosts.settings", `NCCL_SOCKET_IFNAME is unset on n2, but set, as to "eth0,n0", on`},
	{"NVML", func(h *hostinfo.Host) { h.NVML.Error, h.GPUs = "it crashed", nil }, "warning gpu.driver", "on n2, NVML: it crashed"},
	{"lost", func(h *hostinfo.Host) { h.GPUs[5] = hostinfo.GPU{Index: 5, Error: "GPU is lost"} }, "error gpu.lost", `GPU 5 gives the error "GPU is lost"`},
	{"ECC", func(h *hostinfo.Host) { h.GPUs[5].ECC = &hostinfo.ECC{Uncorrected: 2, RepairPending: true} }, "error gpu.memory-errors", "GPU 5 reports uncorrected ECC errors: 2"},
	{"worn", func(h *hostinfo.Host) { h.GPUs[5].ECC.RepairFailed = true }, "error gpu.memory-errors", "exclude [n2]"},
	{"pending", func(h *hostinfo.Host) { h.GPUs[5].ECC.RepairPending = true }, "warning gpu.repair-pending", "GPU 5"},
	{"hot", func(h *hostinfo.Host) { h.GPUs[5].Throttled[0], h.GPUs[5].Celsius = hostinfo.Heat, 88 }, "warning gpu.throttled", "GPU 5 is slowed by heat at 88 C"},
	{"brake", func(h *hostinfo.Host) { h.GPUs[5].Throttled[0] = hostinfo.PowerBrake }, "warning gpu.throttled", "power brake"},
	{"narrow", func(h *hostinfo.Host) { h.GPUs[5].PCIe = hostinfo.Lanes{Up: 4, Of: 4} }, "warning gpu.pcie-width", "GPU 5 has 4 PCIe lanes up where others of its model have 16"},
	{"NVLink", func(h *hostinfo.Host) { h.GPUs[5].NVLinks.Up = 0 }, "warning gpu.nvlink", "GPU 5 has 0 NVLinks up where others of its model have 12"},
	{"missing", func(h *hostinfo.Host) { h.MissingGPUs = []string{"0000:93:00.0"} }, "warning gpu.missing", "NVML does not list 0000:93:00.0"},
	{"reset", func(h *hostinfo.Host) { h.GPUs[5].Recovery = hostinfo.Reset }, "error gpu.needs-recovery", "GPU 5 needs a reset"},
	{"drain", func(h *hostinfo.Host) { h.GPUs[5].Recovery = hostinfo.DrainAndReset }, "warning gpu.repair-pending", "once it is idle"},
	{"fabric", func(h *hostinfo.Host) {
		h.GPUs[5].Fabric, h.GPUs[5].NVLinks.Up = &hostinfo.Fabric{Error: "it failed"}, 0
	}, "error gpu.fabric", "GPU 5 is not in the NVLink fabric: it failed"},
	{"ports not read", func(h *hostinfo.Host) { h.RDMA, h.NotChecked = nil, []string{"RDMA ports: no answer in time"} }, "warning hosts.not-checked", "RDMA ports"},
	{"no carrier", func(h *hostinfo.Host) { h.Interfaces[1].MTU, h.Interfaces[1].Up = 1500, false }, "warning hosts.interface-down", "eth0 is down or has no carrier, so it cannot reach the 3 other hosts in 10.0.0.0/16"},
	{"no carrier or address", func(h *hostinfo.Host) { h.Interfaces[1].Addrs, h.Interfaces[1].Up = nil, false }, "warning hosts.interface-down", "while it is up on 3 other hosts"},
	{"no address", func(h *hostinfo.Host) { h.Interfaces[1].Addrs = addresses("fe80::1/64") }, "warning hosts.interface-down", "eth0 has no address"},
	{"slow slot", func(h *hostinfo.Host) { h.GPUs[5].PCIeGeneration.Now = 3 }, "warning gpu.pcie-speed", "GPU 5 runs at PCIe generation 3 where others of its kind run at 5"},
	{"slow NIC", func(h *hostinfo.Host) { h.RDMA[1].PCIeGeneration.Now = 3 }, "warning rdma.pcie-speed", "mlx5_1:1 runs at PCIe generation 3"},
	{"shm", func(h *hostinfo.Host) { *h.Limits.ShmFree = 64 << 20 }, "warning limit.shm", "64 MiB free, and 8 GPUs should have 512 MiB"},
	{"no manager", func(h *hostinfo.Host) { h.RDMA[8].State = "init" }, "warning rdma.no-subnet-manager", "mlx5_10:1"},
	{"narrow NIC", func(h *hostinfo.Host) { h.RDMA[1].PCIe.Up = 8 }, "warning rdma.pcie-width", "mlx5_1:1 has 8 PCIe lanes up where others of its kind have 16"},
}

func TestHostsNamesTheCulprit(t *testing.T) {
	for _, c := range slices.Concat(hostDifferences, singleHostFaults) {
		t.Run(c.name, func(t *testing.T) {
			hosts := gpuCluster(4)
			c.inject(hosts[2].Facts)
			onlyFinding(t, Hosts(hosts, true), c.want+" [n2]", c.phrase)

			ofGPUs := strings.Contains(c.want, "gpu") || strings.Contains(c.want, "driver") || c.name == "NCCL" || c.name == "shm"
			if got := Hosts(hosts, false); ofGPUs != (len(got) == 0) {
				t.Errorf("with GPUs not under test: %+v", got)
			}
		})
	}
}

func TestTieBlamesNoHost(t *testing.T) {
	for _, c := range hostDifferences {
		t.Run(c.name, func(t *testing.T) {
			hosts := gpuCluster(4)
			c.inject(hosts[2].Facts)
			c.inject(hosts[3].Facts)
			onlyFinding(t, Hosts(hosts, true), c.want+" []", "n[0,1]", "n[2,3]")
		})
	}
}

func TestHostsFoldsAThousand(t *testing.T) {
	for _, c := range slices.Concat(hostDifferences, singleHostFaults) {
		t.Run(c.name, func(t *testing.T) {
			hosts := gpuCluster(1024)
			var culprits []string
			for i := range hosts {
				hosts[i].Name = fmt.Sprintf("ip-10-0-%d-%d.internal", i/200, i%200) // which do not fold
				if i%25 == 7 {
					c.inject(hosts[i].Facts)
					culprits = append(culprits, hosts[i].Name)
				}
			}
			onlyFinding(t, Hosts(hosts, true), fmt.Sprint(c.want, " ", culprits))
		})
	}
}

func TestWhatIsNoFault(t *testing.T) {
	one := func(change func(*hostinfo.Host)) func([]report.Host) {
		return func(hosts []report.Host) { change(hosts[2].Facts) }
	}
	all := func(change func(*hostinfo.Host)) func([]report.Host) {
		return func(hosts []report.Host) {
			for _, h := range hosts {
				change(h.Facts)
			}
		}
	}
	for name, change := range map[string]func([]report.Host){
		"health":         func([]report.Host) {},
		"no facts":       func(hosts []report.Host) { hosts[1].Facts = nil },
		"a faster NIC":   one(func(h *hostinfo.Host) { h.Interfaces[1].Mbit = 200000 }),
		"an unrated NIC": one(func(h *hostinfo.Host) { h.Interfaces[1].Mbit = 0 }),
		"another subnet": one(func(h *hostinfo.Host) { h.Interfaces[1].MTU, h.Interfaces[1].Addrs = 1500, addresses("10.9.0.1/16") }),
		"an idle bridge": one(func(h *hostinfo.Host) { h.Interfaces[2].Up, h.Interfaces[3].Up = false, false }),
		"another interface": one(func(h *hostinfo.Host) {
			h.Interfaces[1].Name = "eth1"
			h.Interfaces = append(h.Interfaces, hostinfo.Interface{Name: "eth0"})
		}),
		"a spare interface": all(func(h *hostinfo.Host) { h.Interfaces[1].Up = false }),
		"an older board":    one(func(h *hostinfo.Host) { h.GPUs[0].PCIeGeneration = hostinfo.Generation{Now: 4, Of: 4} }),
		"half of the ports": all(func(h *hostinfo.Host) {
			for i := range 4 {
				h.RDMA[2*i].State = "down"
			}
		}),
		"an idle GPU":       one(func(h *hostinfo.Host) { h.GPUs[0].PCIe.Up, h.GPUs[0].PCIeIdle = 1, true }),
		"one more port":     one(func(h *hostinfo.Host) { h.RDMA[8].State = "active" }),
		"a long list":       one(func(h *hostinfo.Host) { h.NotChecked = []string{"12 narrower routes: too many"} }),
		"GPUs not checked":  one(func(h *hostinfo.Host) { h.GPUs, h.NVML, h.NCCL = nil, nil, nil }),
		"MIG":               one(func(h *hostinfo.Host) { h.GPUs[0].MIG, h.GPUs[0].NVLinks.Up = true, 0 }),
		"a cool GPU's heat": one(func(h *hostinfo.Host) { h.GPUs[0].Throttled = []hostinfo.Throttle{hostinfo.Heat, hostinfo.Slowdown} }),
		"a pod's one port":  one(eachPort(func(p *hostinfo.Port) { p.NodeError = textIf(p.Device != "mlx5_4", "missing") })),
		"narrow by design":  all(func(h *hostinfo.Host) { h.GPUs[7].PCIe.Up, h.RDMA[7].PCIe.Up = 8, 8 }),
		"one GPU in Docker": all(func(h *hostinfo.Host) { h.GPUs, *h.Limits.ShmFree = h.GPUs[:1], 64<<20 }),
		"default containers": all(func(h *hostinfo.Host) {
			*h = hostinfo.Host{Interfaces: h.Interfaces[:2], Limits: hostinfo.Limits{Locked: new(hostinfo.Limit(64 << 10)), ShmFree: new(hostinfo.Limit(64 << 20))}}
		}),
	} {
		t.Run(name, func(t *testing.T) {
			hosts := gpuCluster(4)
			change(hosts)
			onlyFinding(t, slices.Concat(Hosts(hosts, true), Transport(hosts, []string{"nccl/ib"}, nil), Transport(hosts, []string{"tcp"}, nil)), "")
		})
	}
}

func TestMTUFixNamesTheOddInterface(t *testing.T) {
	hosts := gpuCluster(3)
	h := hosts[0].Facts
	h.Interfaces = append(h.Interfaces, hostinfo.Interface{Name: "eth1", Up: true, MTU: 1500, Addrs: addresses("10.0.9.9/16")})
	onlyFinding(t, Hosts(hosts, false), "warning hosts.mtu [n0]", "1500 or 9000 on n0", "`ip link set eth1 mtu 9000`")
}

func TestHostsThatAreCabledToEachOther(t *testing.T) {
	hosts := gpuCluster(2)
	for i, h := range hosts {
		h.Facts.Interfaces[1].Addrs = addresses(fmt.Sprintf("169.254.%d.9/16", i+1))
	}
	eth0 := &hosts[1].Facts.Interfaces[1]
	eth0.MTU = 1500
	onlyFinding(t, Hosts(hosts, false), "warning hosts.mtu []", "in 169.254.0.0/16")
	eth0.Up = false
	onlyFinding(t, Hosts(hosts, false), "warning hosts.interface-down [n1]", "1 other host")
}

func TestNotCheckedIsFolded(t *testing.T) {
	hosts := gpuCluster(3)
	for i, h := range hosts {
		h.Facts.NotChecked = []string{fmt.Sprint(i+10, " narrower routes: too many")}
	}
	hosts[1].Facts.NotChecked = []string{"GPUs: no answer in time"}
	if got, want := NotChecked(hosts, true), []string{"narrower routes on n[0,2] (too many)", "the GPUs' health on n1 (no answer in time)"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	if got := NotChecked(hosts, false); len(got) != 1 {
		t.Errorf("without GPUs, got %q", got)
	}
}

func TestPortsAreComparedWithinAHost(t *testing.T) {
	h := gpuCluster(1)[0].Facts
	h.RDMA[3].State = "down"
	h.RDMA[5].Gbit = 100
	onlyFinding(t, SingleHost(h), "warning rdma.gpu-port [n0]", "mlx5_3:1 is down", "mlx5_5:1 runs at 100 Gbit/s")
}

func TestAlone(t *testing.T) {
	for want, inject := range map[string]func(*hostinfo.Host){
		"":                            func(*hostinfo.Host) {},
		"error gpu.unavailable [n0]":  func(h *hostinfo.Host) { h.NVML.Error, h.GPUs = "Driver Not Loaded", nil },
		"warning gpu.pcie-width [n0]": func(h *hostinfo.Host) { h.GPUs[0].PCIe.Up = 8 },
		"error gpu.unavailable [n0]; error gpu.lost [n0]; warning rdma.no-libibverbs [n0]": func(h *hostinfo.Host) {
			h.NCCL.Error, h.Verbs.Error, h.GPUs[0].Error = "not found", "not found", "lost"
		},
	} {
		h := gpuCluster(1)[0].Facts
		inject(h)
		onlyFinding(t, SingleHost(h), want)
	}
}

func TestCountersThatGrow(t *testing.T) {
	for name, c := range map[string]struct {
		after  hostinfo.Counters
		phrase string
	}{
		"symbols":    {hostinfo.Counters{"mlx5_0:1": {"symbol_error": 9}}, "on n1, symbol_error of mlx5_0:1 grew from 0 to 9 during the check"},
		"CRC":        {hostinfo.Counters{"eth0": {"rx_errors": 43, "rx_crc_errors": 3}}, "on n1, rx_crc_errors of eth0 grew from 0 to 3 during"},
		"other":      {hostinfo.Counters{"eth0": {"rx_errors": 43}}, "rx_errors of eth0 grew from 40 to 43"},
		"too long":   {after: hostinfo.Counters{"eth0": {"rx_errors": 43, "rx_length_errors": 3}}},
		"congestion": {after: hostinfo.Counters{"mlx5_0:1": {"port_xmit_discards": 5, "packet_seq_err": 5}}},
		"reset":      {after: hostinfo.Counters{"eth0": {"rx_errors": 1}}},
		"new device": {after: hostinfo.Counters{"eth7": {"rx_errors": 1}}},
		"not read":   {},
	} {
		t.Run(name, func(t *testing.T) {
			hosts := gpuCluster(3)
			hosts[2].Facts = nil
			after := []hostinfo.Counters{hosts[0].Facts.Counters, c.after, c.after}
			onlyFinding(t, Counters(hosts, after), textIf(c.phrase != "", "warning link.errors [n1]"), c.phrase)
			onlyFinding(t, Counters(hosts[1:2], after[1:]), "")
		})
	}
}
