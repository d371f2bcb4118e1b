package rules

import (
	"fmt"
	"slices"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// A gpuBox is how a host's GPUs are built.
type gpuBox struct {
	model string
	gpus  int
	wire  func(g *hostinfo.GPU)
	gbit  func(a, b int) float64 // a < b
}

func bus(gpu int) string { return fmt.Sprintf("0000:%d3:00.0", gpu+1) }

func choose[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}

var (
	hgx = gpuBox{"NVIDIA H100 80GB HBM3", 8, func(g *hostinfo.GPU) {
		g.NVLinks, g.NVSwitch = hostinfo.Lanes{Up: 18, Of: 18}, true
	}, func(int, int) float64 { return 2900 }}

	// v100Links has the number of NVLinks between each two GPUs of fourV100.
	v100Links = [4][4]int{{0, 1, 1, 2}, {1, 0, 2, 1}, {1, 2, 0, 2}, {2, 1, 2, 0}}

	fourV100 = gpuBox{"Tesla V100-SXM2-16GB", 4, func(g *hostinfo.GPU) {
		g.NVLinks, g.NVLinkPeers = hostinfo.Lanes{Of: 6}, map[string]int{}
		for peer, links := range v100Links[g.Index] {
			if links > 0 {
				g.NVLinks.Up += links
				g.NVLinkPeers[bus(peer)] = links
			}
		}
	}, func(a, b int) float64 { return 190 * float64(v100Links[a][b]) }}

	fourA100 = gpuBox{"NVIDIA A100-SXM4-40GB", 4, func(g *hostinfo.GPU) {
		g.NVLinks = hostinfo.Lanes{Up: 12, Of: 12}
		g.NVLinkPeers = map[string]int{bus(g.Index ^ 1): 4, bus(g.Index ^ 2): 4, bus(g.Index ^ 3): 4}
	}, func(int, int) float64 { return 740 }}

	oneBridge = gpuBox{"NVIDIA GeForce RTX 3090", 3, func(g *hostinfo.GPU) {
		g.NVLinks = hostinfo.Lanes{Of: 4}
		if g.Index < 2 {
			g.NVLinks.Up, g.NVLinkPeers = 4, map[string]int{bus(g.Index ^ 1): 4}
		}
	}, func(_, b int) float64 { return choose(b == 1, 400.0, 90) }}

	narrowSlot = gpuBox{"NVIDIA GeForce RTX 4090", 3, func(g *hostinfo.GPU) {
		if g.Index == 2 {
			g.PCIe = hostinfo.Lanes{Up: 4, Of: 4}
		}
	}, func(_, b int) float64 { return choose(b == 2, 40.0, 160) }}

	twoSockets = gpuBox{"NVIDIA L40S", 8, func(g *hostinfo.GPU) { g.NUMA = g.Index / 4 },
		func(a, b int) float64 { return choose(a/4 == b/4, 180.0, 70) }}

	mi300x = gpuBox{"MI300X", 8, func(g *hostinfo.GPU) { g.XGMI = hostinfo.Lanes{Up: 7, Of: 7} }, func(int, int) float64 { return 380 }}

	mi250x = gpuBox{"MI250X", 8, func(g *hostinfo.GPU) { g.XGMI = hostinfo.Lanes{Up: 3 + g.Index%2, Of: 7} },
		func(a, b int) float64 { return choose(a^b == 1, 1200.0, 300) }}
)

// hosts returns so many hosts that are built alike.
func (box gpuBox) hosts(n int) []report.Host {
	hosts := make([]report.Host, n)
	for i := range hosts {
		h := &hostinfo.Host{GPUsOnBus: box.gpus}
		for index := range box.gpus {
			g := hostinfo.GPU{Index: index, Model: box.model, Bus: bus(index), PCIe: hostinfo.Lanes{Up: 16, Of: 16}}
			box.wire(&g)
			h.GPUs = append(h.GPUs, g)
		}
		hosts[i] = report.Host{Name: fmt.Sprint("n", i), Facts: h}
	}
	return hosts
}

// measure judges the links within hosts. Slow tells which of the last host's carry a quarter of what they should.
func (box gpuBox) measure(hosts []report.Host, slow func(a, b int) bool) Judgement {
	var buses []string
	for gpu := range box.gpus {
		buses = append(buses, bus(gpu))
	}
	var all []Measured
	for i := range hosts {
		m := BetweenGPUs(hosts, i, buses, false)
		simulate(m, func(p netprobe.Pair, _ int) netprobe.Sample {
			a, b := min(p.From, p.To), max(p.From, p.To)
			return netprobe.Sample{Gbit: box.gbit(a, b) / choose(i == len(hosts)-1 && slow(a, b), 4.0, 1)}
		})
		all = append(all, m)
	}
	return Links(all...)
}

func noLink(int, int) bool { return false }

func TestUnlikeGPULinksAreNoFault(t *testing.T) {
	for _, box := range []gpuBox{hgx, fourV100, fourA100, oneBridge, narrowSlot, twoSockets, mi300x, mi250x} {
		t.Run(box.model, func(t *testing.T) {
			for n := 1; n <= 3; n++ {
				onlyFinding(t, slices.Concat(box.measure(box.hosts(n), noLink).Findings, Hosts(box.hosts(n), true)), "")
			}
		})
	}
}

func TestSlowGPULinks(t *testing.T) {
	ofGPU2 := func(a, b int) bool { return a == 2 || b == 2 }
	for _, box := range []gpuBox{hgx, mi300x} {
		j := box.measure(box.hosts(2), ofGPU2)
		onlyFinding(t, j.Findings, "error link.slow-gpu [n1]")
		if j.Findings[0].Summary != "the links of GPU 2 on n1 are slow" {
			t.Errorf("got %+v", j.Findings)
		}
	}
	onlyFinding(t, hgx.measure(hgx.hosts(2), func(int, int) bool { return true }).Findings, "error link.slow-gpu [n1]", "on other hosts they carry 2900")
	onlyFinding(t, fourV100.measure(fourV100.hosts(1), func(a, b int) bool { return a == 0 && b == 3 }).Findings, "error link.slow-gpu [n0]", "healthy links carry 380")

	// Without facts, and over PCIe, it may be normal.
	for _, hosts := range [][]report.Host{{{Name: "n0"}}, twoSockets.hosts(1)} {
		box := gpuBox{gpus: 4, gbit: twoSockets.gbit}
		j := box.measure(hosts, ofGPU2)
		onlyFinding(t, j.Findings, "warning link.slow-gpu [n0]", "may be normal")
		if j.Findings[0].Exclude != nil {
			t.Errorf("got %+v", j.Findings)
		}
	}
}

func TestGPUThatHasLostItsNVSwitchesIsSlow(t *testing.T) {
	for mig, want := range map[bool]string{false: "error link.slow-gpu [n0]", true: ""} {
		hosts := hgx.hosts(1)
		g := &hosts[0].Facts.GPUs[2]
		g.NVLinks.Up, g.NVSwitch, g.MIG = 0, false, mig
		onlyFinding(t, hgx.measure(hosts, func(a, b int) bool { return a == 2 || b == 2 }).Findings, want)
	}
}

func TestRacksOfGB200(t *testing.T) {
	hosts := hgx.hosts(22)
	rack := func(host int) int { return host / 18 }
	for i, h := range hosts {
		h.Facts.GPUs[0].Fabric = &hostinfo.Fabric{Domain: fmt.Sprint(rack(i))}
	}
	for slow, want := range map[int]string{-1: "", 20: "error link.slow-host [n20]"} {
		m := between(len(hosts), 0)
		m.Hosts, m.Over = hosts, "nccl"
		m.SeparateNVLinkDomains()
		j, _ := simulate(m, func(p netprobe.Pair, _ int) netprobe.Sample {
			return netprobe.Sample{Gbit: choose(rack(p.From) == rack(p.To), 5000.0, choose(p.From == slow, 100.0, 380))}
		})
		onlyFinding(t, j.Findings, want)
	}
}

func TestGPUsWithTooFewLanes(t *testing.T) {
	nvlinks := func(up int) func(*hostinfo.GPU) {
		return func(g *hostinfo.GPU) { g.NVLinks.Up, g.NVSwitch = up, g.NVSwitch && up > 0 }
	}
	ofGPUs := func(change func(*hostinfo.GPU), which ...int) func(*hostinfo.GPU) {
		return func(g *hostinfo.GPU) {
			if slices.Contains(which, g.Index) {
				change(g)
			}
		}
	}
	narrow := func(g *hostinfo.GPU) { g.PCIe.Up = 2 }
	// withMIG puts GPU 0 in MIG mode, and leaves the others so many NVLinks.
	withMIG := func(up int) func(*hostinfo.GPU) {
		return func(g *hostinfo.GPU) {
			g.MIG = g.Index == 0
			nvlinks(choose(g.MIG, 0, up))(g)
		}
	}
	single := hgx
	single.gpus = 1
	for name, c := range map[string]struct {
		box          gpuBox
		hosts        int
		change       func(*hostinfo.GPU) // of the last host
		want, phrase string
	}{
		"all NVLinks, on a lone host": {hgx, 1, nvlinks(0), "warning gpu.nvlink [n0]", "has 0 of its 18 NVLinks up"},
		"on one of two hosts":         {hgx, 2, nvlinks(0), "warning gpu.nvlink [n1]", "others of its model have 18"},
		"those to one switch":         {hgx, 1, nvlinks(14), "warning gpu.nvlink [n0]", "has 14 of its 18"},
		"of half of the GPUs":         {fourA100, 1, ofGPUs(nvlinks(8), 0, 1), "warning gpu.nvlink [n0]", "others of its model have 12"},
		"uneven, on one of two":       {fourV100, 2, ofGPUs(nvlinks(3), 0, 1), "warning gpu.nvlink [n1]", "others of its model have 4"},
		"to a GPU in MIG mode":        {fourA100, 3, withMIG(8), "", ""},
		"to a switch, beside MIG":     {hgx, 3, withMIG(14), "warning gpu.nvlink [n2]", "others of its model have 18"},
		"a bridge, on one of two":     {oneBridge, 2, nvlinks(0), "warning gpu.nvlink [n1]", "GPU 1 at 0000:23:00.0 has 0"},
		"cards without a bridge":      {oneBridge, 1, nvlinks(0), "", ""},
		"a guest's one GPU":           {single, 1, nvlinks(0), "", ""},
		"PCIe lanes, in a tie":        {narrowSlot, 1, ofGPUs(narrow, 0), "warning gpu.pcie-width [n0]", "has 2 PCIe lanes up"},
		"an XGMI link":                {mi300x, 1, ofGPUs(func(g *hostinfo.GPU) { g.XGMI.Up = 6 }, 1, 4), "warning gpu.xgmi [n0]", "GPU 4 at 0000:53:00.0 has XGMI links to 6"},
	} {
		t.Run(name, func(t *testing.T) {
			hosts := c.box.hosts(c.hosts)
			for i := range c.box.gpus {
				c.change(&hosts[c.hosts-1].Facts.GPUs[i])
			}
			onlyFinding(t, Hosts(hosts, true), c.want, c.phrase)
		})
	}
}
