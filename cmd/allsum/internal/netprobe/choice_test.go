package netprobe

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
)

// hostOf reads interfaces written as "name=prefix+prefix", where a leading "-" is one that
// is down, and settings written as "NAME=value;NAME=value".
func hostOf(interfaces, settings string) *hostinfo.Host {
	h := &hostinfo.Host{Settings: map[string]string{}}
	for word := range strings.FieldsSeq(interfaces) {
		name, prefixes, _ := strings.Cut(word, "=")
		in := hostinfo.Interface{Name: strings.TrimPrefix(name, "-"), Up: name[0] != '-'}
		for prefix := range strings.SplitSeq(prefixes, "+") {
			in.Addrs = append(in.Addrs, netip.MustParsePrefix(prefix))
		}
		h.Interfaces = append(h.Interfaces, in)
	}
	for setting := range strings.SplitSeq(settings, ";") {
		name, value, _ := strings.Cut(setting, "=")
		h.Settings[name] = value
	}
	return h
}

// brief writes choices as their addresses, each followed by its versions.
func brief(choices []Choice) string {
	var words []string
	for _, c := range choices {
		switch {
		case c.Unknown:
			words = append(words, "unknown")
		case c.Fails():
			words = append(words, c.Library("none"))
		default:
			words = append(words, c.Library(c.Addr.String()))
		}
	}
	return strings.Join(words, ", ")
}

const (
	lo    = "lo=127.0.0.1/8+::1/128 "
	usual = lo + "docker0=172.17.0.1/16 eth0=fd00::1/64+10.0.0.1/24 eth1=10.1.0.1/24 "
)

func TestNCCLsChoice(t *testing.T) {
	const (
		virbr = lo + "virbr0=192.168.122.1/24 "
		oob   = "NCCL_OOB_NET_ENABLE=1;NCCL_OOB_NET_IFNAME="
	)
	for _, c := range []struct{ version, interfaces, settings, want string }{
		{"", usual, "", "10.0.0.1"},
		{"", usual + "ib0=10.2.0.1/24", "", "10.2.0.1"},
		{"2.28.3", usual + "-ib0=10.2.0.1/24", "", "10.0.0.1"},
		{"2.27.7", usual + "-ib0=10.2.0.1/24", "", "10.2.0.1"},
		{"", usual + "-ib0=10.2.0.1/24", "", "10.0.0.1, 10.2.0.1 before 2.28"},
		{"2.30.7", virbr + "cni0=10.244.0.1/24 eth0=10.0.0.1/24", "", "10.244.0.1"},
		{"2.18.5", virbr + "eth0=10.0.0.1/24", "", "192.168.122.1"},
		{"2.30.7", virbr + "docker0=172.17.0.1/16", "", "172.17.0.1"},
		{"2.30.7", virbr, "", "127.0.0.1"},
		{"", lo + "veth1=fe80::1/64 eth0=10.0.0.1/24", "", "10.0.0.1"},
		{"", lo + "tnl0=fe80::1/64 eth0=fd00::1/64", "", "fe80::1"},
		{"", usual, "NCCL_COMM_ID=10.1.0.9:4000", "10.1.0.1"},
		{"", usual + "ib0=10.2.0.1/24", "NCCL_COMM_ID=10.1.0.9:4000", "10.1.0.1, 10.2.0.1"},
		{"", usual, "NCCL_COMM_ID=[fd00::9]:4000;NCCL_SOCKET_IFNAME=eth1", "fd00::1, 10.1.0.1"},
		{"", usual, "NCCL_COMM_ID=10.9.0.9:4000", "none, 10.0.0.1"},
		{"", usual, "NCCL_SOCKET_FAMILY=AF_INET6", "fd00::1"},
		{"", usual, "NCCL_SOCKET_FAMILY=AF_INET6;NCCL_SOCKET_IFNAME=eth1", "none"},
		{"", usual, "NCCL_SOCKET_IFNAME=eth1,eth0", "10.0.0.1, 10.1.0.1"},
		{"", usual, "NCCL_SOCKET_IFNAME=eth1,eth0;NCCL_NET=IB", "10.0.0.1"},
		{"", usual, "NCCL_SOCKET_IFNAME=^docker", "127.0.0.1"},
		{"", usual, "NCCL_SOCKET_IFNAME=^lo, docker", "172.17.0.1"},
		{"", usual, "NCCL_SOCKET_IFNAME=eth1:1", "10.1.0.1"},
		{"", usual, "NCCL_SOCKET_IFNAME==eth", "none"},
		{"", usual, "NCCL_SOCKET_IFNAME=d", "10.0.0.1"},
		{"2.23.4", usual, oob + "eth1", "10.0.0.1, 10.1.0.1"},
		{"2.22.3", usual, oob + "eth1", "10.0.0.1"},
		{"2.23.4", usual, oob + "eth1;NCCL_SOCKET_IFNAME=eth0", "10.0.0.1, none"},
		{"2.23.4", usual, "NCCL_OOB_NET_IFNAME=eth9", "10.0.0.1"},
	} {
		h := hostOf(c.interfaces, c.settings)
		if c.version != "" {
			h.NCCL = &hostinfo.Library{Version: c.version}
		}
		if got := NCCL(h, lookupCommID(t.Context(), h.Settings[CommIDSetting])); brief(got) != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
	// A setting that turns RDMA off makes NCCL spread its data over the interfaces.
	for setting, want := range map[string]string{"NCCL_IB_DISABLE=0": "10.0.0.1", "NCCL_IB_DISABLE=2": "10.0.0.1, 10.1.0.1", "NCCL_IB_HCA=none": "10.0.0.1, 10.1.0.1"} {
		h := hostOf(usual, "NCCL_SOCKET_IFNAME=eth1,eth0;"+setting)
		h.RDMA = []hostinfo.Port{{Device: "mlx5_0", Number: 1, State: "active"}}
		if got := NCCL(h, Lookup{}); brief(got) != want {
			t.Errorf("%s: got %v", setting, got)
		}
	}
	// With RDMA, the variable names a device, and not an interface.
	for name, want := range map[string]string{"mlx5_0:1": "10.2.0.1", "ib0": "10.2.0.1, none"} {
		h := hostOf(usual+"ib0=10.2.0.1/24", oob+name)
		h.RDMA = []hostinfo.Port{{Device: "mlx5_0", Number: 1, State: "active"}}
		if got := NCCL(h, Lookup{}); brief(got) != want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestGloosChoice(t *testing.T) {
	for _, c := range []struct{ name, setting, want string }{
		{"10.1.0.1", "", "10.1.0.1"},
		{"127.0.1.1 10.0.0.1", "", "127.0.1.1"},
		{"10.9.9.9 fd00::1", "", "fd00::1"},
		{"10.2.0.1 10.0.0.1", "", "10.2.0.1"},
		{"10.9.9.9", "", "127.0.0.1"},
		{"", "", "127.0.0.1"},
		{"127.0.1.1", "GLOO_SOCKET_IFNAME=eth1,eth0", "10.1.0.1, 10.0.0.1"},
		{"", "GLOO_SOCKET_IFNAME=eth0,eth9,", "10.0.0.1, none"},
		{"", "GLOO_SOCKET_IFNAME=eth0, eth1", "10.0.0.1, none"},
		{"", "GLOO_SOCKET_IFNAME=ib0", "10.2.0.1"},
		{"", "GLOO_SOCKET_IFNAME=eth0:1", "unknown"},
		{"10.0.0.1", "GLOO_SOCKET_IFNAME=eth", "none"},
	} {
		var own Lookup
		for word := range strings.FieldsSeq(c.name) {
			own.Addrs = append(own.Addrs, netip.MustParseAddr(word))
		}
		if got := Gloo(hostOf(usual+"-ib0=10.2.0.1/24", c.setting), own); brief(got) != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
	if got := Gloo(hostOf(usual, ""), Lookup{Unknown: true}); brief(got) != "unknown" {
		t.Errorf("without an answer, got %v", got)
	}
}

func FuzzSettings(f *testing.F) {
	f.Add("^=eth0,ib", "AF_INET6", "[fd00::1]:80", "2.27.7")
	f.Add(",,", "", "10.0.0.9:1", "")
	f.Fuzz(func(t *testing.T, names, family, id, version string) {
		h := hostOf(usual+"-ib0=10.2.0.1/24", "NCCL_OOB_NET_ENABLE=1")
		maps.Copy(h.Settings, map[string]string{NCCLSetting: names, GlooSetting: names, OOBSetting: names, FamilySetting: family, CommIDSetting: id})
		h.NCCL = &hostinfo.Library{Version: version}
		for _, choices := range [][]Choice{NCCL(h, Lookup{}), Gloo(h, Lookup{})} {
			wrong := func(c Choice) bool { return c.Why == "" || c.Interface != interfaceOf(allAddresses(h), c.Addr) }
			if len(choices) == 0 || slices.ContainsFunc(choices, wrong) {
				t.Errorf("got %+v", choices)
			}
		}
	})
}
