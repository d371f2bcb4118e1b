package rules

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe/rdma"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// A simulatedFabric answers for the agents of a routed RoCE fabric, in which each rail has its own switch.
type simulatedFabric struct {
	hosts    []report.Host
	ports    [][]*simulatedPort
	ends     map[uint32]*simulatedEnd
	requests int
	// intercept, unless nil, may change a host's response.
	intercept func(host int, r rdma.Request, response *rdma.Response) error
}

type simulatedPort struct {
	*hostinfo.Port
	host     int
	network  string // ports reach each other if this is equal
	obstacle rdma.Obstacle
	blocked  bool
	flips    bool
	mtu      int // of its switch port
	drops    int // so many writes, and then no more
}

type simulatedEnd struct {
	port *simulatedPort
	gid  netip.Addr
	peer rdma.Address
}

var fabricAddresses = netip.MustParsePrefix("10.0.0.0/9")

func simulateFabric(hosts, rails int) *simulatedFabric {
	f := &simulatedFabric{ports: make([][]*simulatedPort, hosts), ends: map[uint32]*simulatedEnd{}}
	for h := range hosts {
		facts := &hostinfo.Host{Settings: map[string]string{}, RDMA: make([]hostinfo.Port, rails)}
		for r := range rails {
			addr := netip.AddrFrom4([4]byte{10, byte(r), byte(h / 250), byte(h%250 + 1)})
			facts.RDMA[r] = hostinfo.Port{
				Device: fmt.Sprint("mlx5_", r), Number: 1, State: "active", Layer: "Ethernet", Gbit: 400, Bus: fmt.Sprint("0000:1", r),
				GIDs: []hostinfo.GID{{Index: 0, RoCE: 2}, {Index: 1, RoCE: 2, Addr: addr}},
			}
			f.ports[h] = append(f.ports[h], &simulatedPort{Port: &facts.RDMA[r], host: h, network: fmt.Sprint("rail", r), mtu: 4096})
		}
		f.hosts = append(f.hosts, report.Host{Name: fmt.Sprint("n", h), Facts: facts})
	}
	return f
}

func (f *simulatedFabric) set(name, value string) {
	for _, h := range f.hosts {
		h.Facts.Settings[name] = value
	}
}

func (f *simulatedFabric) eachPort(change func(*simulatedPort)) {
	for _, p := range slices.Concat(f.ports...) {
		change(p)
	}
}

// addStrayAddress gives a port another address, which comes first in its table.
func (p *simulatedPort) addStrayAddress() {
	p.GIDs = []hostinfo.GID{p.GIDs[0], {Index: 1, RoCE: 2, Addr: netip.MustParseAddr("192.168.7.7")}, {Index: 2, RoCE: 2, Addr: p.GIDs[1].Addr}}
}

func (f *simulatedFabric) judge(t *testing.T) RDMAVerdict {
	t.Helper()
	opened := make([][]*simulatedPort, len(f.hosts))
	survey, err := rdma.Explore(hostList(f.hosts).facts(), func(requests []rdma.Request) ([]rdma.Response, error) {
		f.requests++
		responses := make([]rdma.Response, len(requests))
		for host, r := range requests {
			for _, name := range r.Ports {
				p := f.ports[host][slices.IndexFunc(f.ports[host], func(p *simulatedPort) bool { return p.Device == name.Device })]
				opened[host] = append(opened[host], p)
				responses[host].Ports = append(responses[host].Ports, rdma.PortStatus{Obstacle: p.obstacle, Error: string(p.obstacle)})
			}
			if len(r.Ends) > 64 {
				t.Errorf("%d queue pairs at once", len(r.Ends))
			}
			for _, end := range r.Ends {
				responses[host].Ends = append(responses[host].Ends, f.step(r.Step, end, opened[host]))
			}
			if f.intercept != nil {
				if err := f.intercept(host, r, &responses[host]); err != nil {
					return nil, err
				}
			}
		}
		return responses, nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return RDMA(f.hosts, survey, RDMAOptions{})
}

func (f *simulatedFabric) step(step rdma.Step, r rdma.EndRequest, ports []*simulatedPort) rdma.EndResponse {
	if step == rdma.Create {
		gid, _ := ports[r.Port].GID(r.GID)
		f.ends[r.ID] = &simulatedEnd{port: ports[r.Port], gid: gid.Addr}
		return rdma.EndResponse{Address: rdma.Address{ID: r.ID, MTU: 4096}}
	}
	own := f.ends[r.ID]
	if step == rdma.Connect {
		own.peer = r.Peer
	}
	peer := f.ends[own.peer.ID]
	own.port.drops--
	switch {
	case step == rdma.Connect && own.port.IsRoCE() && !fabricAddresses.Contains(peer.gid): // the innocent end gets this
		return rdma.EndResponse{Error: "ibv_modify_qp: connection timed out"}
	case step == rdma.WriteShort && (own.port.network != peer.port.network || peer.port.blocked || own.port.drops > 0),
		step == rdma.WriteLong && own.peer.MTU > peer.port.mtu:
		return rdma.EndResponse{Error: "status 12"}
	case step == rdma.Verify && peer.port.flips:
		return rdma.EndResponse{Error: "byte 7 is 0x01, expected 0x00"}
	}
	return rdma.EndResponse{}
}
