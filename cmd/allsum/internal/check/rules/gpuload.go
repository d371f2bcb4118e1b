package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report/page"
	"github.com/allsum-go/allsum/internal/lists"
)

// This file judges what --gpu-health has found.

// A HealthVerdict is the judgement of the GPUs under load. Its findings name only the ranks of those GPUs.
type HealthVerdict struct {
	Findings  []report.Finding
	NotTested []string
	Detail    string
}

// A GPU is slow below these shares of its peers' rate. Healthy GPUs at their power limit differ by up to a tenth.
// A host link with half of its lanes, or of the generation before, has half of the rate.
const slowGPUShare, slowHostLinkShare = 0.85, 0.6

// applicationXids are caused by a program's mistake. If the test did not fail, that was another program.
var applicationXids = []int{13, 31, 43, 45, 68, 109}

const replaceGPU = "do not use this GPU; reset it with `nvidia-smi -r -i BUS_ID`, and have it replaced if that returns"

type loadedGPU = *report.GPUHealth

// GPUHealth judges the GPUs, and notes in each what it has found there.
func GPUHealth(hosts []report.Host, results []report.GPUHealth) HealthVerdict {
	var gpus []loadedGPU
	for i := range results {
		gpus = append(gpus, &results[i])
	}
	odd, tied := oddDigests(gpus)
	slow, slowLink := slowGPUs(hosts, gpus)
	lowLimit := lowPowerLimits(gpus)
	findings := slices.Concat(
		rule{id: "gpu.wrong", fatal: true, exclude: true, summary: "a GPU gives wrong results", fix: replaceGPU}.checkLoaded(gpus,
			func(g loadedGPU) string { return cmp.Or(strings.Join(g.Wrong, "; "), odd[g]) }),
		rule{id: "gpu.wrong", fatal: true, summary: "GPUs of one model give different results", fix: "check them together with another GPU of that model"}.
			checkLoaded(gpus, func(g loadedGPU) string { return tied[g] }),
		rule{
			id: "gpu.failed", fatal: true, exclude: true, summary: "a GPU failed under load",
			fix: "make sure that no other job uses it, look for Xid errors with `dmesg -T`, and reset it with `nvidia-smi -r -i BUS_ID`",
		}.checkLoaded(gpus, func(g loadedGPU) string {
			return textIf(g.Error != "", "%s%s", g.Error, prefixed(", with Xid ", lists.Fold(lists.Distinct(g.Xids))))
		}),
		rule{id: "gpu.memory-errors", fatal: true, exclude: true, summary: "a GPU's memory has failed", fix: replaceGPU}.checkLoaded(gpus,
			func(g loadedGPU) string {
				return textIf(g.Uncorrected > 0, "ECC could not correct %s under load", report.Count(int(g.Uncorrected), "error"))
			}),
		rule{
			id: "gpu.xid", fatal: true, exclude: true, summary: "the driver reported a GPU's error",
			fix: "read about it in `dmesg -T` and in NVIDIA's catalogue of Xid errors, and reset the GPU with `nvidia-smi -r -i BUS_ID`",
		}.checkLoaded(gpus, func(g loadedGPU) string {
			xids := slices.DeleteFunc(lists.Distinct(g.Xids), func(xid int) bool { return slices.Contains(applicationXids, xid) })
			return textIf(len(xids) > 0 && g.Error == "", "Xid %s under load", lists.Fold(xids))
		}),
		rule{id: "gpu.slow", fatal: true, exclude: true, summary: "a GPU is slow", fix: slowGPUFix}.checkLoaded(gpus,
			func(g loadedGPU) string { return slow[g] }),
		untestedGPUs(gpus),
		rule{
			id: "gpu.slow-host-link", summary: "a GPU's link to its host is slow",
			fix: "read `nvidia-smi -q -i BUS_ID` for its PCIe lanes, generation and replays; reseat it or its riser; let its rank use the CPUs near it",
		}.checkLoaded(gpus, func(g loadedGPU) string { return slowLink[g] }),
		gpuThrottled.checkLoaded(gpus, func(g loadedGPU) string {
			return textIf(!slices.Contains(g.Findings, "gpu.slow"), "%s", prefixed("under load it ", throttlingUnderLoad(g)))
		}),
		rule{
			id: "gpu.corrected-errors", summary: "ECC corrected errors in a GPU's memory",
			fix: "read `nvidia-smi -q -d ECC,ROW_REMAPPER`, and have the GPU replaced if the count keeps growing",
		}.checkLoaded(gpus, func(g loadedGPU) string {
			return textIf(g.Corrected > 0 && g.Uncorrected == 0, "%s under load", report.Count(int(g.Corrected), "error"))
		}),
		rule{
			id: "gpu.power-limit", summary: "a GPU has a lower power limit than others of its model", fix: "set it with `nvidia-smi -i BUS_ID -pl WATTS`",
		}.checkLoaded(gpus, func(g loadedGPU) string { return lowLimit[g] }),
	)
	return HealthVerdict{findings, notTestedUnderLoad(gpus), describeLoad(gpus)}
}

const slowGPUFix = "make sure that no other job uses it, read `nvidia-smi -q -d PERFORMANCE,CLOCK,TEMPERATURE`, " +
	"undo fixed clocks with `nvidia-smi -rgc`, and check its cooling"

// checkLoaded returns one finding for all GPUs that have a symptom, if any has.
func (r rule) checkLoaded(gpus []loadedGPU, symptom func(loadedGPU) string) []report.Finding {
	var hosts, parts []string
	var ranks []int
	for _, g := range gpus {
		if text := symptom(g); text != "" {
			g.Findings = append(g.Findings, r.id)
			hosts = append(hosts, g.Host)
			ranks = append(ranks, g.Ranks...)
			parts = append(parts, g.String()+": "+text)
		}
	}
	if len(parts) == 0 {
		return nil
	}
	findings := r.finding(lists.DistinctInOrder(hosts), firstFew(parts, "\n"))
	findings[0].Ranks = lists.Distinct(ranks)
	return findings
}

// untestedGPUs blames nobody, since those GPUs may be healthy.
func untestedGPUs(gpus []loadedGPU) []report.Finding {
	r := rule{
		id: "gpu.not-tested", fatal: true, summary: "--gpu-health could not test a GPU",
		fix: "remove the cause: raise --timeout-seconds, end other jobs on the GPU, or install a driver for CUDA 12. The test needs Volta or later",
	}
	findings := r.checkLoaded(gpus, func(g loadedGPU) string { return g.Obstacle })
	for i := range findings {
		findings[i].Ranks, findings[i].Hosts = nil, nil
	}
	return findings
}

func throttlingUnderLoad(g loadedGPU) string {
	return throttling(hostinfo.GPU{Throttled: g.Throttled, Celsius: g.Celsius})
}

// notTestedUnderLoad lists what some GPUs did not get, with their hosts.
func notTestedUnderLoad(gpus []loadedGPU) (items []string) {
	type gap struct{ what, host string }
	var gaps []gap
	for _, g := range gpus {
		for _, what := range g.NotTested {
			gaps = append(gaps, gap{what, g.Host})
		}
	}
	_, groups := lists.GroupBy(gaps, func(g gap) string { return g.what })
	for _, alike := range groups {
		items = append(items, OnHosts(alike[0].what, lists.DistinctInOrder(mapped(alike, func(g gap) string { return g.host }))))
	}
	return items
}

// describeLoad gives the figures of the median GPU.
func describeLoad(gpus []loadedGPU) string {
	typical := func(figure func(loadedGPU) float64) float64 {
		measured := slices.DeleteFunc(mapped(gpus, figure), func(value float64) bool { return value == 0 })
		if len(measured) == 0 {
			return 0
		}
		return median(measured)
	}
	verified := typical(func(g loadedGPU) float64 { return float64(g.VerifiedBytes) })
	parts := []string{textIf(verified > 0, "%s verified", page.Bytes(verified))}
	for _, r := range []gpuRate{arithmeticRate, memoryRate, uploadRate, downloadRate} {
		value := typical(r.of)
		parts = append(parts, textIf(value > 0, "%s %s", page.Number(value), r.unit))
	}
	figures := strings.Join(slices.DeleteFunc(parts, isEmpty), ", ")
	if len(gpus) == 1 {
		return "1 GPU" + prefixed(": ", figures)
	}
	return fmt.Sprintf("%d GPUs%s", len(gpus), prefixed(", with a median of ", figures))
}
