package rules

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// Hosts judges each host's own facts, and names the hosts that differ from the
// rest. Hosts without facts are left out. With gpus false, GPUs and their
// software are not judged.
func Hosts(hosts []report.Host, gpus bool) []report.Finding {
	var findings []report.Finding
	if gpus {
		findings = slices.Concat(gpuHealth(hosts), checkGPULanes(hosts), compareGPUs(hosts), smallShm(hosts))
	}
	return slices.Concat(findings, checkRDMAPorts(hosts), compareSettings(hosts), oddInterfaces(hosts), compareInterfaces(hosts), failedReads(hosts))
}

// SingleHost judges one host by its facts alone, and returns the worst finding first.
func SingleHost(h *hostinfo.Host) []report.Finding {
	hosts := []report.Host{{Name: h.Name, Facts: h}}
	findings := slices.Concat(unusableGPUs(hosts), Hosts(hosts, gpusListed(h)), Transport(hosts, nil, nil))
	slices.SortStableFunc(findings, func(a, b report.Finding) int { return b.ExitCode() - a.ExitCode() })
	return findings
}

// gpusListed reports whether a host's facts have its GPUs, from NVML or for AMD's from sysfs.
func gpusListed(h *hostinfo.Host) bool { return len(h.GPUs) > 0 || h.NVML != nil && h.NVML.Error == "" }

func compareGPUs(hosts hostList) []report.Finding {
	models := differenceIn("the GPUs are", hosts, func(h *hostinfo.Host) string {
		var models []string
		for _, g := range h.GPUs {
			if g.Error != "" {
				return "" // which has its own finding
			}
			models = append(models, cmp.Or(g.Model, "GPU")+prefixed(" as ", g.Partition))
		}
		if h.GPUsOnBus == 0 || gpusListed(h) {
			return cmp.Or(countEach(models), "none")
		}
		return ""
	})
	if !models.exists() {
		// Hosts whose GPUs NVML cannot list are compared among themselves.
		models = differenceIn("the PCI bus has", hosts, func(h *hostinfo.Host) string {
			return textIf(len(h.GPUs) == 0, "%s", report.Count(h.GPUsOnBus, "GPU"))
		})
	}
	return slices.Concat(
		rule{
			id: "hosts.nccl-version", fatal: true, summary: "NCCL's version differs",
			fix: "install one version on all hosts, or name the same file everywhere with --nccl-lib; `allsum doctor` shows which file a host loads",
		}.compare(hosts, differenceIn("NCCL is", hosts, func(h *hostinfo.Host) string { return loaded(h.NCCL).Version })),
		rule{
			id: "hosts.gpus", summary: "the GPUs differ",
			fix: "ask for the same GPUs on each host; if one is gone from " + byVendor(hosts, "`nvidia-smi -L`", "`amd-smi list`") +
				", read `dmesg -T`, and power the host off and on",
		}.compare(hosts, models),
		rule{
			id: "hosts.driver-version", summary: "the GPU driver differs", fix: "install one driver on all hosts, and reboot those that change",
		}.compare(hosts, differenceIn("the driver is", hosts, func(h *hostinfo.Host) string { return h.Driver })),
	)
}

// Settings that name something of a host, or only say what to log, may differ.
var (
	localSetting = regexp.MustCompile(`^(NCCL|RCCL)_(HOSTID|HOME|ROOT|VERSION|RAS_ADDR)$|^TORCH_NCCL_TRACE|DEBUG|_LOG|_VISIBLE_DEVICES$|_(FILE|DIR|PATH|CERT)$|_TLS_PKEY$`)
	// These may differ too. But if most hosts set one, the rest likely should too.
	deviceSetting = regexp.MustCompile(`_IFNAME$|^NCCL_IB_(HCA|GID_INDEX)$`)
)

func compareSettings(hosts hostList) []report.Finding {
	const unset = "unset"
	names := map[string]string{}
	for _, h := range hosts.facts() {
		maps.Copy(names, h.Settings)
	}
	var differences []difference
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if localSetting.MatchString(name) {
			continue
		}
		device := deviceSetting.MatchString(name)
		d := differenceIn(name+" is", hosts, func(h *hostinfo.Host) string {
			value := h.Settings[name]
			switch {
			case h.Settings == nil: // not checked
				return ""
			case value == "":
				return unset
			case device:
				return "set"
			}
			return `"` + value + `"`
		})
		if device && (len(d.minority) == 0 || d.values[d.majority] == unset) {
			continue
		}
		if device {
			example := d.typical(hosts).Settings[name]
			d.values[d.majority] = `set, as to "` + example + `",`
		}
		differences = append(differences, d)
	}
	return rule{
		id: "hosts.settings", summary: "the settings differ",
		fix: "export the same values on all hosts (mpirun needs -x NAME), and compare their /etc/nccl.conf and ~/.nccl.conf (rccl.conf with AMD's GPUs)",
	}.compare(hosts, differences...)
}

// shmPerGPU is the free space that /dev/shm should have. NCCL's need varies with its version and
// the topology. Docker's default of 64 MiB in all is known to be too little.
const shmPerGPU = 64 << 20

func smallShm(hosts hostList) []report.Finding {
	return rule{
		id: "limit.shm", summary: "/dev/shm is small for NCCL",
		fix: "`docker run --shm-size=1g`; in Kubernetes, mount an emptyDir with `medium: Memory` at /dev/shm; if it is full, remove old /dev/shm/nccl-* files",
	}.check(hosts, func(h *hostinfo.Host) string {
		want := hostinfo.Limit(len(h.GPUs)) * shmPerGPU
		return textIf(len(h.GPUs) > 1 && h.Limits.ShmFree.Under(int64(want)),
			"/dev/shm has %s free, and %d GPUs should have %s", h.Limits.ShmFree.Bytes(), len(h.GPUs), want.Bytes())
	})
}

// physicalCounters are those that point at a host's own port or cable. Discards
// and retransmissions also grow on a healthy host, from congestion or a bad peer.
var physicalCounters = []string{
	"rx_crc_errors", "rx_errors", "tx_errors", "carrier_down_count",
	"symbol_error", "link_downed", "link_error_recovery", "port_rcv_errors", "local_link_integrity_errors", "excessive_buffer_overrun_errors",
}

// Counters names the hosts whose error counters have grown since their facts were
// collected. after has the present counters of each host, or nil. One host alone
// is not judged: it has sent nothing over a cable.
func Counters(hosts []report.Host, after []hostinfo.Counters) []report.Finding {
	if len(hosts) < 2 {
		return nil
	}
	now := map[*hostinfo.Host]hostinfo.Counters{}
	for i, h := range hosts[:min(len(hosts), len(after))] {
		now[h.Facts] = after[i]
	}
	return rule{
		id: "link.errors", summary: "a link counted errors",
		fix: "watch `ethtool -S` or `perfquery` on that port; reseat or replace its cable and transceivers",
	}.check(hosts, func(h *hostinfo.Host) string {
		var grown []string
		for _, device := range slices.Sorted(maps.Keys(h.Counters)) {
			old, present := h.Counters[device], now[h][device]
			growth := func(name string) uint64 { return max(present[name], old[name]) - old[name] } // it may have been reset
			for _, name := range physicalCounters {
				n := growth(name)
				// rx_errors is a sum. It includes CRC errors, which are reported by themselves,
				// and frames that were too long, which are the sender's fault.
				if name == "rx_errors" && n <= growth("rx_crc_errors")+growth("rx_length_errors") {
					continue
				}
				if n > 0 {
					grown = append(grown, fmt.Sprintf("%s of %s grew from %d to %d", name, device, old[name], present[name]))
				}
			}
		}
		return textIf(len(grown) > 0, "%s during the check", firstFew(grown, ", "))
	})
}
