package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

const (
	gpuDriver    = "gpu.driver"
	gpuLost      = "gpu.lost"
	gpuMemory    = "gpu.memory-errors"
	gpuRepair    = "gpu.repair-pending"
	gpuThrottled = "gpu.throttled"
	gpuPCIe      = "gpu.pcie-width"
	gpuNVLink    = "gpu.nvlink"
)

// hotCelsius is from where a GPU that blames heat is believed. Laptops report it
// while they idle.
const hotCelsius = 80

const driverFix = "run `nvidia-smi`, and look for Xid errors with `dmesg -T`; after a change of driver, reboot; " +
	"a container needs NVIDIA_DRIVER_CAPABILITIES=compute,utility"

func nvmlError(h *hostinfo.Host) string {
	if h.NVML == nil || h.NVML.Error == "" {
		return ""
	}
	return "NVML: " + h.NVML.Error
}

// unusableGPUs tells from facts what a check learns by opening the GPUs.
func unusableGPUs(hosts []report.Host) []report.Finding {
	return slices.Concat(
		rule{id: report.GPUUnavailable, fatal: true, summary: "no usable GPU", fix: driverFix}.check(hosts, func(h *hostinfo.Host) string {
			return cmp.Or(nvmlError(h), textIf(h.NVML != nil && len(h.GPUs) == 0, "the driver gives this process no GPU"))
		}),
		rule{
			id: report.GPUUnavailable, fatal: true, summary: "no usable NCCL", fix: "install NCCL, or name its file with --nccl-lib",
		}.check(hosts, func(h *hostinfo.Host) string {
			if h.NCCL == nil {
				return ""
			}
			return h.NCCL.Error
		}),
	)
}

func gpuHealth(hosts []report.Host) []report.Finding {
	each := func(a rule, symptom func(hostinfo.GPU) string) []report.Finding {
		return a.check(hosts, func(h *hostinfo.Host) string {
			return describeEach(h.GPUs, func(g hostinfo.GPU) string {
				text := symptom(g)
				return textIf(text != "", "GPU %d %s", g.Index, text)
			})
		})
	}
	damaged := func(g hostinfo.GPU) bool { return g.ECC != nil && (g.ECC.Uncorrected > 0 || g.ECC.RepairFailed) }
	return slices.Concat(
		// Where no driver is loaded, opening the GPU says all.
		rule{id: gpuDriver, summary: "the GPUs cannot be asked for their health", fix: driverFix}.check(hosts, func(h *hostinfo.Host) string {
			return textIf(h.Driver != "", "%s", nvmlError(h))
		}),
		each(rule{
			id: gpuLost, fatal: true, exclude: true, summary: "a GPU does not answer", fix: "look for Xid errors with `dmesg -T`, and reboot the host",
		}, func(g hostinfo.GPU) string { return textIf(g.Trouble != "", "gives the error %q", g.Trouble) }),
		each(rule{
			id: gpuMemory, fatal: true, exclude: true, summary: "a GPU's memory has failed",
			fix: "reset the GPU with `nvidia-smi -r -i N`, and have it replaced if errors return or a row could not be remapped",
		}, func(g hostinfo.GPU) string { return textIf(damaged(g), "reports %v", g.ECC) }),
		each(rule{
			id: gpuRepair, summary: "a GPU awaits a reset", fix: "when the GPU is idle, reset it with `nvidia-smi -r -i N`, or reboot",
		}, func(g hostinfo.GPU) string {
			return textIf(g.ECC != nil && g.ECC.RepairPending && !damaged(g), "has bad memory, which only a reset retires or remaps")
		}),
		each(rule{
			id: gpuThrottled, summary: "a GPU is throttled",
			fix: "read `nvidia-smi -q -d PERFORMANCE,TEMPERATURE,POWER`, and check the host's fans and power supplies",
		}, throttling),
		each(rule{
			id: gpuPCIe, summary: "a GPU's PCIe link is narrow", fix: "compare LnkSta with LnkCap in `sudo lspci -vv`, and reseat the GPU or its riser",
		}, fewerLanesThanPeers(hosts, "PCIe lanes", func(g hostinfo.GPU) hostinfo.Lanes { return g.PCIe })),
		each(rule{
			id: gpuNVLink, summary: "NVLinks are down",
			fix: "read `nvidia-smi nvlink -s` and `systemctl status nvidia-fabricmanager`, and reset the GPUs or reboot",
		}, fewerLanesThanPeers(hosts, "NVLinks", func(g hostinfo.GPU) hostinfo.Lanes {
			if g.MIG { // which turns NVLink off
				return hostinfo.Lanes{}
			}
			return g.NVLinks
		})),
	)
}

// throttling passes over the power cap, at which a busy GPU is meant to run.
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
// its model. A GPU's own maximum is no measure: slots are narrow, and NVLinks
// unwired, by design. Neither is it behind if most hosts have the same in its place.
func fewerLanesThanPeers(hosts []report.Host, what string, lanes func(hostinfo.GPU) hostinfo.Lanes) func(hostinfo.GPU) string {
	type place struct {
		model string
		index int
	}
	const anywhere = -1
	polls := map[place]histogram{}
	for _, h := range hosts {
		if h.Facts == nil {
			continue
		}
		for _, g := range h.Facts.GPUs {
			if l := lanes(g); l.Of > 0 && g.Trouble == "" {
				for _, p := range []place{{g.Model, anywhere}, {g.Model, g.Index}} {
					polls[p] = polls[p].add(l.Up)
				}
			}
		}
	}
	return func(g hostinfo.GPU) string {
		own := lanes(g)
		usual, agreed := polls[place{g.Model, anywhere}].majority()
		if there, ok := polls[place{g.Model, g.Index}].majority(); ok {
			usual, agreed = there, true
		}
		if own.Of == 0 || g.Trouble != "" || !agreed || own.Up >= usual {
			return ""
		}
		return fmt.Sprintf("has %d %s up where others of its model have %d", own.Up, what, usual)
	}
}

// A histogram counts how often each number is seen.
type histogram map[int]int

func (p histogram) add(n int) histogram {
	if p == nil {
		p = histogram{}
	}
	p[n]++
	return p
}

// majority returns the number that was seen more than half the time, and twice.
func (p histogram) majority() (n int, ok bool) {
	total := 0
	for _, votes := range p {
		total += votes
	}
	for n, votes := range p {
		if 2*votes > total && votes > 1 {
			return n, true
		}
	}
	return 0, false
}
