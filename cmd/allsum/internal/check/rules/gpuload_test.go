package rules

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/gpuhealth"
	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// loadedCluster returns hosts of 8 healthy GPUs, whose rates differ by up to a tenth.
func loadedCluster(n int) (hosts hostList, gpus []report.GPUHealth) {
	random := rand.New(rand.NewPCG(1, 1))
	about := func(rate float64) float64 { return rate * (0.95 + 0.1*random.Float64()) }
	hosts = numbered(n)
	for i := range hosts {
		hosts[i].Facts = new(hostinfo.Host)
		for index := range 8 {
			bus := fmt.Sprint("bus", index)
			hosts[i].Facts.GPUs = append(hosts[i].Facts.GPUs, hostinfo.GPU{Index: index, Bus: bus, PCIe: hostinfo.Lanes{Up: 16, Of: 16}})
			gpus = append(gpus, report.GPUHealth{Host: hosts[i].Name, Index: index, Ranks: []int{len(gpus)}, Result: gpuhealth.Result{
				Model: "H100", Bus: bus, Multiprocessors: 132, Digest: "right", GPUReadings: hostinfo.GPUReadings{PowerLimitWatts: 700},
				TFLOPS: about(620), MemoryGB: about(3000), UploadGB: about(55), DownloadGB: about(55),
			}})
		}
	}
	return hosts, gpus
}

func TestGPUsAreComparedOnlyWithTheirPeers(t *testing.T) {
	type gpus = []report.GPUHealth
	for name, c := range map[string]struct {
		hosts     int
		plant     func(hostList, gpus)
		want      string
		notTested string
	}{
		"healthy":     {1024, func(hostList, gpus) {}, "", ""},
		"one is slow": {1024, func(_ hostList, g gpus) { g[5000].TFLOPS = 480 }, "gpu.slow[5000]", ""},
		"most are slow": {1, func(_ hostList, g gpus) {
			for i := range 6 {
				g[i].TFLOPS = 300
			}
		}, "gpu.slow[0 1 2 3 4 5]", ""},
		"heat is the cause, and no second finding": {1, func(_ hostList, g gpus) {
			g[1].TFLOPS = 300
			g[1].Throttled = []hostinfo.Throttle{hostinfo.Overheating}
		}, "gpu.slow[1]", ""},
		"another model":                {1, func(_ hostList, g gpus) { g[1].Model, g[1].TFLOPS, g[1].Digest = "A100", 290, "other" }, "", "has no peer"},
		"a smaller MIG instance":       {1, func(h hostList, g gpus) { h[0].Facts.GPUs[1].MIG, g[1].TFLOPS = true, 80 }, "", "MIG"},
		"a slightly lower power limit": {1, func(_ hostList, g gpus) { g[1].PowerLimitWatts, g[1].TFLOPS = 650, 300 }, "gpu.slow[1]", ""},
		"a lower power limit":          {1, func(_ hostList, g gpus) { g[1].PowerLimitWatts, g[1].TFLOPS = 350, 400 }, "gpu.power-limit[1]", "has no peer"},
		"another job":                  {1, func(_ hostList, g gpus) { g[1].Shared, g[1].TFLOPS = true, 300 }, "", "another process"},
		"a narrow slot":                {1, func(h hostList, g gpus) { h[0].Facts.GPUs[1].PCIe.Of, g[1].UploadGB = 4, 13 }, "", "in a like slot"},
		"lanes are down":               {1, func(h hostList, g gpus) { h[0].Facts.GPUs[1].PCIe.Up, g[1].UploadGB = 4, 13 }, "gpu.slow-host-link[1]", ""},
		"other bits":                   {2, func(_ hostList, g gpus) { g[9].Digest = "wrong" }, "gpu.wrong[9]", ""},
		"a tie of bits": {1, func(_ hostList, g gpus) {
			g[0].Model, g[1].Model, g[1].Digest = "A100", "A100", "wrong"
		}, "gpu.wrong[0 1]", ""},
	} {
		hosts, results := loadedCluster(c.hosts)
		c.plant(hosts, results)
		verdict := GPUHealth(hosts, results)
		got := strings.Join(mapped(verdict.Findings, func(f report.Finding) string { return fmt.Sprint(f.ID, f.Ranks) }), " ")
		saysWhy := slices.ContainsFunc(verdict.NotTested, func(item string) bool { return strings.Contains(item, c.notTested) })
		if got != c.want || saysWhy != (c.notTested != "") {
			t.Errorf("%s: got %q, and not tested %q", name, got, verdict.NotTested)
		}
	}
}
