package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// hotCelsius is the temperature from which thermal throttling counts. Laptops report
// such throttling while they are idle and cool.
const hotCelsius = 80

const driverFix = "run `nvidia-smi`, and look for Xid errors with `dmesg -T`; after a change of driver, reboot; " +
	"a container needs NVIDIA_DRIVER_CAPABILITIES=compute,utility"

var gpuThrottled = rule{
	id: "gpu.throttled", summary: "a GPU is throttled",
	fix: "read `nvidia-smi -q -d PERFORMANCE,TEMPERATURE,POWER`, and check the host's fans and power supplies",
}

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

// byVendor chooses a text by whose GPUs the hosts have.
func byVendor(hosts hostList, nvidia, amd string) string {
	if slices.ContainsFunc(hosts.facts(), func(h *hostinfo.Host) bool { return h.NVML == nil && len(h.GPUs) > 0 }) {
		return amd
	}
	return nvidia
}

// A gpuSymptom says what is wrong with one of a host's GPUs, or returns "".
type gpuSymptom func(*hostinfo.Host, hostinfo.GPU) string

// checkGPUs is [rule.check] for each GPU. It gives the bus id too, since a container
// numbers its GPUs differently from its host.
func (r rule) checkGPUs(hosts hostList, symptom gpuSymptom) []report.Finding {
	return r.check(hosts, func(h *hostinfo.Host) string {
		return describeEach(h.GPUs, func(g hostinfo.GPU) string {
			return prefixed(fmt.Sprintf("GPU %d%s ", g.Index, prefixed(" at ", g.Bus)), symptom(h, g))
		})
	})
}

func gpuHealth(hosts hostList) []report.Finding {
	each := func(r rule, symptom func(hostinfo.GPU) string) []report.Finding {
		return r.checkGPUs(hosts, func(_ *hostinfo.Host, g hostinfo.GPU) string { return symptom(g) })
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
		rule{
			id: "gpu.missing", summary: "a GPU is on the PCI bus, but the driver does not list it",
			fix: "look for its bus id with `dmesg -T | grep NVRM`, and power the host off and on",
		}.check(hosts, func(h *hostinfo.Host) string {
			return textIf(len(h.MissingGPUs) > 0, "the PCI bus has %d GPUs, and NVML does not list %s", h.GPUsOnBus, firstFew(h.MissingGPUs, ", "))
		}),
		each(rule{
			id: "gpu.needs-recovery", fatal: true, exclude: true, summary: "the driver says that a GPU needs recovery",
			fix: "look for Xid errors with `dmesg -T`; end the GPU's jobs and reset it with `nvidia-smi -r -i BUS_ID`, or reboot",
		}, func(g hostinfo.GPU) string {
			return textIf(g.Recovery != "" && g.Recovery != hostinfo.DrainAndReset && g.Error == "" && !damaged(g), "needs %s", g.Recovery)
		}),
		each(rule{
			id: "gpu.memory-errors", fatal: true, exclude: true, summary: "a GPU's memory has failed",
			fix: byVendor(hosts,
				"reset the GPU with `nvidia-smi -r -i BUS_ID`, and have it replaced if errors return or a row could not be remapped",
				"read `amd-smi metric --ecc` and `dmesg -T`, reboot the host, and have the GPU replaced if errors return"),
		}, func(g hostinfo.GPU) string { return textIf(damaged(g), "reports %v", g.ECC) }),
		each(rule{
			id: "gpu.repair-pending", summary: "a GPU awaits a reset", fix: "when the GPU is idle, reset it with `nvidia-smi -r -i BUS_ID`, or reboot",
		}, func(g hostinfo.GPU) string {
			if damaged(g) {
				return ""
			}
			return cmp.Or(
				textIf(g.ECC != nil && g.ECC.RepairPending, "has bad memory, which only a reset retires or remaps"),
				textIf(g.Recovery == hostinfo.DrainAndReset, "needs %s", g.Recovery))
		}),
		each(gpuThrottled, throttling),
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
