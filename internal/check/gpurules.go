package check

import (
	"fmt"
	"strings"

	"github.com/allsum-go/allsum/internal/fault"
	"github.com/allsum-go/allsum/internal/ranges"
	"github.com/allsum-go/allsum/internal/report"
)

// troubles makes a finding of each thing that stopped some ranks' children.
func (b *book) troubles(all []gpuState, id, headline string) bool {
	texts, camps := fault.Camps(upTo(len(all)), func(i int) string { return all[i].Trouble })
	for i, camp := range camps {
		if texts[i] != "" {
			b.find(id, camp, headline+" on "+ranges.Ranks(camp), strings.TrimPrefix(texts[i], headline+": "))
		}
	}
	return len(camps) > 1 || texts[0] != ""
}

// gpusOpened judges the GPUs, and reports whether all ranks have one.
func (b *book) gpusOpened(all []gpuState) bool {
	b.CUDADevices = all[0].Devices
	if b.troubles(all, report.GPUUnavailable, "no usable GPU") {
		return false
	}
	b.Backend = all[0].Info.Library
	distinct := func(ranks []int) int {
		var ids []string
		for _, rank := range ranks {
			ids = append(ids, fmt.Sprint(all[rank].Info.UUID, all[rank].Info.BusID))
		}
		return len(sorted(ids))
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
	for _, r := range b.required {
		if b.gpus < r.GPUs {
			b.find(requireGPUs, nil, fmt.Sprintf("the job has %s, not %d", report.Count(b.gpus, "GPU"), r.GPUs),
				fmt.Sprintf("--require-gpus %d, but the ranks use %d", r.GPUs, b.gpus))
		}
	}
	return true
}

// gpusTested judges the test on the GPUs.
func (b *book) gpusTested(all []gpuState) string {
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
	detail := b.data(outcomes, "on "+report.Count(b.gpus, "GPU"))
	b.requireTransports()
	return detail
}
