package e2e

import (
	"encoding/json"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/testenv/hosttest"
	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// equip replaces a test host's /sys and /dev/infiniband with those of a tree.
func equip(t *testing.T, h *netns.Host, tree hosttest.Tree) {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(dir, fstest.MapFS(tree)); err != nil {
		t.Fatal(err)
	}
	h.Run("sh", "-ec", `cd "$0"; mkdir -p sys dev/shm
		for name in null zero urandom; do : >dev/$name; mount -n --bind /dev/$name dev/$name; done
		mount -n -t tmpfs tmpfs dev/shm; mount -n --rbind dev /dev; mount -n --bind sys /sys`, dir)
}

// needLockedMemory ends a test in which a healthy RDMA port would get a warning.
func needLockedMemory(t *testing.T) {
	t.Helper()
	if hostinfo.Collect(t.Context(), hostinfo.Options{NoGPUs: true}).Limits.Locked.Under(1 << 30) {
		need.Missing(t, "root, or `ulimit -l unlimited`")
	}
}

func examine(t *testing.T, h *netns.Host, flags string, env ...string) *process {
	t.Helper()
	return start(t, h, slices.Concat(env, []string{allsum, "doctor"}, strings.Fields(flags))...)
}

// A diagnosis is what these tests read of allsum doctor --json.
type diagnosis struct {
	Schema   int
	Status   report.Status
	Findings []report.Finding
	Facts    *hostinfo.Host
}

func (p *process) diagnosis() (d diagnosis) {
	p.t.Helper()
	<-p.exited
	if err := json.Unmarshal([]byte(p.stdout.String()), &d); err != nil || d.Schema != 1 || d.Findings == nil {
		p.t.Fatalf("no diagnosis: %v", err)
	}
	return d
}

func TestDoctorOnAPlainHost(t *testing.T) {
	t.Parallel()
	h := netns.New(t, 1).Hosts[0]
	equip(t, h, hosttest.Tree{})
	h.Run("ip", "address", "add", "fd77::1/64", "dev", "eth0", "nodad")
	h.Run("ip", "address", "add", "10.1.0.1/16", "dev", "eth0")
	h.Run("ip", "route", "add", "default", "via", "10.77.0.254", "metric", "7")
	h.Run("ip", "route", "add", "10.9.0.0/16", "dev", "eth0", "table", "9")
	h.Run("mount", "-n", "-t", "tmpfs", "-o", "size=64m", "tmpfs", "/dev/shm")
	env := []string{"NCCL_ALGO=Ring\x1b[2J", "NCCL_API_TOKEN=hush", "OTHER=hush"}

	p := examine(t, h, "--strict", env...).exits(0).shows("PASS no fault found on a", "eth0: 10.77.0.1/24, 10.1.0.1/16, fd77::1/64, MTU 1500",
		"default via 10.77.0.254 on eth0, metric 7", "fd77::/64 on eth0", "gpu none rdma none", "free in /dev/shm 64 MiB", "NCCL_ALGO=Ring",
		"NCCL: 10.77.0.1 on eth0", "Gloo: 10.77.0.1 on eth0", "rendezvous: a")
	if text := examine(t, h, "--redact").exits(0).shows("NCCL: 240.").stdout.String(); regexp.MustCompile(`10\.77|fd77|(on|:) a\n`).MatchString(text) {
		t.Errorf("--redact leaves %s", text)
	}
	asJSON := examine(t, h, "--json", env...).exits(0)
	for _, unwanted := range []string{"hush", "\x1b", "10.9.0.0"} {
		if strings.Contains(p.stdout.String()+asJSON.stdout.String(), unwanted) {
			t.Errorf("the output has %q", unwanted)
		}
	}
	d := asJSON.diagnosis()
	if eth0 := d.Facts.Interfaces[len(d.Facts.Interfaces)-1]; !eth0.Up || eth0.Mbit != 0 || eth0.Addrs[0] != netip.MustParsePrefix("10.77.0.1/24") || len(d.Findings) > 0 {
		t.Errorf("got %+v with %+v", d, eth0)
	}
	examine(t, h, "--timeout-seconds soon").exits(64, `"soon"`)
	examine(t, h, "a").exits(64)
}

func TestDoctorOnAGPUHost(t *testing.T) {
	t.Parallel()
	needLockedMemory(t)
	hosts := netns.New(t, 2).Hosts
	h, container := hosts[0], hosts[1]
	equip(t, h, hosttest.InfiniBand(8))
	equip(t, container, hosttest.InfiniBand(8).Remove("dev"))
	libraries := "LD_LIBRARY_PATH=" + hosttest.Libraries(t, 22809)

	examine(t, h, "--strict", libraries).exits(0).shows("PASS no fault", "GPU driver 580.65.06, for CUDA up to 13.0", "NCCL 2.28.9 from",
		"7: NVIDIA H100 80GB HBM3, 0000:83:00.0, 35 C, PCIe x16, 18 of 18 NVLinks up, no ECC errors, nearest mlx5_7:1 (one PCIe switch)",
		"mlx5_7:1: active, InfiniBand, 400 Gbit/s, PCIe x16, uverbs7")
	examine(t, h, "", libraries, "DOUBLE_FAULT=faulty").exits(1).shows("FAIL a GPU's memory has failed on a", "gpu.throttled", "gpu.pcie-width", "gpu.nvlink")
	examine(t, h, "--nccl-lib /absent.so", libraries).exits(2).shows("FAIL no usable NCCL on a", "/absent.so")
	examine(t, h, "", libraries, "DOUBLE_FAULT=crash").exits(2).shows("FAIL no usable GPU on a", "NVML: it crashed", "8 on the PCI bus")
	hung := examine(t, h, "--timeout-seconds 5", libraries, "DOUBLE_FAULT=hang")
	hung.exits(2).shows("NVML: it gave no answer").leftNothing(h)

	examine(t, container, "", libraries).exits(0).shows("PASS RDMA's device node is not usable on b (a warning)", "/dev/infiniband/uverbs0 is missing")
	if d := examine(t, container, "--strict --json", libraries).exits(1).diagnosis(); d.Status != "failed" || d.Findings[0].ID != "rdma.no-device-node" {
		t.Errorf("got %+v", d)
	}
}
