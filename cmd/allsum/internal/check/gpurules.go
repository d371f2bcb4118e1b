package check

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

// troubles makes a finding of each thing that stopped some ranks' children.
func (b *reportBuilder) troubles(all []gpuState, id, headline string) bool {
	texts, camps := fault.Camps(upTo(len(all)), func(i int) string { return all[i].Trouble })
	for i, camp := range camps {
		if texts[i] != "" {
			b.find(id, camp, headline+" on "+lists.Ranks(camp), strings.TrimPrefix(texts[i], headline+": "))
		}
	}
	return len(camps) > 1 || texts[0] != ""
}

// gpusOpened judges the GPUs, and reports whether all ranks have one.
func (b *reportBuilder) gpusOpened(all []gpuState) bool {
	b.CUDADevices = all[0].Devices
	if b.troubles(all, report.GPUUnavailable, "no usable GPU") {
		return false
	}
	b.Backend = all[0].Info.Library
	stubs, stubbed := fault.Camps(upTo(len(all)), func(i int) string { return all[i].Stub })
	for i, stub := range stubs {
		if stub != "" {
			b.find(gpuStub, stubbed[i], "the CUDA toolkit's stub comes before the driver", "allsum passed over "+stub+"; other programs will load it, and find no GPU")
		}
	}
	distinct := func(ranks []int) int {
		var ids []string
		for _, rank := range ranks {
			ids = append(ids, fmt.Sprint(all[rank].Info.UUID, all[rank].Info.BusID))
		}
		return len(lists.Distinct(ids))
	}
	_, camps := fault.Camps(upTo(len(all)), func(i int) [4]string {
		info := all[i].Info
		return [4]string{info.Model, info.DriverVersion, info.LibraryPath, info.LibraryVersion}
	})
	for _, camp := range camps {
		info := all[camp[0]].Info
		b.GPUs = append(b.GPUs, report.GPU{
			Ranks: camp, Devices: distinct(camp), Model: info.Model,
			DriverVersion: info.DriverVersion, LibraryPath: info.LibraryPath, LibraryVersion: info.LibraryVersion,
		})
	}
	b.gpus = distinct(upTo(len(all)))
	b.noteUse(all)
	for _, r := range b.required {
		if b.gpus < r.GPUs {
			b.find(requireGPUs, nil, fmt.Sprintf("the job has %s, not %d", report.Count(b.gpus, "GPU"), r.GPUs),
				fmt.Sprintf("--require-gpus %d, but the ranks use %d", r.GPUs, b.gpus))
		}
	}
	return true
}

// gpusTested judges the test on the GPUs.
func (b *reportBuilder) gpusTested(all []gpuState) string {
	// A child that crashed or hung is the cause of the others' verdict.
	if b.troubles(all, gpuFailed, "the GPU test failed") {
		return unfinished
	}
	outcomes := make([]outcome, len(all))
	for rank, s := range all {
		if outcomes[rank] = s.Outcome; s.Verdict != nil {
			b.verdict(s.Verdict, "on the GPUs, ")
			return unfinished
		}
	}
	detail := b.data(outcomes, "on "+report.Count(b.gpus, "GPU")) + b.sharedTested(all)
	b.requireTransports()
	b.gpuLinks = all[0].Links
	return detail
}

// gpuNumbers numbers each host's distinct GPUs as their ranks opened them.
func (b *reportBuilder) gpuNumbers(all []gpuState) []int {
	numbers := make([]int, len(all))
	for _, host := range b.Hosts {
		_, camps := fault.Camps(host.Ranks, func(i int) string { return all[host.Ranks[i]].Info.UUID + all[host.Ranks[i]].Info.BusID })
		for number, ranks := range camps {
			for _, rank := range ranks {
				numbers[rank] = number
			}
		}
	}
	return numbers
}

// What to look at, if the test passes with one thing off.
var detourHints = map[string]string{
	"NCCL_P2P_DISABLE=1": "GPU-to-GPU transfers are broken: turn off PCI ACS and the IOMMU, and check the fabric manager",
	"NCCL_SHM_DISABLE=1": "shared memory is broken: give the container a larger /dev/shm (`docker run --shm-size 1g`)",
	"NCCL_IB_DISABLE=1":  "RDMA is broken: read `allsum doctor` on the hosts, and check NCCL_IB_HCA and NCCL_IB_GID_INDEX",
}

// detoured tells in the findings from an index on with which settings the test
// passed, or, if they are nil, that none helped.
func (b *reportBuilder) detoured(from int, settings []string) {
	words := strings.Join(settings, " ")
	for i := range b.Findings[from:] {
		f := &b.Findings[from+i]
		if settings == nil {
			f.Message += "; it passes no better with P2P, shared memory or RDMA off"
			continue
		}
		f.Summary += ", and passes with " + words
		f.Fix = "export " + words + " (tested; it is slower); " + cmp.Or(detourHints[words], "no one of these was enough")
	}
}
