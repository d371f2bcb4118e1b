package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/allsum-go/allsum/cmd/allsum/internal/gpuhealth"
	"github.com/allsum-go/allsum/internal/lists"
)

// GPUHealth is what --gpu-health has found on one GPU.
type GPUHealth struct {
	Host  string `json:"host"`
	Index int    `json:"index"` // as in the host's facts
	Ranks []int  `json:"ranks"`
	gpuhealth.Result
	Error    string   `json:"error,omitempty"`               // how the GPU failed
	Obstacle string   `json:"obstacle,omitempty"`            // why the test ended early, by no fault of the GPU
	Findings []string `json:"findings,omitempty" redact:"-"` // the ids of those that name it
}

// String names the GPU, as in "GPU 3 of node7 (0000:5d:00.0, serial 1654123012345)".
func (g *GPUHealth) String() string {
	serial := ""
	if g.Serial != "" {
		serial = ", serial " + g.Serial
	}
	return fmt.Sprintf("GPU %d of %s (%s%s)", g.Index, g.Host, g.Bus, serial)
}

// KeepWorst adds a round of a burn-in to the earlier results. A GPU keeps those of its first
// round with a finding, and gains the findings and lower rates of later ones.
func KeepWorst(earlier, round []GPUHealth) []GPUHealth {
	byRank := map[int]int{}
	merged := slices.Clone(earlier)
	for i, g := range merged {
		byRank[g.Ranks[0]] = i
	}
	for _, g := range round {
		switch i, known := byRank[g.Ranks[0]]; {
		case !known:
			merged = append(merged, g)
		case len(merged[i].Findings) == 0:
			merged[i] = g
		case len(g.Findings) > 0:
			merged[i].addRound(g)
		}
	}
	return merged
}

func (g *GPUHealth) addRound(later GPUHealth) {
	g.Findings = lists.Distinct(slices.Concat(g.Findings, later.Findings))
	g.Error = cmp.Or(g.Error, later.Error)
	g.TFLOPS = min(g.TFLOPS, cmp.Or(later.TFLOPS, g.TFLOPS))
	g.MemoryGB = min(g.MemoryGB, cmp.Or(later.MemoryGB, g.MemoryGB))
	if len(g.Wrong) == 0 {
		g.Wrong = later.Wrong
	}
}

// untestedGPU names a GPU behind a finding of --gpu-health, of which the later check tested less.
func untestedGPU(f Finding, before, after *Report) string {
	for _, was := range before.GPUHealth {
		if !slices.Contains(was.Findings, f.ID) || len(f.Hosts) > 0 && !slices.Contains(f.Hosts, was.Host) {
			continue
		}
		retested := func(is GPUHealth) bool {
			return is.Host == was.Host && is.Bus == was.Bus && is.Error == "" && is.Obstacle == "" && len(without(is.NotTested, was.NotTested)) == 0
		}
		if !slices.ContainsFunc(after.GPUHealth, retested) {
			return fmt.Sprintf("the newer check did not test GPU %d of %s with --gpu-health and its peers", was.Index, was.Host)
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
