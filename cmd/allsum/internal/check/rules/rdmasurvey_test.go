package rules

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe/rdma"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

func blameOf(findings []report.Finding) string {
	return strings.Join(mapped(findings, func(f report.Finding) string {
		return strings.TrimSpace(fmt.Sprintf("%s %s %v %s", f.Severity, f.ID, f.Hosts, f.Interface))
	}), "; ")
}

// cableRing joins port 1 of each host to port 0 of the next.
func cableRing(f *simulatedFabric) {
	for h, ports := range f.ports {
		ports[1].network = fmt.Sprint("cable", h)
		f.ports[(h+1)%len(f.ports)][0].network = ports[1].network
	}
}

func swapCables(a, b *simulatedPort) { a.network, b.network = b.network, a.network }

func onInfiniBand(p *simulatedPort) {
	p.Layer = "InfiniBand"
	p.GIDs = nil
}

func TestRDMASurvey(t *testing.T) {
	type fabric = *simulatedFabric
	for name, c := range map[string]struct {
		hosts, rails int
		plant        func(fabric)
		want, says   string // the phrases have | between them
	}{
		"healthy":    {3, 2, func(fabric) {}, "", "6 paths between 6 ports"},
		"InfiniBand": {2, 1, func(f fabric) { f.eachPort(onInfiniBand) }, "", "1 path between 2 ports"},
		"one lost write": {
			3, 2, func(f fabric) { f.ports[1][1].drops = 6 }, "", "only at the second try",
		},
		"names in another order": {
			3, 2, func(f fabric) { f.ports[2][0].Device, f.ports[2][1].Device = "mlx5_1", "mlx5_0" }, "", "6 paths",
		},
		"a spare port everywhere": {
			3, 2, func(f fabric) {
				for _, ports := range f.ports {
					ports[0].State = "down"
				}
			}, "", "3 paths between 3 ports",
		},
		"two hosts, cabled at unlike ports": {
			2, 2, func(f fabric) {
				f.ports[0][0].State, f.ports[1][1].State = "down", "down"
				f.ports[0][1].network = "rail0"
			}, "", "1 path between 2 ports",
		},
		"a ring of three": {3, 2, cableRing, "", "3 paths|without a switch"},
		"a ring of eight": {8, 2, cableRing, "", "8 paths|without a switch"},
		"a ring with a dead cable": {
			4, 2, func(f fabric) { cableRing(f); f.ports[1][1].blocked = true },
			"error rdma.unreachable [n1 n2] mlx5_0:1,mlx5_1:1", "mlx5_1:1 of n1, mlx5_0:1 of n2",
		},
		"a ring with a cable out": {
			3, 2, func(f fabric) { cableRing(f); f.ports[2][1].State, f.ports[0][0].State = "down", "down" },
			"error rdma.unreachable [n0 n2]", "reach only one other host",
		},
		"a rail is down on most hosts": {
			5, 2, func(f fabric) {
				for h := range 3 {
					f.ports[h][1].State = "down"
					f.hosts[h].Facts.GPUsOnBus = 2
				}
			}, "error rdma.port-down [n0 n1 n2] mlx5_1:1", "writes pass in that place on hosts such as n3",
		},
		"a GID table is not read in time": {
			3, 1, func(f fabric) {
				f.ports[0][0].GIDs = nil
				f.hosts[0].Facts.NotChecked = []string{hostinfo.PartGIDs + ": no answer"}
			}, "", "RDMA writes on n0 (the ports could not be read)",
		},
		"a port is blocked": {
			3, 3, func(f fabric) { f.ports[0][1].blocked = true },
			"error rdma.unreachable [n0] mlx5_1:1", "UDP port 4791|NCCL_IB_HCA==mlx5_0:1,mlx5_2:1 (tested)|status 12",
		},
		"a whole host is blocked": {
			3, 2, func(f fabric) { f.ports[2][0].blocked, f.ports[2][1].blocked = true, true },
			"error rdma.unreachable [n2] mlx5_0:1,mlx5_1:1", "on 4 paths",
		},
		"one of two hosts is blocked": {
			2, 2, func(f fabric) { f.ports[1][1].blocked = true },
			"error rdma.unreachable [n0 n1] mlx5_1:1", "cannot be told which host|NCCL_IB_HCA==mlx5_0:1",
		},
		"all is blocked": {
			4, 2, func(f fabric) { f.eachPort(func(p *simulatedPort) { p.blocked = true }) },
			"error rdma.unreachable [] mlx5_0:1,mlx5_1:1", "no one port explains|0 of 12 paths",
		},
		"an InfiniBand port is cut off": {
			3, 2, func(f fabric) { f.eachPort(onInfiniBand); f.ports[1][0].blocked = true },
			"error rdma.unreachable [n1] mlx5_0:1", "ibtracert",
		},
		"a slow management port is blocked": {
			3, 2, func(f fabric) {
				for _, ports := range f.ports {
					ports[0].Gbit, ports[0].blocked = 25, true
				}
			}, "warning rdma.unreachable [] mlx5_0:1", "NCCL_IB_HCA==mlx5_1:1 (tested)",
		},
		"a blocked port that NCCL_IB_HCA leaves out": {
			3, 2, func(f fabric) { f.ports[0][1].blocked = true; f.set("NCCL_IB_HCA", "^mlx5_1") }, "", "3 paths",
		},
		"one host has a port more": {
			3, 2, func(f fabric) { f.ports[0][1].State, f.ports[1][1].State = "down", "down" },
			"error rdma.unreachable [n2] mlx5_1:1", "reaches no other host|NCCL_IB_HCA==mlx5_0:1",
		},
		"crossed cables": {
			3, 3, func(f fabric) { swapCables(f.ports[1][0], f.ports[1][2]) },
			"error rdma.crossed [n1] mlx5_0:1,mlx5_2:1", "mlx5_0:1 of n2 reaches mlx5_2:1 of n1|NCCL_IB_HCA==mlx5_1:1",
		},
		"crossed cables between two hosts": {
			2, 2, func(f fabric) { swapCables(f.ports[1][0], f.ports[1][1]) }, "error rdma.crossed [n0 n1] mlx5_0:1,mlx5_1:1", "swap",
		},
		"crossed cables, and NCCL goes by subnets": {
			2, 2, func(f fabric) { swapCables(f.ports[1][0], f.ports[1][1]); f.set(subnetAware, "1") }, "", "2 paths",
		},
		"a port is down": {
			2, 2, func(f fabric) { f.ports[1][0].State = "down" },
			"error rdma.port-down [n1] mlx5_0:1", "it is down|NCCL_IB_HCA==mlx5_1:1|RDMA writes on n0 (a port has no peer)",
		},
		"a device is gone": {
			3, 3, func(f fabric) { f.hosts[1].Facts.RDMA = f.hosts[1].Facts.RDMA[1:] }, "error rdma.port-down [n1] mlx5_0:1", "absent|7 paths",
		},
		"a head node without RDMA": {
			3, 2, func(f fabric) { f.hosts[0].Facts.RDMA = nil }, "", "2 paths|RDMA writes on n0 (no active port)",
		},
		"EFA beside RoCE": {
			3, 1, func(f fabric) { f.ports[0][0].Layer = "EFA" }, "", "RDMA writes on n0 (EFA cannot be tried this way)",
		},
		"a device without reliable connections": {
			2, 1, func(f fabric) { f.eachPort(func(p *simulatedPort) { p.obstacle = rdma.Unsupported }) }, "", "a device has no reliable connections",
		},
		"a stray address": {
			3, 2, func(f fabric) { f.ports[2][1].addStrayAddress() },
			"error rdma.wrong-gid [n2] mlx5_1:1", "GID 1 is 192.168.7.7, and NCCL takes it; GID 2 is 10.1.0.3|`export NCCL_IB_ADDR_RANGE=10.0.0.0/8` (tested)",
		},
		"a stray address on one of two hosts, at a pinned index": {
			2, 1, func(f fabric) { f.ports[0][0].addStrayAddress(); f.set("NCCL_IB_GID_INDEX", "1") },
			"error rdma.gid-index [n0] mlx5_0:1", "`unset NCCL_IB_GID_INDEX; export NCCL_IB_ADDR_RANGE=10.0.0.0/16` (tested)",
		},
		"an empty GID everywhere": {
			3, 1, func(f fabric) { f.set("NCCL_IB_GID_INDEX", "3") },
			"error rdma.gid-index [n0 n1 n2] mlx5_0:1", "GID 3 is empty|`unset NCCL_IB_GID_INDEX` (tested)",
		},
		"no address": {
			2, 2, func(f fabric) { f.ports[1][1].GIDs = f.ports[1][1].GIDs[:1] }, "error rdma.no-address [n1] mlx5_1:1", "link-local",
		},
		"a small MTU": {
			3, 2, func(f fabric) { f.ports[0][1].mtu = 1500 },
			"error rdma.large-packets [n0] mlx5_1:1", "they pass with a path MTU of 1024, and NCCL takes 4096",
		},
		"wrong data": {3, 2, func(f fabric) { f.ports[1][0].flips = true }, "error data.wrong [n1] mlx5_0:1", "byte 7"},
		"no provider on one host": {
			3, 1, func(f fabric) { f.ports[1][0].obstacle = rdma.NoProvider }, "error rdma.no-provider [n1] mlx5_0:1", "ibverbs-providers",
		},
		"no provider anywhere": {
			2, 1, func(f fabric) { f.eachPort(func(p *simulatedPort) { p.obstacle = rdma.NoProvider }) }, "warning rdma.no-provider [n0 n1] mlx5_0:1", "",
		},
		"little locked memory": {
			2, 1, func(f fabric) { f.ports[1][0].obstacle = rdma.LockedMemory }, "error limit.locked-memory [n1] mlx5_0:1", "16 MiB cannot be registered",
		},
		"an agent crashes": {
			3, 2, func(f fabric) {
				f.intercept = func(host int, r rdma.Request, response *rdma.Response) error {
					if host == 1 && r.Step == rdma.WriteShort {
						*response = rdma.Response{Lost: "it hung"}
					}
					return nil
				}
			}, "error rdma.failed [n1]", "on n1, it hung|2 paths",
		},
		"the time runs out": {
			3, 2, func(f fabric) {
				f.ports[0][0].blocked = true
				f.intercept = func(_ int, r rdma.Request, _ *rdma.Response) error {
					if r.Timeout == rdma.Patient {
						return rdma.ErrOutOfTime
					}
					return nil
				}
			}, "error rdma.unfinished []", "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := simulateFabric(c.hosts, c.rails)
			c.plant(f)
			v := f.judge(t)
			text := fmt.Sprintf("%+v", v)
			t.Log(text)
			if got := blameOf(v.Findings); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
			for phrase := range strings.SplitSeq(c.says, "|") {
				if !strings.Contains(text, phrase) {
					t.Errorf("no %q", phrase)
				}
			}
		})
	}
}

// rdmaFaults are planted on one rail of a host, and return the finding's id.
var rdmaFaults = []func(ports []*simulatedPort, rail int) string{
	func(ports []*simulatedPort, rail int) string { ports[rail].blocked = true; return rdmaUnreachable },
	func(ports []*simulatedPort, rail int) string { ports[rail].State = "down"; return "rdma.port-down" },
	func(ports []*simulatedPort, rail int) string { ports[rail].mtu = 1500; return "rdma.large-packets" },
	func(ports []*simulatedPort, rail int) string { ports[rail].flips = true; return report.WrongData },
	func(ports []*simulatedPort, rail int) string { ports[rail].addStrayAddress(); return "rdma.wrong-gid" },
	func(ports []*simulatedPort, rail int) string {
		swapCables(ports[rail], ports[(rail+1)%len(ports)])
		return "rdma.crossed"
	},
}

// plantRDMAFaults plants faults on some hosts, and returns each as "id host".
func plantRDMAFaults(f *simulatedFabric, random *rand.Rand, count int) (want []string) {
	for _, host := range random.Perm(len(f.hosts))[:count] {
		id := rdmaFaults[random.IntN(len(rdmaFaults))](f.ports[host], random.IntN(len(f.ports[host])))
		want = append(want, id+" "+f.hosts[host].Name)
	}
	slices.Sort(want)
	return want
}

func culpritsOf(v RDMAVerdict) (got []string) {
	for _, finding := range v.Findings {
		for _, host := range finding.Hosts {
			got = append(got, finding.ID+" "+host)
		}
		if len(finding.Hosts) == 0 {
			got = append(got, finding.ID)
		}
	}
	slices.Sort(got)
	return got
}

func TestRandomRDMAFaultsAreNamed(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 17))
		f := simulateFabric(3+random.IntN(45), 2+random.IntN(3))
		want := plantRDMAFaults(f, random, 1+random.IntN(min(len(f.hosts)/3, 3)))
		if got := culpritsOf(f.judge(t)); !slices.Equal(got, want) {
			t.Errorf("seed %d, %d hosts: got %q, want %q", seed, len(f.hosts), got, want)
		}
	}
}

func TestRDMASurveyOfALargeJob(t *testing.T) {
	f := simulateFabric(1024, 8)
	want := plantRDMAFaults(f, rand.New(rand.NewPCG(1, 17)), 12)
	v := f.judge(t)
	if got := culpritsOf(v); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if text := fmt.Sprint(v); len(text) > 5000 || f.requests > 50 {
		t.Errorf("%d steps, and a verdict of %d bytes", f.requests, len(text))
	}
}
