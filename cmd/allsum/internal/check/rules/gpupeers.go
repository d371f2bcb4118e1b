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
	arithmeticRate = gpuRate{"TFLOP/s", func(g loadedGPU) float64 { return g.TFLOPS }}
	memoryRate     = gpuRate{"GB/s in memory", func(g loadedGPU) float64 { return g.MemoryGB }}
	uploadRate     = gpuRate{"GB/s from the host", func(g loadedGPU) float64 { return g.UploadGB }}
	downloadRate   = gpuRate{"GB/s to the host", func(g loadedGPU) float64 { return g.DownloadGB }}
)

func modelOf(g loadedGPU) string { return g.Model }

// keep returns the GPUs for which a condition holds.
func keep(gpus []loadedGPU, wanted func(loadedGPU) bool) []loadedGPU {
	return slices.DeleteFunc(slices.Clone(gpus), func(g loadedGPU) bool { return !wanted(g) })
}

// slowGPUs compares the GPUs themselves, and their host links. It notes in each GPU what it cannot compare.
func slowGPUs(hosts []report.Host, gpus []loadedGPU) (slow, slowLink map[loadedGPU]string) {
	facts := factsOfGPUs(hosts, gpus)
	_, models := lists.GroupBy(comparableGPUs(gpus, facts), modelOf)
	slow, slowLink = map[loadedGPU]string{}, map[loadedGPU]string{}
	for _, model := range models {
		if len(model) == 1 {
			model[0].NotTested = append(model[0].NotTested, "the speed of a GPU that has no peer of its model")
			continue
		}
		addSlow(slow, model, memoryRate, slowGPUShare)
		usual := usualPowerLimit(model)
		limitOf := func(g loadedGPU) int {
			if isNearLimit(g.PowerLimitWatts, usual) {
				return usual
			}
			return g.PowerLimitWatts
		}
		for _, peers := range peerGroups(model, limitOf, "the arithmetic speed of a GPU that has no peer with its power limit") {
			addSlow(slow, peers, arithmeticRate, slowGPUShare)
		}
		slotOf := func(g loadedGPU) [2]int { return [2]int{facts[g].PCIe.Of, facts[g].PCIeGeneration.Of} }
		for _, peers := range peerGroups(model, slotOf, "the speed of a GPU's host link that has no peer in a like slot") {
			addSlow(slowLink, peers, uploadRate, slowHostLinkShare)
			addSlow(slowLink, peers, downloadRate, slowHostLinkShare)
		}
	}
	for g := range slow {
		slow[g] += prefixed("; it ", throttlingUnderLoad(g))
	}
	return slow, slowLink
}

func factsOfGPUs(hosts []report.Host, gpus []loadedGPU) map[loadedGPU]hostinfo.GPU {
	ofHost := map[string][]hostinfo.GPU{}
	for _, h := range hosts {
		ofHost[h.Name] = h.Facts.GPUs
	}
	facts := map[loadedGPU]hostinfo.GPU{}
	for _, g := range gpus {
		for _, own := range ofHost[g.Host] {
			if own.Bus == g.Bus {
				facts[g] = own
			}
		}
	}
	return facts
}

// comparableGPUs returns those that were measured, and had a whole card to themselves.
func comparableGPUs(gpus []loadedGPU, facts map[loadedGPU]hostinfo.GPU) (alone []loadedGPU) {
	for _, g := range gpus {
		switch {
		case g.MemoryGB == 0:
		case g.Shared:
			g.NotTested = append(g.NotTested, "the speed of a GPU that another process uses")
		case facts[g].MIG:
			g.NotTested = append(g.NotTested, "the speed of MIG instances")
		default:
			alone = append(alone, g)
		}
	}
	return alone
}

// peerGroups groups GPUs by a key. One that is alone in its group gets notTested.
func peerGroups[K comparable](gpus []loadedGPU, key func(loadedGPU) K, notTested string) [][]loadedGPU {
	_, groups := lists.GroupBy(gpus, key)
	for _, peers := range groups {
		if len(peers) == 1 {
			peers[0].NotTested = append(peers[0].NotTested, notTested)
		}
	}
	return groups
}

// addSlow holds each GPU to a share of its peers' upper quartile. That still works if most of them are slow.
func addSlow(symptoms map[loadedGPU]string, peers []loadedGPU, r gpuRate, share float64) {
	usual := slices.Sorted(slices.Values(mapped(peers, r.of)))[3*len(peers)/4]
	for _, g := range peers {
		if rate := r.of(g); rate > 0 && rate < share*usual {
			text := fmt.Sprintf("%s %s, where its peers have %s", page.Number(rate), r.unit, page.Number(usual))
			symptoms[g] = strings.TrimPrefix(symptoms[g]+"; "+text, "; ")
		}
	}
}

// oddDigests finds GPUs whose tensor cores agree with each other, but not with those of most GPUs
// of their model. Tied are those of a model that has no majority.
func oddDigests(gpus []loadedGPU) (odd, tied map[loadedGPU]string) {
	odd, tied = map[loadedGPU]string{}, map[loadedGPU]string{}
	_, models := lists.GroupBy(keep(gpus, func(g loadedGPU) bool { return g.Digest != "" && len(g.Wrong) == 0 }), modelOf)
	for _, peers := range models {
		_, groups := lists.GroupIndexes(peers, func(g loadedGPU) string { return g.Digest })
		minority, largest := lists.Minority(groups)
		for _, i := range minority {
			odd[peers[i]] = "its tensor cores gave other bits than " + report.Count(len(groups[largest]), "GPU") + " of its model"
		}
		if len(groups) > 1 && len(minority) == 0 {
			for _, g := range peers {
				tied[g] = "its results have the digest " + g.Digest + ", and it cannot be told which is right"
			}
		}
	}
	return odd, tied
}

func usualPowerLimit(model []loadedGPU) int {
	limits := mapped(model, func(g loadedGPU) int { return g.PowerLimitWatts })
	return slices.Sorted(slices.Values(limits))[len(limits)/2]
}

// isNearLimit allows a tenth, since the makers of cards with one chip choose different limits.
func isNearLimit(watts, usual int) bool { return 10*watts >= 9*usual && 10*watts <= 11*usual }

func lowPowerLimits(gpus []loadedGPU) map[loadedGPU]string {
	symptoms := map[loadedGPU]string{}
	_, models := lists.GroupBy(keep(gpus, func(g loadedGPU) bool { return g.PowerLimitWatts > 0 }), modelOf)
	for _, model := range models {
		usual := usualPowerLimit(model)
		for _, g := range model {
			if g.PowerLimitWatts < usual && !isNearLimit(g.PowerLimitWatts, usual) {
				symptoms[g] = fmt.Sprintf("%d W, where others have %d W", g.PowerLimitWatts, usual)
			}
		}
	}
	return symptoms
}
