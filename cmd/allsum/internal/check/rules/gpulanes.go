package rules

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// This file judges how many of the GPUs' PCIe lanes, NVLinks and XGMI links are up.

var (
	// moduleModel matches the GPUs whose NVLinks are wired on the board. A card has
	// NVLinks too, and they are all down unless it has a bridge.
	moduleModel = regexp.MustCompile(`SXM|HBM3| (H20|H200|H800|G?B[23]00)$`)
	// allLinksModel matches the GPUs that use all their NVLinks if they are on NVSwitches.
	allLinksModel = regexp.MustCompile(`[AH]100|H200|B[23]00`)
)

func checkGPULanes(hosts hostList) []report.Finding {
	return slices.Concat(
		rule{id: "gpu.pcie-width", summary: "a GPU's PCIe link is narrow", fix: pcieFix}.checkGPUs(hosts, narrowGPU(hosts)),
		rule{id: "gpu.pcie-speed", summary: "a GPU's PCIe link is slow", fix: pcieFix}.checkGPUs(hosts, slowGPU(hosts)),
		rule{
			id: "gpu.nvlink", summary: "NVLinks are down",
			fix: "read `nvidia-smi nvlink -s`; on cards, reseat the bridges; else read `systemctl status nvidia-fabricmanager`, and reset the GPUs or reboot",
		}.checkGPUs(hosts, missingNVLinks(hosts)),
		rule{
			id: "gpu.fabric", fatal: true, summary: "a GPU has not joined the NVLink fabric",
			fix: "read `systemctl status nvidia-fabricmanager`, whose version must be the driver's (in a rack of GB200, it runs on a switch); " +
				"once it runs, reset the GPUs with `nvidia-smi -r`",
		}.checkGPUs(hosts, func(_ *hostinfo.Host, g hostinfo.GPU) string {
			return textIf(g.Fabric != nil && g.Fabric.Error != "", "is %v", g.Fabric)
		}),
		rule{
			id: "gpu.xgmi", summary: "XGMI links are down", fix: "read `amd-smi topology` and `dmesg -T`, and power the host off and on",
		}.checkGPUs(hosts, missingXGMILinks),
	)
}

// slotOf tells which GPUs of different hosts are in the same place.
func slotOf(g hostinfo.GPU) string { return cmp.Or(g.Bus, strconv.Itoa(g.Index)) }

func learnLanes(hosts hostList, lanes func(hostinfo.GPU) hostinfo.Lanes) usualLanes {
	usual := usualLanes{}
	for _, h := range hosts.facts() {
		for _, g := range h.GPUs {
			if l := lanes(g); l.Of > 0 && g.Error == "" {
				usual.add(g.Model, slotOf(g), l.Up)
			}
		}
	}
	return usual
}

// narrowGPU and slowGPU pass over idle GPUs, which the facts list as not checked.
func narrowGPU(hosts hostList) gpuSymptom {
	usual := learnLanes(hosts, func(g hostinfo.GPU) hostinfo.Lanes { return g.PCIe })
	return func(_ *hostinfo.Host, g hostinfo.GPU) string {
		want := usual.wantedPCIe(g.Model, slotOf(g), g.PCIe)
		narrow := g.PCIe.Of > 0 && g.PCIe.Up < want
		return textIf(narrow && g.Error == "" && !g.PCIeIdle, "has %d PCIe lanes up where others of its model have %d", g.PCIe.Up, want)
	}
}

func slowGPU(hosts hostList) gpuSymptom {
	best := map[string]int{} // by model
	for _, h := range hosts.facts() {
		for _, g := range h.GPUs {
			best[g.Model] = max(best[g.Model], g.PCIeGeneration.Now)
		}
	}
	return func(_ *hostinfo.Host, g hostinfo.GPU) string {
		return textIf(g.Error == "" && !g.PCIeIdle, "%s", slowerPCIe(g.PCIeGeneration, best[g.Model]))
	}
}

func missingNVLinks(hosts hostList) gpuSymptom {
	links := func(g hostinfo.GPU) hostinfo.Lanes {
		if g.MIG || g.Fabric != nil && g.Fabric.Error != "" { // either turns NVLink off
			return hostinfo.Lanes{}
		}
		return g.NVLinks
	}
	usual := learnLanes(hosts, links)
	return func(h *hostinfo.Host, g hostinfo.GPU) string {
		own := links(g)
		// A virtual machine with one GPU has its NVLinks down on purpose.
		if own.Of == 0 || g.Error != "" || countGPUs(h) < 2 {
			return ""
		}
		switched := onNVSwitches(h, g)
		// A direct link to a GPU in MIG mode is down at both ends.
		if !switched && slices.ContainsFunc(h.GPUs, func(other hostinfo.GPU) bool { return other.MIG }) {
			return ""
		}
		wired := own.Up > 0 || g.Fabric != nil || moduleModel.MatchString(g.Model)
		others, agree := usual.majority(g.Model, slotOf(g))
		best := usual.highest(g.Model, anySlot)
		switch {
		case agree:
		case switched || wired && best == own.Of: // on other boards the slots may differ: 4 V100s have 4, 4, 5 and 5 up
			others = best
		default:
			others = usual.highest(g.Model, slotOf(g))
		}
		if own.Up < others {
			return fmt.Sprintf("has %d NVLinks up where others of its model have %d", own.Up, others)
		}
		tooFew := wired && own.Up == 0 || g.NVSwitch && own.Up < own.Of && allLinksModel.MatchString(g.Model)
		return textIf(tooFew, "has %d of its %d NVLinks up", own.Up, own.Of)
	}
}

// linkedToAll reports whether one of AMD's GPUs has a link to each other GPU of its hive.
func linkedToAll(g hostinfo.GPU) bool { return g.XGMI.Of > 0 && g.XGMI.Up == g.XGMI.Of }

// missingXGMILinks judges only hosts whose GPUs are built to be all linked with each other,
// as the MI300X's are. That is so if any one of them is.
func missingXGMILinks(h *hostinfo.Host, g hostinfo.GPU) string {
	i := slices.IndexFunc(h.GPUs, func(other hostinfo.GPU) bool { return other.Model == g.Model && linkedToAll(other) })
	// Bridges join up to 4 cards, and a host may have more cards beside those.
	const mostBridged = 4
	if i < 0 || g.XGMI.Of != h.GPUs[i].XGMI.Of && h.GPUs[i].XGMI.Of < mostBridged {
		return ""
	}
	want := h.GPUs[i].XGMI.Up
	return textIf(g.XGMI.Up < want, "has XGMI links to %d GPUs where others have them to %d", g.XGMI.Up, want)
}
