package hostinfo

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	gpubackend "github.com/allsum-go/allsum/internal/backend/gpu"
	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/testenv/hosttest"
	"github.com/allsum-go/allsum/internal/testenv/need"
)

func healthy(index int, bus string) GPU {
	return GPU{
		Index: index, Model: "NVIDIA H100 80GB HBM3", Bus: bus, Celsius: 35,
		PCIe: Lanes{16, 16}, PCIeGeneration: Generation{4, 4}, NVLinks: Lanes{18, 18}, NVSwitch: true, Fabric: new(Fabric), ECC: new(ECC),
	}
}

// loadDoubles loads the doubles in dir, with two GPUs.
func loadDoubles(ctx context.Context, t *testing.T, dir, fault string) libraries {
	t.Setenv("LD_LIBRARY_PATH", dir)
	t.Setenv("NCCL_HOME", "")
	t.Setenv("DOUBLE_GPUS", "2")
	t.Setenv("DOUBLE_FAULT", fault)
	return loadInChild(ctx, loadRequest{Verbs: true, GPUs: true})
}

func TestLibraries(t *testing.T) {
	dir, err := filepath.EvalSymlinks(hosttest.Libraries(t, 22809))
	if err != nil {
		t.Fatal(err)
	}
	same(t, loadDoubles(t.Context(), t, dir, ""), libraries{
		Step: stepDone, Driver: "580.65.06", CUDA: "13.0", GPUs: []GPU{healthy(0, "0000:13:00.0"), healthy(1, "0000:23:00.0")},
		Verbs: &Library{Path: dir + "/libibverbs.so.1.14.50.0", Version: "1.14.50.0"},
		NVML:  &Library{Path: dir + "/libnvidia-ml.so.1"},
		NCCL:  &Library{Path: dir + "/libnccl.so.2", Version: "2.28.9"},
	})

	hosttest.BreakLibrary(t, dir, "libibverbs.so.1")
	l := loadInChild(t.Context(), loadRequest{Verbs: true, GPUs: true, Library: dir + "/absent.so"})
	if !strings.Contains(l.Verbs.Error, "libibverbs.so.1: ") || !strings.Contains(l.NCCL.Error, "absent.so") || len(l.GPUs) != 2 {
		t.Errorf("got %+v and %+v, and %d GPUs", l.Verbs, l.NCCL, len(l.GPUs))
	}
}

func TestFaultyGPU(t *testing.T) {
	dir, old := hosttest.Libraries(t, 22809), hosttest.Libraries(t, 22809, "-DOLD")
	faulty := func(g *GPU) {
		g.Celsius = 91
		g.PCIe.Up = 4
		g.NVLinks.Up = 16
		g.Throttled = []Throttle{PowerCap, Slowdown, Overheating}
		g.ECC = &ECC{Corrected: 5000000000, Uncorrected: 2, RepairPending: true}
	}
	for _, c := range []struct {
		dir, fault string
		change     func(*GPU)
	}{
		{dir, "faulty", faulty},
		{old, "faulty", func(g *GPU) {
			faulty(g)
			g.NVSwitch, g.Fabric = false, nil
		}},
		{dir, "needs_reboot", func(g *GPU) { g.Recovery = Reboot }},
		{dir, "idle", func(g *GPU) { g.PCIe.Up, g.PCIeGeneration.Now, g.PCIeIdle = 4, 1, true }},
		{dir, "nvlinks_down", func(g *GPU) { g.NVLinks.Up, g.NVSwitch = 0, false }},
		{dir, "no_fabric_manager", func(g *GPU) { g.Fabric.Error = "its registration does not end" }},
		{dir, "wakes_late", func(*GPU) {}},
		{dir, "fabric_failed", func(g *GPU) { g.Fabric.Error = "its registration failed with Unknown Error" }},
		{dir, "remap_failed", func(g *GPU) { g.ECC.RepairFailed = true }},
		{dir, "mig", func(g *GPU) { g.MIG = true }},
		{dir, "lost_later", func(g *GPU) { g.Error, g.Celsius = "GPU is lost", 0 }},
		{dir, "lost", func(g *GPU) { *g = GPU{Index: 1, Error: "GPU is lost"} }},
	} {
		t.Run(c.fault, func(t *testing.T) {
			want := healthy(1, "0000:23:00.0")
			c.change(&want)
			same(t, loadDoubles(t.Context(), t, c.dir, c.fault).GPUs[1:], []GPU{want})
		})
	}
	same(t, loadDoubles(t.Context(), t, dir, "denied").GPUs, []GPU{healthy(0, "0000:13:00.0")})
}

func TestWhereNVLinksLead(t *testing.T) {
	dir := hosttest.Libraries(t, 22809)
	first := func(variable, value string) GPU {
		t.Setenv(variable, value)
		return loadDoubles(t.Context(), t, dir, "").GPUs[0]
	}
	if a, b := first("DOUBLE_RACK", "1").Fabric, first("DOUBLE_RACK", "2").Fabric; a.Domain == "" || a.Domain == b.Domain {
		t.Errorf("two racks are %+v and %+v", a, b)
	}
	same(t, first("DOUBLE_NVLINKS", "mesh").NVLinkPeers, map[string]int{"0000:23:00.0": 2, "0000:33:00.0": 1, "0000:43:00.0": 1})
	t.Setenv("DOUBLE_NVLINKS", "none")
	t.Setenv("DOUBLE_NO_ECC", "1")
	same(t, first("DOUBLE_MODEL", "NVIDIA GB10"), GPU{Model: "NVIDIA GB10", Bus: "0000:13:00.0", Celsius: 35})
}

func TestFaultyDriver(t *testing.T) {
	dir := hosttest.Libraries(t, 22809)
	for fault, want := range map[string]string{
		"mismatch": "Driver/library version mismatch", "crash": "it crashed", "hang": "it gave no answer within", "flood": "its answer is longer than the limit of 1 MiB",
	} {
		t.Run(fault, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			mark := filepath.Join(t.TempDir(), "hangs")
			t.Setenv("DOUBLE_MARK", mark)
			go func() { // time out as soon as the child hangs
				for _, err := os.Stat(mark); err != nil && ctx.Err() == nil; _, err = os.Stat(mark) {
					time.Sleep(10 * time.Millisecond)
				}
				cancel()
			}()
			l := loadDoubles(ctx, t, dir, fault)
			if l.NVML == nil || !strings.HasPrefix(l.NVML.Error, want) || l.Verbs.Error != "" || l.NCCL != nil || len(l.NotChecked) != 1 {
				t.Errorf("got %+v with %+v", l, l.NVML)
			}
		})
	}
}

// The CUDA driver must agree with what NVML reports.
func TestRealNVML(t *testing.T) {
	if gpubackend.FindHardware(os.DirFS("/")).NVIDIA == 0 {
		need.MissingGPU(t, errors.New("this host has none of NVIDIA's"))
	}
	cuda, err := driver.CUDA()
	if err != nil {
		need.MissingGPU(t, err)
	}
	h := Collect(t.Context(), Options{})
	for _, row := range h.Rows() {
		t.Log(row.Topic, ": ", row.Text)
	}
	if h.NVML == nil || h.NVML.Error != "" || h.NCCL == nil || h.NCCL.Version == "" {
		t.Fatalf("NVML is %+v, and NCCL %+v", h.NVML, h.NCCL)
	}
	if h.CUDA != cuda.Version().String() || cuda.Release() != "" && h.Driver != cuda.Release() {
		t.Errorf("CUDA %s and driver %s; want %v and %s", h.CUDA, h.Driver, cuda.Version(), cuda.Release())
	}
	device, err := cuda.Open(0)
	if err != nil {
		t.Fatal(err)
	}
	defer device.Close()
	want := device.Info()
	i := slices.IndexFunc(h.GPUs, func(g GPU) bool { return g.Bus == want.BusID })
	if i < 0 {
		t.Fatalf("no GPU is at %s", want.BusID)
	}
	g := h.GPUs[i]
	// CUDA adds the profile to the name of a MIG device.
	if g.Model == "" || !strings.HasPrefix(want.Model, g.Model) || g.Error != "" || g.Celsius > 120 || g.PCIe.Up > g.PCIe.Of || g.PCIe.Of > 32 {
		t.Errorf("got %+v for %+v", g, want)
	}
}
