package netprobe

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
)

// addressesOf reads interfaces written as "name=prefix+prefix". A leading "-" is one that is down.
func addressesOf(text string) []Address {
	var h hostinfo.Host
	for word := range strings.FieldsSeq(text) {
		name, prefixes, _ := strings.Cut(word, "=")
		in := hostinfo.Interface{Name: strings.TrimPrefix(name, "-"), Up: name[0] != '-'}
		for prefix := range strings.SplitSeq(prefixes, "+") {
			in.Addrs = append(in.Addrs, netip.MustParsePrefix(prefix))
		}
		h.Interfaces = append(h.Interfaces, in)
	}
	return Addresses(&h)
}

func settingsOf(text string) map[string]string {
	name, value, _ := strings.Cut(text, "=")
	return map[string]string{name: value}
}

const (
	lo    = "lo=127.0.0.1/8+::1/128 "
	usual = lo + "docker0=172.17.0.1/16 eth0=fd00::1/64+10.0.0.1/24 eth1=10.1.0.1/24 "
)

func TestNCCLsChoice(t *testing.T) {
	for _, c := range []struct{ interfaces, setting, want string }{
		{usual, "", "10.0.0.1"},
		{usual + "ib0=10.2.0.1/24", "", "10.2.0.1"},
		{usual + "-ib0=10.2.0.1/24", "", "10.0.0.1"},
		{lo + "virbr0=192.168.122.1/24 cni0=10.244.0.1/24 eth0=10.0.0.1/24", "", "10.244.0.1"},
		{lo + "veth1=fe80::1/64 eth0=10.0.0.1/24", "", "10.0.0.1"},
		{lo + "virbr0=192.168.122.1/24 docker0=172.17.0.1/16", "", "172.17.0.1"},
		{lo + "virbr0=192.168.122.1/24", "", "127.0.0.1"},
		{usual, "NCCL_COMM_ID=10.1.0.9:4000", "10.1.0.1"},
		{usual, "NCCL_SOCKET_FAMILY=AF_INET6", "fd00::1"},
		{usual, "NCCL_SOCKET_IFNAME=eth1,eth0", "10.0.0.1"},
		{usual, "NCCL_SOCKET_IFNAME=^docker", "127.0.0.1"},
		{usual, "NCCL_SOCKET_IFNAME==eth", "invalid IP"},
		{usual, "NCCL_SOCKET_IFNAME=d", "10.0.0.1"},
	} {
		if got := NCCL(addressesOf(c.interfaces), settingsOf(c.setting)); got.Addr.String() != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestGloosChoice(t *testing.T) {
	for _, c := range []struct{ name, setting, want string }{
		{"10.1.0.1", "", "10.1.0.1"},
		{"127.0.1.1 10.0.0.1", "", "127.0.1.1"},
		{"10.9.9.9 fd00::1", "", "fd00::1"},
		{"10.9.9.9", "", "127.0.0.1"},
		{"", "", "127.0.0.1"},
		{"127.0.1.1", "GLOO_SOCKET_IFNAME=eth1,eth0", "10.1.0.1"},
		{"10.0.0.1", "GLOO_SOCKET_IFNAME=eth", "invalid IP"},
	} {
		var own Lookup
		for word := range strings.FieldsSeq(c.name) {
			own.Addrs = append(own.Addrs, netip.MustParseAddr(word))
		}
		if got := Gloo(addressesOf(usual), settingsOf(c.setting), own); got.Addr.String() != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
	if got := Gloo(addressesOf(usual), nil, Lookup{Unknown: true}); !got.Unknown {
		t.Errorf("without an answer, got %v", got)
	}
}

func FuzzSettings(f *testing.F) {
	f.Add("^=eth0,ib", "AF_INET6", "[fd00::1]:80")
	f.Add("", "", "10.0.0.9:1")
	addrs := []Address{{"lo", netip.MustParsePrefix("127.0.0.1/8")}, {"eth0", netip.MustParsePrefix("10.0.0.1/24")}, {"eth1", netip.MustParsePrefix("fd00::2/64")}}
	f.Fuzz(func(t *testing.T, names, family, id string) {
		settings := map[string]string{NCCLSetting: names, GlooSetting: names, "NCCL_SOCKET_FAMILY": family, "NCCL_COMM_ID": id}
		for _, c := range []Choice{NCCL(addrs, settings), Gloo(addrs, settings, Lookup{})} {
			if c.Why == "" || c.Interface != interfaceOf(addrs, c.Addr) {
				t.Errorf("got %+v", c)
			}
		}
	})
}
