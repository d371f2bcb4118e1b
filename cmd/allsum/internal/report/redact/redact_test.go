package redact

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

type note struct {
	Hosts []string
	Text  string
}

func TestText(t *testing.T) {
	const same = ""
	for _, c := range []struct{ hosts, text, want string }{
		{"a b c", "host c sends at a quarter of the rate to a, b and a bad cable; a sends well, as a and b do",
			"host anon3 sends at a quarter of the rate to anon1, anon2 and a bad cable; anon1 sends well, as anon1 and anon2 do"},
		{"a b", "on a, run `ssh a true` or --exclude=a,b; a's NIC; a (ranks 0,1); a:29500",
			"on anon1, run `ssh anon1 true` or --exclude=anon1,anon2; anon1's NIC; anon1 (ranks 0,1); anon1:29500"},
		{"a b s x", "a process, a 10 Gbit/s link, 19 s, NCCL's, 8 x H100, ethtool -a, -b 8", same},
		{"master gpu", "the master port, --master-addr, MASTER_ADDR, a GPU, nvidia-gpu-operator; on master and gpu",
			"the master port, --master-addr, MASTER_ADDR, a GPU, nvidia-gpu-operator; on anon1 and anon2"},
		{"gpu01 gpu02 gpu03 gpu04 zeus", "gpu[01-03], zeus; --exclude=gpu[01,02,04]; GPU02-ib0; gpu77; gpu010x",
			"anon[1-3], anon5; --exclude=anon[1,2,4]; anon2-ib0; anon6; gpu010x"},
		{"r1n01 r1n02 r2n01 r2n02", "r[1-2]n[01-02].", "anon[1-4]."},
		{"anon2 anon1", "anon1 to anon2", "anon2 to anon1"},
		{"pod pod#1 pod#2 pod#3", "pod, pod#[1-3] and pod#2", "anon1, anon[2-4] and anon3"},
		{"<b>1 <b>2 <b>3", "<b>[1-3], <b>2", "anon[1-3], anon2"},
		{"n1.lab.acme.example n2", "n1, n1.lab.acme.example, n2.lab.acme.example, lab.acme.example, n2.log, db.acme.com.",
			"anon1, anon1, anon2, anon3, anon2.log, anon4."},
		{"n1.east n1.west", "n1.west n1.east", "anon2 anon1"},
		{"", "pid 7 on kestrel and pid 9 on wren claim rank 1; the store at head:29500: lookup head: no such host",
			"pid 7 on anon1 and pid 9 on anon2 claim rank 1; the store at anon3:29500: lookup anon3: no such host"},
		{"maria@wren", "wren; maria@wren", "anon1; user1@anon1"},
		{"", "`ssh maria@login true`, as maria", "`ssh user1@anon1 true`, as user1"},
		{"", "10.77.0.9:80, 10.77.0.4/24, 10.77.3.9, 10.77.0.0/24, 192.168.1.1.", "240.1.0.1:80, 240.1.0.2/24, 240.1.1.1, 240.1.0.0/24, 240.2.1.1."},
		{"", "[fd12:3::7]:80, fd12:3::9: refused, fe80::e42:a1ff:fe03:1234%eth0, gid 0000:0000:0000:0000:0000:ffff:0a4d:0001",
			"[2001:db8:1::1]:80, 2001:db8:1::2: refused, fe80::1%eth0, gid ::ffff:240.1.0.1"},
		{"", "0c:42:a1:03:12:34 on enx0c42a1031234, 0c42:a103:0012:3456, 0x0c42a10300123456, GPU-8f6b1c2e-11aa-22bb-33cc-0123456789ab",
			"00:00:00:00:00:01 on enx000000000001, 0000:0000:0000:0002, 0x0000000000000002, GPU-00000000-0000-0000-0000-000000000003"},
		{"", "/home/maria/env/lib/libnccl.so.2, /lustre/apollo/maria:/home/maria/env/lib. file:///scratch/x",
			"/path1/libnccl.so.2, /path2:/path1. file:///path3"},
		{"a", "127.0.1.1, localhost:29500, ::1, 0.0.0.0/0, 0000:43:00.0, 12:30:01, driver 550.54.15, libmlx5.so.1.24.44.0, dst[10], mlx5_[0-3]", same},
		{"a", "/usr/lib/libnccl.so.2, /dev/shm, link.slow-host, net.core.rmem_max, train.py, nccl/ib, std::bad_alloc, NCCL_IB_HCA=mlx5_0:1", same},
	} {
		if c.want == same {
			c.want = c.text
		}
		if got := Value(New(), note{strings.Fields(c.hosts), c.text}).Text; got != c.want {
			t.Errorf("with hosts %q\n got %s\nwant %s", c.hosts, got, c.want)
		}
	}
}

func TestValue(t *testing.T) {
	type state string
	type Host struct {
		Name     string
		Stage    string `redact:"-"`
		State    state
		Serial   string
		Peer     *Host
		Via      netip.Addr
		Addrs    []netip.Prefix
		Settings map[string]string
	}
	build := func() Host {
		return Host{
			Name: "data", Stage: "data", State: "data", Serial: "1650", Peer: &Host{Name: "wren"}, Via: netip.MustParseAddr("10.0.0.1"),
			Addrs:    []netip.Prefix{netip.MustParsePrefix("10.0.0.7/24")},
			Settings: map[string]string{"MASTER_ADDR": "head", "NCCL_X": "wren,n[1-2]"},
		}
	}
	want := Host{
		Name: "anon1", Stage: "data", State: "data", Serial: "secret1", Peer: &Host{Name: "anon2"}, Via: netip.MustParseAddr("240.1.0.1"),
		Addrs:    []netip.Prefix{netip.MustParsePrefix("240.1.0.2/24")},
		Settings: map[string]string{"MASTER_ADDR": "anon3", "NCCL_X": "anon2,anon[4,5]"},
	}
	in, addresses := build(), cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{})
	if diff := cmp.Diff(want, Value(New("n[1-2]"), in), addresses); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(build(), in, addresses); diff != "" {
		t.Errorf("the original changed: %s", diff)
	}
}

func FuzzText(f *testing.F) {
	f.Add("gpu01", "gpu[01-03] at 10.0.0.1, fe80::1%eth0, /home/u, u@h.example.com")
	f.Fuzz(func(t *testing.T, host, text string) {
		const known = "kestrel17"
		if got := Value(New(), note{[]string{known, host}, text + " " + known}).Text; strings.HasSuffix(got, " "+known) {
			t.Errorf("got %q", got)
		}
	})
}

func TestHugeListIsReplacedWhole(t *testing.T) {
	r := New()
	got := Value(r, note{[]string{"kestrel17"}, "sbatch --exclude=kestrel[0-199999] and kestrel[17-19]"}).Text
	if got != "sbatch --exclude=secret1 and anon[1,3,4]" || r.hostCount > 4 {
		t.Errorf("got %q, with %d hosts learned", got, r.hostCount)
	}
}
