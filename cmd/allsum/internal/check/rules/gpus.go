package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// hotCelsius is the temperature from which thermal throttling counts. Laptops report
// such throttling while they are idle and cool.
const hotCelsius = 80

const driverFix = "run `nvidia-smi`, and look for Xid errors with `dmesg -T`; after a change of driver, reboot; " +
	"a container needs NVIDIA_DRIVER_CAPABILITIES=compute,utility"

// loaded returns what loading a library gave. That is nothing if it was not looked for.
func loaded(l *hostinfo.Library) hostinfo.Library { return *cmp.Or(l, &hostinfo.Library{}) }

func nvmlError(h *hostinfo.Host) string { return prefixed("NVML: ", loaded(h.NVML).Error) }

// unusableGPUs finds in the facts alone what a check would learn by opening the GPUs.
func unusableGPUs(hosts hostList) []report.Finding {
	return slices.Concat(
		rule{id: report.GPUUnavailable, fatal: true, summary: "no usable GPU", fix: driverFix}.check(hosts, func(h *hostinfo.Host) string {
			return cmp.Or(nvmlError(h), textIf(h.NVML != nil && len(h.GPUs) == 0, "the driver gives this process no GPU"))
		}),
		rule{
			id: report.GPUUnavailable, fatal: true, summary: "no usable NCCL", fix: "install NCCL, or name its file with --nccl-lib",
		}.check(hosts, func(h *hostinfo.Host) string { return loaded(h.NCCL).Error }),
	)
}

func gpuHealth(hosts hostList) []report.Finding {
	each := func(r rule, symptom func(hostinfo.GPU) string) []report.Finding {
		return r.check(hosts, func(h *hostinfo.Host) string {
			return describeEach(h.GPUs, func(g hostinfo.GPU) string { return prefixed(fmt.Sprintf("GPU %d ", g.Index), symptom(g)) })
		})
	}
	damaged := func(g hostinfo.GPU) bool { return g.ECC != nil && (g.ECC.Uncorrected > 0 || g.ECC.RepairFailed) }
	return slices.Concat(
		// If no driver is loaded, the failure to open the GPU is finding enough.
		rule{id: "gpu.driver", summary: "the GPUs cannot be asked for their health", fix: driverFix}.check(hosts, func(h *hostinfo.Host) string {
			return textIf(h.Driver != "", "%s", nvmlError(h))
		}),
		each(rule{
			id: "gpu.lost", fatal: true, exclude: true, summary: "a GPU does not answer", fix: "look for Xid errors with `dmesg -T`, and reboot the host",
		}, func(g hostinfo.GPU) string { return textIf(g.Error != "", "gives the error %q", g.Error) }),
		each(rule{
			id: "gpu.memory-errors", fatal: true, exclude: true, summary: "a GPU's memory has failed",
			fix: "reset the GPU with `nvidia-smi -r -i N`, and have it replaced if errors return or a row could not be remapped",
		}, func(g hostinfo.GPU) string { return textIf(damaged(g), "reports %v", g.ECC) }),
		each(rule{
			id: "gpu.repair-pending", summary: "a GPU awaits a reset", fix: "when the GPU is idle, reset it with `nvidia-smi -r -i N`, or reboot",
		}, func(g hostinfo.GPU) string {
			return textIf(g.ECC != nil && g.ECC.RepairPending && !damaged(g), "has bad memory, which only a reset retires or remaps")
		}),
		each(rule{
			id: "gpu.throttled", summary: "a GPU is throttled",
			fix: "read `nvidia-smi -q -d PERFORMANCE,TEMPERATURE,POWER`, and check the host's fans and power supplies",
		}, throttling),
		each(rule{
			id: "gpu.pcie-width", summary: "a GPU's PCIe link is narrow", fix: "compare LnkSta with LnkCap in `sudo lspci -vv`, and reseat the GPU or its riser",
		}, fewerLanesThanPeers(hosts, "PCIe lanes", func(g hostinfo.GPU) hostinfo.Lanes { return g.PCIe })),
		each(rule{
			id: "gpu.nvlink", summary: "NVLinks are down",
			fix: "read `nvidia-smi nvlink -s` and `systemctl status nvidia-fabricmanager`, and reset the GPUs or reboot",
		}, fewerLanesThanPeers(hosts, "NVLinks", func(g hostinfo.GPU) hostinfo.Lanes {
			if g.MIG { // which turns NVLink off
				return hostinfo.Lanes{}
			}
			return g.NVLinks
		})),
	)
}

// throttling ignores the power cap, at which a busy GPU is meant to run.
func throttling(g hostinfo.GPU) string {
	var reasons []string
	for _, t := range g.Throttled {
		if t == hostinfo.Overheating || t == hostinfo.PowerBrake || t == hostinfo.Heat && g.Celsius >= hotCelsius {
			reasons = append(reasons, string(t))
		}
	}
	return textIf(len(reasons) > 0, "is slowed by %s%s", strings.Join(reasons, " and "), textIf(g.Celsius > 0, " at %d C", g.Celsius))
}

// fewerLanesThanPeers returns the symptom of a GPU that has fewer lanes up than most of
// its model. A GPU's own maximum says nothing, since some slots are narrow, and some
// NVLinks not wired, by design. For the same reason it is no fault if the GPU with that
// index has as few on most hosts.
func fewerLanesThanPeers(hosts hostList, what string, lanes func(hostinfo.GPU) hostinfo.Lanes) func(hostinfo.GPU) string {
	usual := usualLanes{}
	for _, h := range hosts.facts() {
		for _, g := range h.GPUs {
			if l := lanes(g); l.Of > 0 && g.Error == "" {
				usual.add(g.Model, strconv.Itoa(g.Index), l.Up)
			}
		}
	}
	return func(g hostinfo.GPU) string {
		own := lanes(g)
		want := usual.of(g.Model, strconv.Itoa(g.Index))
		behind := own.Of > 0 && g.Error == "" && own.Up < want
		return textIf(behind, "has %d %s up where others of its model have %d", own.Up, what, want)
	}
}
