package check

import (
	"encoding/json"
	"io"
	"net/netip"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/check/rules"
	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// soundAccount is that of one of three hosts that all reach each other.
func soundAccount(host int) account {
	addr := func(host int) netip.Addr { return netip.AddrFrom4([4]byte{10, 77, 0, byte(1 + host)}) }
	h := &hostinfo.Host{
		Interfaces: []hostinfo.Interface{{Name: "eth0", Up: true, MTU: 1500, Mbit: 1000, Addrs: []netip.Prefix{netip.PrefixFrom(addr(host), 24)}}},
		Settings:   map[string]string{"NCCL_IB_HCA": "=mlx5_0:1", "NCCL_SOCKET_IFNAME": "eth"}, Counters: hostinfo.Counters{"eth0": {"rx_errors": 1}},
		GPUs: []hostinfo.GPU{{Model: "X", PCIe: hostinfo.Lanes{Up: 16, Of: 16}, ECC: &hostinfo.ECC{Corrected: 1}}}, GPUsOnBus: 1, NVML: new(hostinfo.Library),
		RDMA: []hostinfo.Port{{Device: "mlx5_0", Number: 1, State: "active", Gbit: 400, GIDs: []hostinfo.GID{{Index: 3}}}},
	}
	choice := netprobe.NCCL(netprobe.Addresses(h), h.Settings)
	a := account{Facts: h, Station: netprobe.Station{
		Host: host, Port: 29600, Offered: []netip.Addr{addr(host)}, Addrs: netprobe.Addresses(h), Choices: netprobe.Choices{NCCL: choice, Gloo: choice, FullName: "x"},
	}}
	for _, to := range []int{(host + 1) % 3, (host + 2) % 3} {
		at := []netip.Addr{addr(to)}
		a.Visits = append(a.Visits, netprobe.Visit{To: to, Tries: at, Name: netprobe.Lookup{Addrs: at}, Paths: []netprobe.Path{{To: to, Addr: at[0], Interface: "eth0"}}})
	}
	return a
}

// Whatever hosts say of themselves and of each other, rank 0 can judge it.
func FuzzAccounts(f *testing.F) {
	text := func(a account) []byte {
		data, _ := json.Marshal(a)
		return data
	}
	f.Add(text(soundAccount(0)), text(soundAccount(1)))
	for _, outcome := range []netprobe.Outcome{netprobe.Narrow, netprobe.Dropped, netprobe.Own} {
		a := soundAccount(1)
		a.Visits[0].Paths[0].Outcome, a.Visits[1].Paths[0].Outcome = outcome, outcome
		f.Add(text(soundAccount(0)), text(a))
	}
	f.Add([]byte(`{"Facts":{},"Visits":[{"To":3}]}`), []byte(`{}`))
	f.Add([]byte(`{"Facts":{},"Visits":[{"To":1}]}`), []byte(`{"Facts":{}}`))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		b := judged(nil, 0, 1, 2)
		seen := rules.Survey{Hosts: b.Hosts, Asked: "eth0"}
		for host, data := range [][]byte{first, second, text(soundAccount(2))} {
			var a account
			if json.Unmarshal(data, &a) != nil || !a.fits(3) {
				return
			}
			seen.Hosts[host].Facts, seen.Stations, seen.Visits = a.Facts, append(seen.Stations, a.Station), append(seen.Visits, a.Visits)
		}
		b.add(conclude(&seen).Findings)
		b.add(rules.Hosts(b.Hosts, true))
		b.add(rules.Transport(b.Hosts, []string{"nccl/socket", "nccl/ib"}, []string{"rdma"}))
		b.add(rules.Alone(b.Hosts[0].Facts))
		for _, f := range b.Findings {
			if f.Summary == "" || f.Message == "" || f.Fix == "" || f.Severity != report.Error && f.Severity != report.Warning {
				t.Errorf("%+v lacks words", f)
			}
		}
		if err := b.finish(0).WriteText(io.Discard); err != nil {
			t.Error(err)
		}
	})
}

func TestHostsThatDidNotMeetBorrowAPath(t *testing.T) {
	var seen rules.Survey
	for host := range 3 {
		a := soundAccount(host)
		seen.Stations, seen.Visits = append(seen.Stations, a.Station), append(seen.Visits, a.Visits)
	}
	seen.Visits[0] = seen.Visits[0][:1]
	seen.Visits[0][0].Paths[0].Interface = "eth7"
	p := netprobe.Pair{From: 0, To: 2}
	if to, by := seen.Reach(p), seen.LeavesBy(p); to.String() != "10.77.0.3:29600" || by != "eth7" {
		t.Errorf("got %v, by %s", to, by)
	}
}
