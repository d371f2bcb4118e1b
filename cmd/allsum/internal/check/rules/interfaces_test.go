package rules

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
)

func TestSecondNetworkInTheFacts(t *testing.T) {
	// For each host, the interface is "none", "down", or has an address, perhaps with a route or another name.
	for name, c := range map[string]struct {
		nic   string
		hosts string
		want  string
	}{
		"healthy":               {"eth1", "10.78.0.1/24 10.78.0.2/24 10.78.0.3/24", ""},
		"half lost the lease":   {"eth1", "10.78.0.1/24 10.78.0.2/24 down down", "hosts.interface-down [n2 n3]"},
		"one of two lost it":    {"eth1", "10.78.0.1/24 down", "hosts.interface-down [n1]"},
		"missing":               {"eth1", "10.78.0.1/24 10.78.0.2/24 10.78.0.3/24 10.78.0.4/24 none", "hosts.interface-missing [n4]"},
		"a missing rail":        {"eth1", "10.78.0.0/31 10.78.0.2/31 none", "hosts.interface-missing [n2]"},
		"mistyped":              {"eth1", "10.78.0.1/24 10.78.0.2/24 10.78.0.3/24 10.78.0.4/24 10.87.0.5/24", "hosts.subnet [n4]"},
		"another rack":          {"eth1", "10.78.0.1/24 10.78.0.2/24 10.87.0.3/24,route=10.78.0.0/16", ""},
		"another name":          {"eth1", "10.78.0.1/24 10.78.0.2/24 10.87.0.3/24,name=ens5", ""},
		"rails":                 {"eth1", "10.78.0.0/31 10.78.0.2/31 10.78.0.4/31", ""},
		"a head node":           {"eth1", "10.78.0.1/24 none", ""},
		"a head node and spare": {"eth1", "10.78.0.1/24 down down", ""},
		"an uplink and a spare": {"eth1", "10.78.0.1/24,route=0.0.0.0/0 down", ""},
		"a tunnel":              {"tun0", "10.8.0.1/24 10.8.0.2/24 10.8.0.3/24 10.9.0.1/24 none", ""},
		"a bridge":              {"virbr0", "192.168.122.1/24 down", ""},
		"a BMC":                 {"enx0a", "169.254.3.1/24 169.254.3.1/24 down none", ""},
	} {
		t.Run(name, func(t *testing.T) {
			specs := strings.Fields(c.hosts)
			hosts := gpuCluster(len(specs))
			for i, spec := range specs {
				h := hosts[i].Facts
				h.Routes = []hostinfo.Route{{To: netip.MustParsePrefix("10.0.0.0/16"), Interface: "eth0"}}
				spec, extra, _ := strings.Cut(spec, ",")
				in := hostinfo.Interface{Name: c.nic, Up: spec != "down"}
				if rename, ok := strings.CutPrefix(extra, "name="); ok {
					in.Name = rename
				}
				if route, ok := strings.CutPrefix(extra, "route="); ok {
					h.Routes = append(h.Routes, hostinfo.Route{To: netip.MustParsePrefix(route), Interface: in.Name})
				}
				if !slices.Contains([]string{"down", "none"}, spec) {
					in.Addrs = addresses(spec)
				}
				if spec != "none" {
					h.Interfaces = append(h.Interfaces, in)
				}
			}
			findings := Hosts(hosts, false)
			onlyFinding(t, findings, prefixed("warning ", c.want), c.nic)
			if len(findings) > 0 && findings[0].Interface != c.nic {
				t.Errorf("got %+v", findings)
			}
		})
	}
}
