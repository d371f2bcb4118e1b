package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/allsum-go/allsum/cmd/allsum/internal/gpuhealth"
)

// GPUHealth is what --gpu-health has found on one GPU.
type GPUHealth struct {
	Host  string `json:"host"`
	Index int    `json:"index"` // as in the host's facts
	Ranks []int  `json:"ranks"`
	gpuhealth.Result
	Error     string   `json:"error,omitempty"`               // why the test did not end
	OutOfTime string   `json:"out_of_time,omitempty"`         // what it was doing when the check's time was over
	Compared  bool     `json:"compared,omitempty"`            // its speed, with that of other GPUs
	Findings  []string `json:"findings,omitempty" redact:"-"` // the ids of those that name it
}

// String names the GPU, as in "GPU 3 of node7 (0000:5d:00.0, serial 1654123012345)".
func (g *GPUHealth) String() string {
	serial := ""
	if g.Serial != "" {
		serial = ", serial " + g.Serial
	}
	return fmt.Sprintf("GPU %d of %s (%s%s)", g.Index, g.Host, g.Bus, serial)
}

// A gpuSlot is where a GPU is.
type gpuSlot struct{ host, bus string }

func (g *GPUHealth) slot() gpuSlot { return gpuSlot{g.Host, g.Bus} }

// KeepWorst returns the results of a round of a burn-in. In place of a GPU's, it has
// the earlier one if that has findings. Any round may have failed to test some GPUs.
func KeepWorst(earlier, round []GPUHealth) []GPUHealth {
	type place struct {
		host string
		rank int // MIG instances share a slot
	}
	at := map[place]int{}
	merged := slices.Clone(earlier)
	for i, g := range merged {
		at[place{g.Host, g.Ranks[0]}] = i
	}
	for _, g := range round {
		switch i, known := at[place{g.Host, g.Ranks[0]}]; {
		case !known:
			merged = append(merged, g)
		case len(g.Findings) > len(merged[i].Findings) || len(merged[i].Findings) == 0:
			merged[i] = g
		}
	}
	return merged
}

// untestedGPU names a GPU behind a finding of --gpu-health, which the later check did not test in the same way.
func untestedGPU(f Finding, before, after *Report) string {
	retested := map[gpuSlot]bool{}
	for _, g := range after.GPUHealth {
		retested[g.slot()] = g.Error == "" && g.OutOfTime == "" && (g.Compared || f.ID != "gpu.slow" && f.ID != "gpu.slow-host-link")
	}
	for _, g := range before.GPUHealth {
		if slices.Contains(g.Findings, f.ID) && slices.Contains(f.Hosts, g.Host) && !retested[g.slot()] {
			return fmt.Sprintf("the newer check did not test GPU %d of %s with --gpu-health and its peers", g.Index, g.Host)
		}
	}
	return ""
}

// healthView lists the GPUs with findings first, and then the slowest. It leaves out the best of a large job.
func (r *Report) healthView() splitList[GPUHealth] {
	const shown, listed = 16, 256
	worstFirst := func(a, b GPUHealth) int {
		return cmp.Or(cmp.Compare(len(b.Findings), len(a.Findings)), cmp.Compare(a.TFLOPS, b.TFLOPS))
	}
	gpus := slices.SortedStableFunc(slices.Values(r.GPUHealth), worstFirst)
	return showFirst(shown, gpus[:min(len(gpus), listed)])
}

func (r *Report) healthGauges(g *Gauges) {
	flops := g.Add("gpu_flops", "The rate of a GPU's tensor cores.", "host", "gpu")
	copies := g.Add("gpu_bytes_per_second", "The rate of a GPU's copies: in its memory, from the host or to the host.", "host", "gpu", "copy")
	for _, h := range r.GPUHealth {
		index := strconv.Itoa(h.Index)
		if h.TFLOPS > 0 {
			flops.Set(h.TFLOPS*1e12, h.Host, index)
		}
		for name, rate := range map[string]float64{"memory": h.MemoryGB, "upload": h.UploadGB, "download": h.DownloadGB} {
			if rate > 0 {
				copies.Set(rate*1e9, h.Host, index, name)
			}
		}
	}
}
