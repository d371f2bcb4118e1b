package check

import (
	"encoding/json"
	"io"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/check/rules"
	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// healthyResults returns the results of one of some hosts that all reach each other.
func healthyResults(host, hosts int) hostResults {
	addr := func(host int) netip.Addr { return netip.AddrFrom4([4]byte{10, 77, 0, byte(1 + host)}) }
	h := &hostinfo.Host{
		Interfaces: []hostinfo.Interface{{Name: "eth0", Up: true, MTU: 1500, Mbit: 1000, Addrs: []netip.Prefix{netip.PrefixFrom(addr(host), 24)}}},
		Settings:   map[string]string{"NCCL_IB_HCA": "=mlx5_0:1", "NCCL_SOCKET_IFNAME": "eth"}, Counters: hostinfo.Counters{"eth0": {"rx_errors": 1}},
		GPUs: []hostinfo.GPU{{Model: "X", PCIe: hostinfo.Lanes{Up: 16, Of: 16}, ECC: &hostinfo.ECC{Corrected: 1}}}, GPUsOnBus: 1, NVML: new(hostinfo.Library),
		RDMA: []hostinfo.Port{{Device: "mlx5_0", Number: 1, State: "active", Gbit: 400, GIDs: []hostinfo.GID{{Index: 3}}}},
	}
	choice := netprobe.NCCL(h, netprobe.Lookup{})[0]
	results := hostResults{Facts: h, Endpoint: netprobe.Endpoint{
		Host: host, Port: 29600, Offered: []netip.Addr{addr(host)}, Addrs: netprobe.Addresses(h),
		Prediction: netprobe.Prediction{Choices: netprobe.Choices{NCCL: choice, Gloo: choice, FullName: "x"}},
	}}
	for step := 1; step < hosts; step++ {
		to := (host + step) % hosts
		at := []netip.Addr{addr(to)}
		results.Results = append(results.Results, netprobe.Result{To: to, Offered: at, Name: netprobe.Lookup{Addrs: at}, Paths: []netprobe.Path{{To: to, Addr: at[0], Interface: "eth0"}}})
	}
	return results
}

// healthyNetwork returns what rank 0 knows after it has probed such hosts.
func healthyNetwork(hosts int) rules.NetworkProbe {
	all := rules.NetworkProbe{Hosts: make([]report.Host, hosts)}
	for host := range hosts {
		healthyResults(host, hosts).addTo(&all, host)
	}
	return all
}

// Whatever hosts say of themselves and of each other, rank 0 can judge it.
func FuzzHostResults(f *testing.F) {
	text := func(results hostResults) []byte {
		data, _ := json.Marshal(results)
		return data
	}
	f.Add(text(healthyResults(0, 3)), text(healthyResults(1, 3)))
	for _, outcome := range []netprobe.Outcome{netprobe.LosesLargePackets, netprobe.Dropped, netprobe.OwnAddress} {
		results := healthyResults(1, 3)
		results.Results[0].Paths[0].Outcome = outcome
		results.Results[1].Paths[0].Outcome = outcome
		f.Add(text(healthyResults(0, 3)), text(results))
	}
	odd := healthyResults(1, 3)
	odd.Endpoint.MoreGloo = []netprobe.Choice{{Addr: netip.IPv6Loopback(), Versions: "x"}}
	odd.Endpoint.CommID.Addrs = []netip.Addr{netip.IPv4Unspecified()}
	odd.Endpoint.KernelPorts.First = 9
	odd.Results[0].Paths[0].Ahead = time.Hour
	odd.Results[0].Paths[0].AtKernelPort = netprobe.Refused
	odd.Results[0].Paths[0].SeenAs = netip.IPv4Unspecified()
	f.Add(text(healthyResults(0, 3)), text(odd))
	f.Add([]byte(`{"Facts":{},"Results":[{"To":3}]}`), []byte(`{}`))
	f.Add([]byte(`{"Facts":{},"Results":[{"To":1}]}`), []byte(`{"Facts":{}}`))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		b := judged(nil, 0, 1, 2)
		all := rules.NetworkProbe{Hosts: b.Hosts, Interface: "eth0"}
		for host, data := range [][]byte{first, second, text(healthyResults(2, 3))} {
			var results hostResults
			if json.Unmarshal(data, &results) != nil || !results.valid(3) {
				return
			}
			results.addTo(&all, host)
		}
		b.addForHosts(summarizeProbe(&all).Findings)
		b.addForHosts(rules.Hosts(b.Hosts, true))
		b.addForHosts(rules.Transport(b.Hosts, []string{"nccl/socket", "nccl/ib"}, []string{"rdma"}))
		b.addForHosts(rules.SingleHost(b.Hosts[0].Facts))
		for _, f := range b.Findings {
			if f.Summary == "" || f.Message == "" || f.Fix == "" || f.Severity != report.Error && f.Severity != report.Warning {
				t.Errorf("%+v lacks a text", f)
			}
		}
		if err := b.finish(0).WriteText(io.Discard); err != nil {
			t.Error(err)
		}
	})
}

func TestPairThatWasNotProbedUsesAnotherPairsPath(t *testing.T) {
	all := healthyNetwork(3)
	all.Results[0] = all.Results[0][:1]
	all.Results[0][0].Paths[0].Interface = "eth7"
	p := netprobe.Pair{From: 0, To: 2}
	if to, by := all.ServerAddr(p), all.OutgoingInterface(p); to.String() != "10.77.0.3:29600" || by != "eth7" {
		t.Errorf("got %v, by %s", to, by)
	}
}

func TestPredictionThatCouldNotBeMadeIsNotTested(t *testing.T) {
	all := healthyNetwork(3)
	all.Hosts[1].Name = "b"
	all.Endpoints[1].Gloo = netprobe.Choice{Unknown: true}
	all.Endpoints[1].FullName = ""
	want := []string{"Gloo's address on b", "torchrun's lookup of names on b"}
	if got := summarizeProbe(&all); len(got.Findings) > 0 || !slices.Equal(got.NotTested, want) {
		t.Errorf("got %+v", got)
	}
}

func TestGlooWithUnequalNumbersOfInterfaces(t *testing.T) {
	all := healthyNetwork(3)
	all.Hosts[1].Name = "b"
	all.Endpoints[1].MoreGloo = []netprobe.Choice{all.Endpoints[1].Gloo}
	got := summarizeProbe(&all).Findings
	if len(got) != 1 || got[0].ID != "net.gloo-address" || !slices.Equal(got[0].Hosts, []string{"b"}) {
		t.Errorf("got %+v", got)
	}
}
