package rules

import (
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report/page"
	"github.com/allsum-go/allsum/internal/lists"
)

// This file compares each GPU under load with its peers. Its functions return the symptom of each odd one.

// A gpuRate is a speed that --gpu-health measures.
type gpuRate struct {
	unit string
	of   func(loadedGPU) float64
}

var (
	gpuRates = []gpuRate{
		{"TFLOP/s", func(g loadedGPU) float64 { return g.TFLOPS }},
		{"GB/s in memory", func(g loadedGPU) float64 { return g.MemoryGB }},
	}
	hostLinkRates = []gpuRate{
		{"GB/s from the host", func(g loadedGPU) float64 { return g.UploadGB }},
		{"GB/s to the host", func(g loadedGPU) float64 { return g.DownloadGB }},
	}
)

// A gpuKind is equal for GPUs that should be equally fast.
type gpuKind struct {
	model                  string
	multiprocessors, watts int // MIG instances of one GPU differ in the first
}

func kindOfGPU(g loadedGPU) gpuKind { return gpuKind{g.Model, g.Multiprocessors, g.PowerLimitWatts} }

func modelOf(g loadedGPU) string { return g.Model }

// keep returns the GPUs for which a condition holds.
func keep(gpus []loadedGPU, wanted func(loadedGPU) bool) []loadedGPU {
	return slices.DeleteFunc(slices.Clone(gpus), func(g loadedGPU) bool { return !wanted(g) })
}

func hadItToItself(g loadedGPU) bool { return g.OthersBytes == 0 && g.MemoryGB > 0 }

// slowGPUs also marks the GPUs that have a peer as compared.
func slowGPUs(gpus []loadedGPU) map[loadedGPU]string {
	_, groups := lists.GroupBy(keep(gpus, hadItToItself), kindOfGPU)
	for _, peers := range groups {
		for _, g := range peers {
			g.Compared = len(peers) > 1
		}
	}
	slow := slowerThanPeers(groups, gpuRates, slowGPUShare)
	for g := range slow {
		slow[g] += prefixed("; it was slowed by ", throttlingUnderLoad(g))
	}
	return slow
}

// slowHostLinks compares only GPUs whose slots have the same lanes and generation.
func slowHostLinks(hosts []report.Host, gpus []loadedGPU) map[loadedGPU]string {
	type place struct{ host, bus string }
	facts := map[place]hostinfo.GPU{}
	for _, h := range hosts {
		for _, g := range h.Facts.GPUs {
			facts[place{h.Name, g.Bus}] = g
		}
	}
	type slot struct {
		gpuKind
		lanes, generation int
	}
	_, groups := lists.GroupBy(keep(gpus, hadItToItself), func(g loadedGPU) slot {
		own := facts[place{g.Host, g.Bus}]
		return slot{kindOfGPU(g), own.PCIe.Of, own.PCIeGeneration.Of}
	})
	return slowerThanPeers(groups, hostLinkRates, slowHostLinkShare)
}

// slowerThanPeers holds each GPU to a share of its group's upper quartile. That still works if most of them are slow.
func slowerThanPeers(groups [][]loadedGPU, rates []gpuRate, share float64) map[loadedGPU]string {
	symptoms := map[loadedGPU]string{}
	for _, peers := range groups {
		for _, r := range rates {
			usual := slices.Sorted(slices.Values(mapped(peers, r.of)))[3*len(peers)/4]
			for _, g := range peers {
				if rate := r.of(g); rate > 0 && rate < share*usual {
					text := fmt.Sprintf("%s %s, where its peers have %s", page.Number(rate), r.unit, page.Number(usual))
					symptoms[g] = strings.TrimPrefix(symptoms[g]+"; "+text, "; ")
				}
			}
		}
	}
	return symptoms
}

// oddDigests finds GPUs whose tensor cores agree with each other, but not with those of the other GPUs of their model.
func oddDigests(gpus []loadedGPU) map[loadedGPU]string {
	symptoms := map[loadedGPU]string{}
	_, models := lists.GroupBy(keep(gpus, func(g loadedGPU) bool { return g.Digest != "" && len(g.Wrong) == 0 }), modelOf)
	for _, peers := range models {
		_, groups := lists.GroupIndexes(peers, func(g loadedGPU) string { return g.Digest })
		minority, largest := lists.Minority(groups)
		text := "its tensor cores gave other bits than " + report.Count(len(groups[largest]), "GPU") + " of its model"
		if len(groups) > 1 && len(minority) == 0 {
			minority = lists.UpTo(len(peers))
			text = "the GPUs of its model gave different bits, and without one more it cannot be told which are right"
		}
		for _, i := range minority {
			symptoms[peers[i]] = text
		}
	}
	return symptoms
}

func lowPowerLimits(gpus []loadedGPU) map[loadedGPU]string {
	symptoms := map[loadedGPU]string{}
	_, models := lists.GroupBy(keep(gpus, func(g loadedGPU) bool { return g.PowerLimitWatts > 0 }), modelOf)
	for _, peers := range models {
		limits := slices.Sorted(slices.Values(mapped(peers, func(g loadedGPU) int { return g.PowerLimitWatts })))
		usual := limits[len(limits)/2]
		for _, g := range peers {
			if float64(g.PowerLimitWatts) < 0.9*float64(usual) { // the makers of cards with one chip choose limits that differ a little
				symptoms[g] = fmt.Sprintf("%d W, where others have %d W", g.PowerLimitWatts, usual)
			}
		}
	}
	return symptoms
}
