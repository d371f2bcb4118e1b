package hostinfo

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/hosttest"
)

const routes4 = `Iface	Destination	Gateway 	Flags	RefCnt	Use	Metric	Mask		MTU	Window	IRTT
eth0	00000000	010200C0	0003	0	0	100	00000000	0	0	0
eth1	00004D0A	00000000	0001	0	0	-1	00FCFFFF	0	0	0
*	0001F40A	00000000	0001	0	0	0	C0FFFFFF	0	0	0
`

const routes6 = `fd000000000000000000000000000000 40 00000000000000000000000000000000 00 00000000000000000000000000000000 00000100 00000001 00000000 00000001     eth0
fe800000000000000000000000000000 40 00000000000000000000000000000000 00 00000000000000000000000000000000 00000100 00000002 00000000 00000001     eth0
00000000000000000000000000000000 00 00000000000000000000000000000000 00 fe800000000000000000000000000001 00000400 00000002 00000000 00450003     eth0
fd000000000000000000000000000002 80 00000000000000000000000000000000 00 00000000000000000000000000000000 00000000 00000003 00000000 80200001     eth0
ff000000000000000000000000000000 08 00000000000000000000000000000000 00 00000000000000000000000000000000 00000100 00000003 00000000 00000001     eth0
00000000000000000000000000000000 00 00000000000000000000000000000000 00 00000000000000000000000000000000 ffffffff 00000001 00000000 00200200       lo
`

func TestRoutes(t *testing.T) {
	same(t, fmt.Sprint(parseRoutes4(routes4)), "[default via 192.0.2.1 on eth0, metric 100 10.77.0.0/22 on eth1, metric 4294967295]")
	same(t, fmt.Sprint(parseRoutes6(routes6)), "[fd00::/64 on eth0, metric 256 default via fe80::1 on eth0, metric 1024]")
}

func FuzzRoutes(f *testing.F) {
	f.Add(routes4)
	f.Add(routes6)
	f.Fuzz(func(t *testing.T, text string) {
		routes := append(parseRoutes4(text), parseRoutes6(text)...)
		for _, r := range routes {
			if !r.To.IsValid() || r.Via.IsUnspecified() || r.Metric < 0 || r.Interface == "" {
				t.Errorf("got %#v", r)
			}
		}
		same(t, len(widest(routes, 1)), min(len(routes), 1))
	})
}

func FuzzXGMILinks(f *testing.F) {
	f.Add("00 01 01 04 00 ")
	f.Fuzz(func(t *testing.T, text string) {
		if peers := parseXGMILinks(text); peers.Up < 0 || peers.Up > peers.Of {
			t.Errorf("got %+v", peers)
		}
	})
}

// Whatever a file holds, the facts must survive being sent to another host as JSON.
func FuzzFiles(f *testing.F) {
	for _, seed := range []string{"", "4: ACTIVE", "NaN Gb/sec", "+Inf", "-1", "255", "::ffff:0.0.0.0", "fe80::1%x", "::1%\xff", "NCCL_X=\xff", "NVRM version: 1234.5"} {
		f.Add(seed, uint16(0xffff))
		f.Add(seed, uint16(0xfff8))
	}
	const port = "sys/class/infiniband/mlx5_0/ports/1/"
	files := []string{
		port + "state", port + "link_layer", port + "gid_attrs/types/0", port + "rate", port + "gids/0", port + "counters/symbol_error",
		"sys/class/infiniband/mlx5_0/device/uevent", "sys/class/infiniband/mlx5_0/device/current_link_width", "sys/class/net/eth0/speed",
		"sys/class/net/eth0/device/uevent", "proc/driver/nvidia/version", "proc/sys/kernel/osrelease", "proc/self/status", "etc/nccl.conf",
	}
	f.Fuzz(func(t *testing.T, text string, which uint16) {
		tree := hosttest.InfiniBand(1).Put(port, "link_layer", "Ethernet")
		for i, file := range files {
			if which>>i&1 != 0 {
				tree.Put("", file, text)
			}
		}
		h := machineOf(tree, up("eth0", 1500)).collect(t.Context(), Options{})
		sent, err := json.Marshal(h)
		var back Host
		if err == nil {
			err = json.Unmarshal(sent, &back)
		}
		if err != nil || len(back.Rows()) != len(h.Rows()) {
			t.Errorf("error %v with %s", err, sent)
		}
		for name := range h.Settings {
			if strings.ContainsAny(name, " #=\n") {
				t.Errorf("the setting %q", name)
			}
		}
	})
}
